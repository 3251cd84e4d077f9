"""Recordings and checkpoints: golden, cut short, damaged, forged, and with their writers killed."""

import random
import resource
import signal
import struct
import subprocess
import sys
import tracemalloc
import zlib
from contextlib import contextmanager
from pathlib import Path

import msgpack
import numpy as np
import pytest

from net_wire import (
    PROTOCOL,
    Checkpoint,
    FormatError,
    Header,
    RecordingReader,
    RecordingWriter,
    Step,
    atomic_write,
    decode,
    encode,
    read_checkpoint,
    write_checkpoint,
)
from net_wire._records import FORMAT

DATA = Path(__file__).parent / "data"
RECORDING, CHECKPOINT = DATA / "torch-1.0-1.0.rec", DATA / "L2-1.0-1.0.ckpt"
HEADER = Header("L0", 2, 3, {"queue_depth": 4})


def split(data):
    """The signature and each record with the offset of its end, by docs/files.md alone."""
    offset, records = 8, []
    while offset < len(data):
        end = offset + 12 + struct.unpack_from("<I", data, offset)[0]
        records.append((decode(data[offset + 12 : end]), end))
        offset = end
    return data[:8], records


def prefix(size, checksum):
    start = struct.pack("<II", size, checksum)
    return start + struct.pack("<I", zlib.crc32(start))


def forge(source, target, change):
    """A copy with changed records and right checksums."""
    data, records = split(source.read_bytes())
    records, checksum = [record for record, _ in records], 0
    change(records)
    for payload in map(encode, records):
        checksum = zlib.crc32(payload, checksum)
        data += prefix(len(payload), checksum) + payload
    target.write_bytes(data)
    return target


def steps(path):
    return [encode(vars(step)) for step in RecordingReader(path)]


def test_the_present_versions_have_golden_files():
    for name in ("torch-{}-{}.rec", "mjx-{}-{}.rec", "L2-{}-{}.ckpt", "conversation-{1}.msgpack"):
        assert (DATA / name.format(FORMAT, PROTOCOL)).exists(), "run tools/golden_files.py"


def test_every_golden_file_opens():
    for path in DATA.glob("*.rec"):
        recording = RecordingReader(path)
        assert sum(step.outputs["delivered"].sum() for step in recording) > 0 and recording.complete
    for path in DATA.glob("*.ckpt"):
        checkpoint = read_checkpoint(path)
        assert checkpoint.batch == (2,) and checkpoint.state["step"].tolist() == [3, 3]


def test_a_recording_holds_what_was_done():
    recording = RecordingReader(RECORDING)
    header, (first, second, _, changed, *rest) = recording.header, recording
    assert (header.level, header.num_envs, header.num_robots, len(rest)) == ("L2-legacy", 2, 3, 2)
    assert header.config["control_step_ms"] == 1000 / 240 and not second.state
    assert first.state["seed_low"][1].tolist() == [5, 5] and first.inputs["poses"].shape == (2, 3, 2)
    assert [part.tolist() for part in changed.state["seed_low"]] == [[0], [9]]
    assert [part.tolist() for part in changed.state["range.tx_power_dbm"]] == [[1], [[0, 10]]]


def test_a_cut_recording_has_its_whole_steps_and_a_cut_checkpoint_is_refused(tmp_path):
    data, path, whole = RECORDING.read_bytes(), tmp_path / "cut", steps(RECORDING)
    records, generator = split(data)[1], random.Random(0)
    ends = [end for record, end in records if record["kind"] == "step"]
    for size in [*range(21), *ends, *(end - 1 for end in ends), *generator.sample(range(len(data)), 200)]:
        path.write_bytes(data[:size])
        if size < records[0][1]:
            with pytest.raises(FormatError, match=r"empty|another format|inside its header"):
                RecordingReader(path)
            continue
        recording = RecordingReader(path)
        assert [encode(vars(step)) for step in recording] == whole[: sum(end <= size for end in ends)]
        assert recording.complete is False
    data = CHECKPOINT.read_bytes()
    for size in [end for _, end in split(data)[1][:-1]] + generator.sample(range(8, len(data)), 100):
        path.write_bytes(data[:size])
        with pytest.raises(FormatError, match=r"cut short|inside its header"):
            read_checkpoint(path)


