"""No command loses or mixes results: not beside another, after damage, or when disk or memory runs out."""

import json
import resource
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure

from fleet_envs import KinematicFleet, make_task
from fleet_envs._cli import main

pytest.importorskip("rsl_rl")

GOLDEN = Path(__file__).with_name("golden")
SMALL = ["Hazard-v0", "--sim=kinematic", "--robots=2", "--episodes=1"]
COMMANDS = {
    "run": ["run", *SMALL, "--level=off"],
    "eval": ["eval", *SMALL, "--level=off"],
    "train": ["train", *SMALL, "--level=off", "--envs=2", "--steps=40", "--evals=2"],
    "transfer": ["transfer", *SMALL, "--envs=2", "--steps=20", "--seeds=1"],
}


@pytest.fixture(autouse=True)
def short_episodes(monkeypatch, tmp_path):
    monkeypatch.setattr(type(make_task("Hazard-v0")), "episode_steps", 10)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stored(tmp_path):
    """A run that was stopped after the first of two rounds."""
    folder = shutil.copytree(GOLDEN / "0.2.0-L2-kinematic", tmp_path / "run")
    config = json.loads((folder / "config.json").read_text())
    config["options"]["evals"] = 0  # for speed
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit, match="2"):
        main(list(map(str, arguments)))
    return capsys.readouterr().err


def interrupt_with(other, arguments, monkeypatch):
    """Call `other` while the command builds its first fleet, and then end the command with Ctrl-C."""

    def build(*_, **__):
        monkeypatch.setattr(KinematicFleet, "__init__", original)
        other()
        raise KeyboardInterrupt

    original = KinematicFleet.__init__
    monkeypatch.setattr(KinematicFleet, "__init__", build)
    with pytest.raises(SystemExit, match="130"):
        main(arguments)


@pytest.mark.parametrize("name", [*COMMANDS, "resume"])
def test_a_folder_takes_one_command_at_a_time(name, stored, monkeypatch):
    arguments = ["train", "--resume", str(stored)] if name == "resume" else [*COMMANDS[name], "--out=a/b"]

    def second():
        with pytest.raises(SystemExit, match="2") as stop:
            main(arguments)
        assert "is in use by another fleet-envs command" in str(stop.value.__context__)

    interrupt_with(second, arguments, monkeypatch)


def test_default_folders_of_one_second_differ(monkeypatch):
    monkeypatch.setattr(time, "strftime", lambda *_: "20260101-120000")
    interrupt_with(lambda: main(COMMANDS["eval"]), COMMANDS["eval"], monkeypatch)
    main(COMMANDS["eval"])
    main(COMMANDS["eval"])
    assert sorted(map(str, files("runs"))) == [
        f"runs/eval-20260101-120000{number}/eval.json" for number in ("-2", "-3", "")
    ]


@pytest.mark.parametrize("others", [[], ["--steps=40", "--out=more"]])
def test_a_run_that_lost_its_checkpoints_keeps_its_policy(stored, others, capsys):
    for path in stored.glob("checkpoints/*"):
        path.unlink()
    before = files(".")
    assert "has lost its checkpoints" in refusal(capsys, "train", "--resume", stored, *others)
    assert files(".") == before


def test_a_cut_checkpoint_gives_way_to_the_one_before_it(stored, monkeypatch, capsys):
    newest, policy = stored / "checkpoints" / "0000000040.npz", (stored / "policy.npz").read_bytes()
    newest.write_bytes(newest.read_bytes()[:50_000])

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(KinematicFleet, "step", interrupt)
        main(["train", "--resume", str(stored)])
    assert f"warning: {newest} is damaged" in capsys.readouterr().err
    assert (stored / "policy.npz").read_bytes() == policy  # not the earlier checkpoint's

    main(["train", "--resume", str(stored)])
    rows = json.loads((stored / "curve.json").read_text())["curve"]
    assert [(row["env_steps"], "return" in row) for row in rows] == [(0, True), (40, False), (80, False)]
    assert [np.load(path)["adam.0/step"] for path in sorted(stored.glob("checkpoints/*[48]0.npz"))] == [
        16,
        32,
    ]


@pytest.mark.parametrize("kept", ["", "[radio]", "[stack]"])
def test_a_released_runs_network_that_was_cut_short_is_refused(stored, kept, capsys):
    text = (stored / "network.toml").read_text()
    (stored / "network.toml").write_text(text[: text.index(kept)])
    assert "network.toml is not as the run wrote it" in refusal(capsys, "train", "--resume", stored)


def test_a_network_that_was_changed_is_refused_and_another_can_be_given(capsys):
    main([*COMMANDS["train"], "--level=L2-legacy", "--evals=0", "--out=a"])
    path, more = Path("a/network.toml"), ["train", "--resume=a", "--steps=20", "--evals=0"]
    path.write_bytes(b"# as Windows saves it\r\n" + path.read_bytes().replace(b"\n", b"\r\n"))
    main([*more, "--out=b"])
    path.write_text(path.read_text().replace("noise_dbm = -90.0\n", ""))
    assert "network.toml is not as the run wrote it" in refusal(capsys, *more, "--out=c")
    main([*more, "--out=c", "--level=off"])


