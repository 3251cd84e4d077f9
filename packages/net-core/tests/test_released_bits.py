"""A lone cell gives the outputs and the state that release 0.2.0 gave, which made these digests.

They cover the outputs and fields that it had, by name, so a new field or another layout changes none.
"""

import hashlib

import pytest
from released import CONFIG, FOLDER

from net_core import NetModule, presets
from net_wire import RecordingReader

DIGESTS = {
    "ORACLE": "ad662047fc072400",
    "NOCOMM": "227adba147589e66",
    "L0": "f4784f67150ceb0d",
    "L0DR": "49d24d086b9729a9",
    "L1": "8cdec5e8fe0cf316",
    "L2-legacy": "13a49b0d40c7585d",
    "L2": "01a650bc8a2545ee",
    "lena": "aad3fc4a9eda22d8",
}


@pytest.mark.parametrize("name", DIGESTS)
def test_a_lone_cell_keeps_its_bits(traffic, name):
    level, config = ("L2", presets.lena()) if name == "lena" else (name, CONFIG)
    net, source = NetModule(level, 4, 9, "cpu", config, seed=1, messages=True), traffic(4, 9, config.downlink)
    released = next(iter(RecordingReader(FOLDER / f"{name}.rec")))
    digest = hashlib.sha256()
    for _ in range(200):
        for tensors, names in ((net.step(**source()), released.outputs), (net.state_dict(), released.state)):
            for field in sorted(names):
                digest.update(field.encode() + tensors[field].numpy().tobytes())
    assert digest.hexdigest()[:16] == DIGESTS[name]
