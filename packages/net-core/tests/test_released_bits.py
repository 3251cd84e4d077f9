"""A lone cell gives the outputs and the state that it gave when its model's revision was released."""

import json

import digests
import pytest
from released import CONFIG, FOLDER
from sites import ALL_LEVELS

from net_wire import RecordingReader

# Made by release 0.2.0, but for L0DR. L0 loses nothing here, so its revision 1 changes no bit.
DIGESTS = {
    "ORACLE": "ad662047fc072400",
    "NOCOMM": "227adba147589e66",
    "L0": "f4784f67150ceb0d",
    "L0DR": "fc45acc51d8372d0",  # revision 1
    "L1": "8cdec5e8fe0cf316",
    "L2-legacy": "13a49b0d40c7585d",
}


@pytest.mark.parametrize("level", DIGESTS)
def test_a_lone_cell_keeps_its_bits(traffic, level):
    released = next(iter(RecordingReader(FOLDER / f"{level}.rec")))
    assert digests.digest(level, CONFIG, traffic, released.outputs, released.state) == DIGESTS[level]


@pytest.mark.parametrize(
    ("level", "name"), [(x, name) for x in digests.CONFIGS for name in digests.CONFIGS[x]]
)
def test_a_level_keeps_the_bits_of_its_revision(traffic, level, name):
    """Raise the revision if it is released. If not, run `tools/golden_files.py --unreleased LEVEL`."""
    stored, config = json.loads(digests.path(level).read_text())[name], digests.CONFIGS[level][name]
    assert digests.digest(level, config, traffic, stored["outputs"], stored["fields"]) == stored["digest"]


def test_every_level_has_a_digest():
    assert {*DIGESTS, *digests.CONFIGS} == set(ALL_LEVELS) - {"off"}
