"""A lone cell gives the outputs and the state that release 0.1 gave, which made these digests."""

import hashlib

import pytest

from net_core import NetModule, NRConfig, presets

CONFIG = NRConfig(
    control_step_ms=1000 / 60, msg_sizes=(900, 20_000), timeout_ms=150, queue_depth=4, downlink=True
)
DIGESTS = {
    "ORACLE": "b210aa5f6cabc972",
    "NOCOMM": "84868a72315bd433",
    "L0": "2028a42a204bee21",
    "L0DR": "66762c170cc4406d",
    "L1": "dd7e6de18ae35d25",
    "L2-legacy": "69624b32b791f467",
    "L2": "37ab3d9b6ad2438f",
    "lena": "b20f97f4198628c0",
}


@pytest.mark.parametrize("name", DIGESTS)
def test_a_lone_cell_keeps_its_bits(traffic, name):
    level, config = ("L2", presets.lena()) if name == "lena" else (name, CONFIG)
    net, source = NetModule(level, 4, 9, "cpu", config, seed=1, messages=True), traffic(4, 9, config.downlink)
    digest = hashlib.sha256()
    for _ in range(200):
        for tensor in (*net.step(**source()).values(), *net.state.values()):
            digest.update(tensor.numpy().tobytes())
    assert digest.hexdigest()[:16] == DIGESTS[name]