@pytest.mark.parametrize(("source", "read"), [(RECORDING, steps), (CHECKPOINT, read_checkpoint)])
def test_any_flipped_bit_is_refused(source, read, tmp_path):
    good, path, generator = source.read_bytes(), tmp_path / "bad", random.Random(1)
    lengths = [end + byte for _, end in split(good)[1][-4:-1] for byte in range(12)]
    for place in lengths + generator.sample(range(len(good)), 300):
        data = bytearray(good)
        data[place] ^= 1 << generator.randrange(8)
        path.write_bytes(data)
        with pytest.raises(FormatError, match=r"bad .*(checksum|another format)"):
            read(path)


def test_the_steps_before_a_missing_one_are_read(tmp_path):
    data, seen = RECORDING.read_bytes(), []
    ends = [end for record, end in split(data)[1] if record["kind"] == "step"]
    (tmp_path / "gap").write_bytes(data[: ends[1]] + data[ends[2] :])
    with pytest.raises(FormatError, match="at step 2"):
        seen.extend(RecordingReader(tmp_path / "gap"))
    assert len(seen) == 2


@pytest.mark.parametrize(
    ("index", "changes", "message"),
    [
        (0, {"format": [2, 0]}, r"format is 2\.0, but this net-wire reads 1\.x\. Upgrade net-wire"),
        (0, {"protocol": [2, 1]}, r"protocol is 2\.1, but this net-wire reads 1\.x\. Upgrade"),
        (0, {"revision": -1}, "revision is -1"),
        (0, {"num_envs": 2**60}, "at most 16,777,216"),
        (0, {"num_robots": 1025}, "1 to 1,024 robots"),
        (0, {"num_envs": 2**22}, "expected 4194304 rows"),
        (1, {"envs": np.array([0], np.int32)}, "expected nil"),
        (2, {"name": "seed_low"}, "twice"),
        (-2, {"inputs": {"poses": np.zeros((2, 3, 4), np.float32)}}, r"expected float32\[2, 3, 2\]"),
        (-2, {"inputs": {"wind": np.zeros(2)}}, "no field 'wind'"),
        (-2, {"kind": "state", "name": "x", "envs": np.array([2], np.int32), "values": np.ones(1)}, "0 to 1"),
        (-2, {"kind": "end"}, "after its end"),
    ],
)
def test_a_forged_recording_is_refused_in_bounded_memory(index, changes, message, tmp_path):
    path = forge(RECORDING, tmp_path / "forged", lambda records: records[index].update(changes))
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match=message):
            steps(path)
        assert tracemalloc.get_traced_memory()[1] < 2 * 2**20
    finally:
        tracemalloc.stop()


def test_a_huge_length_allocates_nothing(tmp_path):
    data, path = CHECKPOINT.read_bytes(), tmp_path / "huge"
    tracemalloc.start()
    try:
        for offset, message in ((8, "at most 67,108,864"), (split(data)[1][0][1], "cut short")):
            path.write_bytes(data[:offset] + prefix(2**32 - 1, 0) + data[offset + 12 :])
            with pytest.raises(FormatError, match=message):
                read_checkpoint(path)
        assert tracemalloc.get_traced_memory()[1] < 2 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("source", "read"), [(RECORDING, steps), (CHECKPOINT, read_checkpoint)])
def test_any_value_in_any_place_is_read_or_refused(source, read, tmp_path):
    junk = [
        None,
        True,
        -1,
        2**63,
        1.5,
        "x",
        b"x",
        [],
        [[1]],
        [1, None],
        {},
        {b"x": 1},
        np.zeros(()),
        np.ones(2),
    ]
    generator, refused = random.Random(2), 0

    def change(records):
        record = records[generator.choice([0, 0, 1, -2, -1])]
        record[generator.choice(list(record))] = generator.choice(junk)

    for _ in range(250):
        try:
            read(forge(source, tmp_path / "forged", change))
        except FormatError:
            refused += 1
    assert refused > 200


