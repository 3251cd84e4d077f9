"""A recording holds the fields that its header declares."""

from dataclasses import replace

import numpy as np
import pytest

from net_wire import PROTOCOL, Field, FormatError, Header, RecordingReader, RecordingWriter, Step, Version

GAIN = Field("gain_db", "float32", ("R", 2), "dB", "of each antenna", -1.5)
HEADER = Header("mine", 2, 3, {"queue_depth": 4}, inputs={}, outputs={"gain_db": GAIN})
GAINS = np.arange(12, dtype=np.float32).reshape(2, 3, 2)


def stored(folder, header, **outputs):
    with RecordingWriter(folder / "run.rec", header) as writer:
        writer.write(Step({"step": (np.arange(2), np.zeros(2, np.int32))}, {}, outputs))
    return RecordingReader(folder / "run.rec")


def test_a_declared_field_comes_back(tmp_path):
    recording = stored(tmp_path, HEADER, gain_db=GAINS)
    assert (recording.header.inputs, recording.header.outputs) == ({}, {"gain_db": GAIN})
    np.testing.assert_array_equal(next(iter(recording)).outputs["gain_db"], GAINS)


@pytest.mark.parametrize(
    ("name", "message"), [("gain_db", r"expected float32\[2, 3, 2\]"), ("aoi_s", "has no field 'aoi_s'")]
)
def test_a_step_is_held_to_the_declaration(tmp_path, name, message):
    with pytest.raises(FormatError, match=message):
        list(stored(tmp_path, HEADER, **{name: GAINS[..., 0]}))


@pytest.mark.parametrize("change", [{"dtype": "object"}, {"shape": ("S",)}, {"shape": (0,)}, {"blank": "x"}])
def test_an_unknown_form_is_refused_unless_a_later_protocol_brought_it(tmp_path, change):
    header = replace(HEADER, outputs={"gain_db": GAIN, "odd": replace(GAIN, **change)})
    with pytest.raises(ValueError, match=f"of the outputs, 'odd' is no field: {next(iter(change))} is"):
        stored(tmp_path, header)
    later = replace(header, protocol=Version(1, PROTOCOL.minor + 1))
    assert next(iter(stored(tmp_path, later, gain_db=GAINS, odd=GAINS))).outputs.keys() == {"gain_db"}
