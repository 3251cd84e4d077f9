"""Recordings and checkpoints of a NetModule. The tests of net-wire cover damaged files and killed writers."""

import copy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from released import FOLDER, assert_carried_over, is_current, opening
from sites import for_level

from net_core import NetModule, NRConfig, Playback, RadioConfig, SiteConfig, load_config
from net_wire import RecordingReader, RecordingWriter, read_checkpoint, write_checkpoint

GOLDEN = Path(__file__).parents[2] / "net-wire" / "tests" / "data"
CONFIG = NRConfig(control_step_ms=1000 / 240, downlink=True, queue_depth=4)
E, R = 4, 3


def build(level="L2-legacy", device="cpu", backend="auto", config=CONFIG, **options):
    return NetModule(level, E, R, device, config, backend, **options)


def tensors(arrays):
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def run(net, source, steps):
    return [net.step(**{name: x.to(net.device) for name, x in source().items()}) for _ in range(steps)]


def eventful(net, source):
    """Steps with every way to change the state between them, but for a load."""
    outputs = run(net, source, 3)
    for change in (
        lambda: net.reset([1]),
        lambda: net.randomize([0, 2], tx_power_dbm=(-10, 0)),
        lambda: net.reset(slice(2, None), seed=2**40),
        lambda: net.state["env"][3, :3].fill_(7),
    ):
        change()
        outputs += run(net, source, 3)
    return outputs


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("*.rec")), ids=lambda path: path.name)
def test_a_golden_recording_replays_bit_for_bit(path, assert_same_bits):
    header = RecordingReader(path).header
    with opening(header.level, header.revision):
        playback = Playback(path)
    for step, outputs in playback:
        if is_current(header.level, header.revision):
            assert_same_bits({name: outputs[name] for name in step.outputs}, tensors(step.outputs))
    assert "feats" in step.outputs


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("*.ckpt")), ids=lambda path: path.name)
def test_a_golden_checkpoint_goes_on_as_it_did(path, assert_same_bits):
    checkpoint = read_checkpoint(path)
    with opening("L2", checkpoint.header.revision):
        net = NetModule.from_checkpoint(path, "cpu")
    if not is_current("L2", checkpoint.header.revision):
        return assert_carried_over(net, tensors(checkpoint.state))
    for step in RecordingReader(path.with_name(f"after-{path.stem}.rec")):
        outputs = net.step(**tensors(step.inputs))
        assert_same_bits({name: outputs[name] for name in step.outputs}, tensors(step.outputs))
    assert net.counters()["delivered"].any()


@pytest.mark.parametrize("with_outputs", [True, False])
def test_a_recording_follows_every_change_of_the_state(with_outputs, tmp_path, traffic, assert_same_bits):
    net, source = build(seed=3, env_offset=8, check=False), traffic(E, R, True)
    run(net, source, 2)
    earlier = net.state_dict()
    run(net, source, 2)
    with net.record(tmp_path / "run", outputs=with_outputs) as recorder:
        seen = eventful(net, source)
        net.load_state_dict(earlier)
        seen.append(net.step(None, torch.full((E, R), 2**32 + 1), snr_db=torch.zeros(E, R)))
        seen += run(net, source, 3)
        run(copy.deepcopy(net), source, 1)
    final = net.state_dict()
    run(net, source, 1)
    playback = Playback(tmp_path / "run")
    for expected, (step, outputs) in zip(seen, playback, strict=True):
        assert_same_bits(outputs, expected)
        assert_same_bits(tensors(step.outputs), expected if with_outputs else {})
    net.load_state_dict(final)
    assert_same_bits(playback.state, net.state)
    assert [t for t, step in enumerate(playback.recording) if step.state] == [0, 3, 6, 9, 12, 15]
    assert recorder.steps == len(seen) and playback.recording.complete