def test_a_later_minor_version_is_read_without_what_it_added(tmp_path):
    def change(records):
        records[0].update(format=[1, 99], protocol=[1, 99], weather="fine")
        records[-2]["outputs"]["wind"] = np.zeros(2)

    assert steps(forge(RECORDING, tmp_path / "later", change)) == steps(RECORDING)


def test_each_reader_names_what_it_was_given(tmp_path):
    with pytest.raises(FormatError, match="is a checkpoint, expected a fleetnet recording"):
        RecordingReader(CHECKPOINT)
    (tmp_path / "plain").write_bytes(msgpack.packb({"a": 1}))
    with pytest.raises(FormatError, match="is of another format, expected a fleetnet checkpoint"):
        read_checkpoint(tmp_path / "plain")


def test_writing_and_reading_take_constant_memory(tmp_path):
    header = Header("L0", 64, 16, {"queue_depth": 4})
    inputs = {"poses": np.ones((64, 16, 3), np.float32)}
    tracemalloc.start()
    try:
        with RecordingWriter(tmp_path / "long", header) as writer:
            writer.write(Step({"step": (np.arange(64), np.zeros(64, np.int32))}, inputs, {}))
            for _ in range(999):
                writer.write(Step({}, inputs, {}))
        assert sum(1 for _ in RecordingReader(tmp_path / "long")) == 1000
        assert tracemalloc.get_traced_memory()[1] < 2 * 2**20 < (tmp_path / "long").stat().st_size / 5
    finally:
        tracemalloc.stop()


def test_a_recording_replaces_a_file_only_when_told_to(tmp_path):
    (tmp_path / "old").write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        RecordingWriter(tmp_path / "old", HEADER)
    assert (tmp_path / "old").read_text() == "mine"
    RecordingWriter(tmp_path / "old", HEADER, overwrite=True).close()
    assert steps(tmp_path / "old") == []


PRELUDE = """
import itertools, sys, numpy as np
from net_wire import *
header, path = Header("L0", 1024, 64, {"queue_depth": 4}), sys.argv[1]
"""
RECORDER = """
writer = RecordingWriter(path, header, overwrite=True)
for t in itertools.count():
    state = {} if t else {"step": (np.arange(1024), np.zeros(1024, np.int32))}
    writer.write(Step(state, {"snr_db": np.full((1024, 64), t, np.float32)}, {}))
    print(t, flush=True)
"""
SAVER = """
class Slow(dict):
    def items(self):
        for name, values in super().items():
            print(name, flush=True)
            yield name, values

for t in itertools.count():
    state = Slow({str(n): np.full((1024, 64), t, np.int32) for n in range(8)})
    write_checkpoint(path, Checkpoint(header, state, (1024,)))
"""


def killed(script, path, lines):
    """Kill the script once it has printed that many lines, and return all that it printed."""
    with subprocess.Popen([sys.executable, "-c", PRELUDE + script, path], stdout=subprocess.PIPE) as process:
        seen = [process.stdout.readline() for _ in range(lines)]
        process.kill()
        seen += process.stdout.readlines()
    assert process.returncode == -signal.SIGKILL
    return seen


@pytest.mark.parametrize("lines", [1, 7, 30])
def test_a_killed_writers_recording_opens_up_to_its_last_whole_step(lines, tmp_path):
    written = len(killed(RECORDER, tmp_path / "run", lines))
    recording = RecordingReader(tmp_path / "run")
    values = [np.unique(step.inputs["snr_db"]).item() for step in recording]
    assert values in (list(range(written)), list(range(written + 1))) and recording.complete is False


@pytest.mark.parametrize("lines", [9, 12, 16, 21])
def test_a_killed_save_leaves_a_whole_checkpoint(lines, tmp_path):
    begun = (len(killed(SAVER, tmp_path / "net", lines)) - 1) // 8
    state = read_checkpoint(tmp_path / "net").state
    assert len(state) == 8 and np.unique(list(state.values())).item() in (begun - 1, begun)