def test_a_folder_whose_creation_was_cut_short_is_taken_again(stored, capsys):
    for name in ("config.json", "curve.json", "policy.json", "policy.npz", "checkpoints/0000000000.npz"):
        (stored / name).unlink()
    (stored / ".config.json.0a1b2c3d.tmp").touch()
    assert "give the first command again" in refusal(capsys, "train", "--resume", stored)
    main([*COMMANDS["train"], "--evals=0", f"--out={stored}"])
    assert np.load(stored / "checkpoints" / "0000000040.npz")["actor/mlp.0.weight"].shape == (64, 12)


def test_a_table_whose_folders_were_cut_short_goes_on():
    Path("table").mkdir()
    Path("table/.settings.json.0a1b2c3d.tmp").touch()
    main([*COMMANDS["transfer"], "--out=table"])
    run = Path("table/Hazard-v0/off-seed0")
    policy = (run / "policy.npz").read_bytes()
    shutil.rmtree(run)
    (run / "checkpoints").mkdir(parents=True)
    main(["transfer", "--out=table"])
    assert (run / "policy.npz").read_bytes() == policy


@pytest.mark.parametrize("names", [["network.toml"], ["checkpoints/0000000040.npz"], [".notes"]])
def test_a_users_files_are_not_taken_for_an_unbegun_run(names, capsys):
    for name in names:
        Path("mine", name).parent.mkdir(parents=True)
        Path("mine", name).write_text("precious")
    assert "already exists" in refusal(capsys, *COMMANDS["train"], "--out=mine")
    assert set(files("mine").values()) == {b"precious"}


@pytest.mark.parametrize(
    ("command", "pictures"), [([*COMMANDS["run"], "--animation=a.gif"], 2), (COMMANDS["train"], 2)]
)
def test_a_files_name_stays_text_in_every_picture(command, pictures, monkeypatch):
    name, titles, draw = r"cost_$5_$10\$.toml", {}, RendererAgg.draw_text
    Path(name).touch()

    def record(self, gc, x, y, text, *args, ismath=False, **kwargs):
        if name in text and not ismath:
            titles[id(kwargs["mtext"].figure) if kwargs.get("mtext") else None] = kwargs.get("mtext")
        draw(self, gc, x, y, text, *args, ismath=ismath, **kwargs)

    monkeypatch.setattr(RendererAgg, "draw_text", record)
    main([*command, "--config", name])
    assert len(titles) == pictures


@pytest.mark.parametrize("name", ["run", "train"])
def test_the_figures_are_written_before_the_pictures(name, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Figure, "savefig", lambda *_, **__: 1 / 0)
        main([*COMMANDS[name], "--out=a"])
    assert "return" in json.loads(Path("a/summary.json").read_text())
    if name == "train":
        main(["train", "--resume=a"])
        assert len(list(Path("a").glob("*.png"))) == 2


@contextmanager
def limit(kind, most):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


@pytest.mark.parametrize(
    ("name", "most_bytes", "file"),
    [("train", 500, "network.toml"), ("train", 100_000, "0000000020.npz"), ("run", 10_000, "fleet.png")],
)
def test_a_write_that_fails_names_its_file_and_blocks_no_retry(name, most_bytes, file, capsys):
    main([*COMMANDS[name], "--out=warm"])  # so that only the command's own files meet the limit
    with limit(resource.RLIMIT_FSIZE, most_bytes):
        message = refusal(capsys, *COMMANDS[name], "--out=a").rpartition("error:")[2]
    assert file in message and not list(Path("a").rglob(f"*{file}*"))
    if name == "train":
        main(["train", "--resume=a"] if Path("a").exists() else [*COMMANDS[name], "--out=a"])
        assert Path("a/policy.npz").read_bytes() == Path("warm/policy.npz").read_bytes()


def test_a_full_disk_under_the_log_names_it(stored, monkeypatch, capsys):
    monkeypatch.setattr("tensorboardX.record_writer.open_file", lambda _: Path("/dev/full").open("wb", 0))  # noqa: SIM115
    assert f"No space left on device: '{stored}/tensorboard'" in refusal(capsys, "train", "--resume", stored)


@pytest.mark.parametrize(("name", "size"), [("train", "--envs 1000000"), ("eval", "--episodes 1000000")])
def test_sizes_that_do_not_fit_in_memory_get_a_message_and_leave_nothing(name, size, capsys):
    main([*COMMANDS[name], "--out=warm"])
    used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    with limit(resource.RLIMIT_AS, used_bytes + 2**27):
        message = refusal(capsys, *COMMANDS[name], *size.split(), "--robots=16", "--out=a")
    assert "does not fit in memory" in message and size in message and not Path("a").exists()