@pytest.mark.parametrize(
    ("level", "config"),
    [("L0DR", None), ("L2-legacy", None), ("L0", replace(CONFIG, radio=RadioConfig(noise_dbm=-70)))],
)
def test_another_level_replays_as_that_level_would_have_run(
    level, config, tmp_path, traffic, assert_same_bits
):
    net = build("L0", seed=3)
    with net.record(tmp_path / "run"):
        eventful(net, traffic(E, R, True))
    direct = eventful(build(level, config=config or CONFIG, seed=3), traffic(E, R, True))
    for expected, (_, outputs) in zip(direct, Playback(tmp_path / "run", level, config), strict=True):
        assert_same_bits(outputs, expected)


def test_another_level_starts_a_running_episode_again(tmp_path):
    net, poses = build("L0", seed=3), torch.full((E, R, 2), 30.0)
    net.randomize(noise_dbm=(-100, -60))
    for _ in range(5):
        net.step(poses)
    net.reset([0])
    with net.record(tmp_path / "run"):
        net.step(poses, reset=torch.arange(E) == 1)
    ((step, outputs),) = Playback(tmp_path / "run", "L2-legacy")
    assert (outputs["sinr_db"].numpy() == step.outputs["sinr_db"]).all() and (outputs["last_cap"] == 0).all()


def test_base_stations_that_were_moved_carry_over_to_as_many_cells(tmp_path):
    config, moved = load_config(GOLDEN / "config-1.1.toml"), ((1, 2, 3), (4, 5, 6))
    config = replace(config, site=SiteConfig(gnb_positions_m=config.site.gnb_positions_m))  # without its map
    net = build("L2", config=config)
    net.randomize(gnb_positions_m=moved)
    with net.record(tmp_path / "run"):
        net.step(torch.ones(E, R, 2))
    for given, expected in ((((9, 9, 9),) * 2, moved), (((9, 9, 9),), ((9, 9, 9),))):
        other = replace(config, site=SiteConfig(gnb_positions_m=given))
        playback = Playback(tmp_path / "run", config=other, backend="reference")
        next(playback._prepared())
        assert playback._field("range.gnb_positions_m")[0, ::2].tolist() == np.ravel(expected).tolist()


def test_a_refused_step_or_a_second_recording_disturbs_nothing(tmp_path, traffic):
    net = build()
    with net.record(tmp_path / "run"):
        with pytest.raises(ValueError, match="poses has shape"):
            net.step(torch.zeros(1))
        with pytest.raises(RuntimeError, match="already being recorded"):
            net.record(tmp_path / "other")
        run(net, traffic(E, R, True), 1)
    assert len(list(Playback(tmp_path / "run"))) == 1 and not (tmp_path / "other").exists()


def resumes(saver, loader, path, source, check):
    run(saver, source, 20)
    saver.save(path)
    loaded = loader(path)
    for _ in range(3):
        inputs = source()
        check(*(run(net, lambda inputs=inputs: inputs, 1)[0] for net in (loaded, saver)))
    check(loaded.state, saver.state)


def test_a_checkpoint_resumes_at_every_level(level, tmp_path, traffic, assert_same_bits):
    def loader(path):
        return NetModule.from_checkpoint(path, "cpu", "reference" if level == "L2-legacy" else "auto")

    saver = build(level, config=for_level(level, CONFIG), seed=5)
    resumes(saver, loader, tmp_path / "net", traffic(E, R, True), assert_same_bits)


@pytest.mark.gpu
@pytest.mark.parametrize(("first", "then"), [("cuda", "cpu"), ("cpu", "cuda")])
@pytest.mark.parametrize("level", ["L2-legacy", "L2"])
def test_a_checkpoint_moves_between_a_gpu_and_a_cpu(level, first, then, tmp_path, traffic, assert_same_bits):
    def loader(path):
        return NetModule.from_checkpoint(path, then)

    resumes(build(level, first, seed=5), loader, tmp_path / "net", traffic(E, R, True), assert_same_bits)