def test_a_full_disk_leaves_the_old_checkpoint_and_the_recorded_steps(tmp_path):
    def run(script, path):
        limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))"
        done = subprocess.run([sys.executable, "-c", PRELUDE + limit + script, path], capture_output=True)
        assert b"File too large" in done.stderr

    (tmp_path / "net").write_bytes(CHECKPOINT.read_bytes())
    run(SAVER, tmp_path / "net")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [CHECKPOINT.read_bytes()]
    run(RECORDER, tmp_path / "run")
    assert len(steps(tmp_path / "run")) == 3


def test_a_save_keeps_a_link_and_the_files_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    write_checkpoint(link, Checkpoint(HEADER, {"step": np.ones(2, np.int32)}, (2,)))
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600
    assert read_checkpoint(real).header == HEADER


def numbered(t):
    state = {"step": (np.arange(2), np.full(2, t, np.int32))}
    return Step(state, {"snr_db": np.full((2, 3), t, np.float32)}, {})


def numbers(steps):
    return [step.inputs["snr_db"][0, 0] for step in steps]


def test_overwriting_spares_whoever_has_the_old_file_open(tmp_path):
    path = tmp_path / "run"
    with RecordingWriter(path, HEADER) as first:
        for t in range(2000):  # far more than a reader buffers
            first.write(numbered(t))
        reading = iter(RecordingReader(path))
        next(reading)
        with RecordingWriter(path, HEADER, overwrite=True) as second:
            for t in range(3):
                second.write(numbered(-t))
                first.write(numbered(2000 + t))
    assert numbers(reading) == list(range(1, 2003))
    assert numbers(RecordingReader(path)) == [0, -1, -2]


def test_a_reader_refuses_a_file_that_no_longer_has_its_header(tmp_path):
    RecordingWriter(tmp_path / "run", HEADER).close()
    reader = RecordingReader(tmp_path / "run")
    RecordingWriter(tmp_path / "run", Header("L1", 2, 3, {"queue_depth": 4}), overwrite=True).close()
    with pytest.raises(FormatError, match="run was replaced"):
        list(reader)


@pytest.mark.parametrize("overwrite", [False, True])
def test_ctrl_c_leaves_a_step_out_and_the_recording_goes_on(overwrite, tmp_path):
    class Interrupting(dict):
        def items(self):
            yield from super().items()
            raise KeyboardInterrupt

    with RecordingWriter(tmp_path / "run", HEADER, overwrite=overwrite) as writer:
        for t in range(3):
            writer.write(numbered(t))
            with pytest.raises(KeyboardInterrupt):
                writer.write(Step(Interrupting(numbered(9).state), {}, {}))
    recording = RecordingReader(tmp_path / "run")
    assert numbers(recording) == [0, 1, 2] and recording.complete


@contextmanager
def full_disk(room_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def write_array(path):
    with atomic_write(path) as file:
        np.save(file, np.zeros(10**5))


@pytest.mark.parametrize(
    "write",
    [
        write_array,
        lambda path: write_checkpoint(path, Checkpoint(HEADER, {"step": np.ones(2, np.int32)}, (2,))),
        lambda path: RecordingWriter(path.with_name("mine.new"), HEADER),
        lambda path: RecordingWriter(path, HEADER, overwrite=True),
    ],
)
def test_a_full_disk_names_the_file_and_leaves_the_folder_as_it_was(write, tmp_path):
    (tmp_path / "mine").write_text("old")
    with pytest.raises(OSError, match=r"/mine"), full_disk(130 if write is write_array else 20):
        write(tmp_path / "mine")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"mine": "old"}


@pytest.mark.parametrize("then", [lambda writer: writer.write(numbered(1)), RecordingWriter.close])
def test_a_recording_that_fills_the_disk_says_that_it_has_ended(then, tmp_path):
    writer = RecordingWriter(tmp_path / "run", HEADER)
    writer.write(numbered(0))
    with pytest.raises(OSError, match=r"recording has ended: .*/run"), full_disk(20):
        then(writer)
    assert writer.closed and numbers(RecordingReader(tmp_path / "run")) == [0]