@pytest.mark.gpu
def test_a_recording_from_a_gpu_replays_on_either_device(tmp_path, traffic, assert_same_bits):
    net = build(device="cuda")
    with net.record(tmp_path / "run"):
        seen = eventful(net, traffic(E, R, True))
    for device in ("cpu", "cuda"):
        for expected, (_, outputs) in zip(seen, Playback(tmp_path / "run", device=device), strict=True):
            assert_same_bits(outputs, expected)


def test_a_checkpoint_of_another_engine_changes_nothing(tmp_path, traffic, assert_same_bits):
    net, path = build(), tmp_path / "net"
    run(net, traffic(E, R, True), 2)
    before = net.state_dict()
    for other, message in (
        (build("L0"), "level is 'L0', expected 'L2-legacy'"),
        (NetModule("L2-legacy", 5, R, "cpu", CONFIG), "num_envs is 5, expected 4"),
        (NetModule("L2-legacy", E, 2, "cpu", CONFIG), "num_robots is 2, expected 3"),
        (
            build(backend="reference", config=replace(CONFIG, timeout_ms=9)),
            "timeout_ms is 9.0, expected 2000",
        ),
    ):
        other.save(path)
        with pytest.raises(ValueError, match=f"net: the saved {message}"):
            net.load(path)
    assert_same_bits(net.state_dict(), before)


def test_fields_are_found_by_name(tmp_path, assert_same_bits):
    checkpoint = read_checkpoint(FOLDER / "L2-legacy.ckpt")
    write_checkpoint(tmp_path / "net", replace(checkpoint, state=dict(reversed(checkpoint.state.items()))))
    state = NetModule.from_checkpoint(tmp_path / "net", "cpu").state_dict()
    assert_same_bits({name: state[name] for name in checkpoint.state}, tensors(checkpoint.state))


def test_a_small_file_cannot_ask_for_a_huge_engine(tmp_path, monkeypatch):
    monkeypatch.setattr("net_core.Engine.init", lambda *_: pytest.fail("the state was allocated"))
    checkpoint, envs = read_checkpoint(FOLDER / "L2-legacy.ckpt"), 2**14
    header = replace(checkpoint.header, num_envs=envs, num_robots=1024)
    first = next(iter(RecordingReader(GOLDEN / "mjx-1.0-1.0.rec")))
    for names, message in ((["step"], "only one side has"), (checkpoint.state, "is int32.16384., expected")):
        state = {name: np.zeros(envs, np.int32) for name in names}
        write_checkpoint(tmp_path / "net", replace(checkpoint, header=header, state=state, batch=(envs,)))
        with pytest.raises(ValueError, match=message):
            NetModule.from_checkpoint(tmp_path / "net", "cpu")
        with RecordingWriter(tmp_path / "run", header, overwrite=True) as writer:
            rows = {name: (np.arange(envs), values) for name, values in state.items()}
            writer.write(replace(first, state=rows, inputs={}, outputs={}))
        with pytest.raises(ValueError, match=f"run, step 0: .*{message}"):
            next(iter(Playback(tmp_path / "run")))


def test_files_need_neither_the_transport_nor_a_toml_writer():
    blocked = "import sys; sys.modules.update(websockets=None, tomli_w=None, jax=None)"
    script = (
        f"{blocked}; import net_core._tools.cli.serve; print(net_core.Playback(sys.argv[1]).engine.level)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, GOLDEN / "mjx-1.0-1.0.rec"]) == b"L2\n"


def test_a_recording_goes_on_after_ctrl_c_in_a_step(tmp_path, traffic, assert_same_bits):
    class Interrupting(dict):
        def items(self):  # as the step's record is put together
            raise KeyboardInterrupt

    net, source = build(), traffic(E, R, True)
    with net.record(tmp_path / "run") as recorder:
        seen, write = run(net, source, 3), recorder._writer.write
        recorder._writer.write = lambda step: write(replace(step, state=Interrupting()))
        with pytest.raises(KeyboardInterrupt):
            run(net, source, 1)
        del recorder._writer.write
        seen += run(net, source, 3)
    for expected, (_, outputs) in zip(seen, Playback(tmp_path / "run"), strict=True):
        assert_same_bits(outputs, expected)
