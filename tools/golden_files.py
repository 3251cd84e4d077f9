"""Writes those golden files of the present format, protocol and model revisions that are missing.

Run it once after raising one of them, and commit the new files. The tests open every file in that folder.
Those of earlier versions stand for what users have stored, and never change.

While a level's revision is not released, `--unreleased LEVEL` writes its digests again. With L2, the default,
it also replaces the files of the present format and protocol, which must not be released either.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import torch
from mujoco import mjx

from net_core import (
    BackgroundConfig,
    CarrierConfig,
    ChannelConfig,
    EdgeConfig,
    Engine,
    NetModule,
    NRConfig,
    RadioMap,
    SiteConfig,
    StreamConfig,
    config_to_dict,
    save_config,
)
from net_core._tools.server.session import Hosting, Session
from net_mjx import Network
from net_wire import decode, encode
from net_wire._records import FORMAT

FOLDER = Path(__file__).parents[1] / "packages" / "net-wire" / "tests" / "data"
DIGESTS = FOLDER.parents[2] / "net-core" / "tests" / "digests.py"
CONFIG = NRConfig(control_step_ms=1000 / 240, downlink=True, queue_depth=4)
ENVS, ROBOTS = 2, 3
_GAIN_DB = [[[-70, -90], [-90, -100]], [[-100, -90], [-90, -70]]]
# The golden files' config, at L2. It must bring out every field that the present protocol added.
NEWEST = replace(
    CONFIG,
    streams=(
        StreamConfig("camera", size_bytes=(100, 200), rate_hz=300, priority=1, queue_policy="keep_newest"),
        StreamConfig("commands", direction="downlink", size_bytes=40, deadline_ms=25),
    ),
    edge=EdgeConfig(request="camera", reply="commands", latency_ms=4, batch_size=2, max_wait_ms=1),
    carrier=CarrierConfig(n_prb=24, rbg_prb=12),
    site=SiteConfig(
        gnb_positions_m=((0, 0, 6), (40, 40, 6)),
        channel=ChannelConfig(radio_map=RadioMap(gain_db=_GAIN_DB, spacing_m=40)),
        background=(BackgroundConfig(position_m=((0, 40), 20, 1), period_ms=4),),
        time_to_trigger_ms=0,
        interruption_ms=2,
    ),
)


def record_in_mjx(path: Path, level: str, config: NRConfig, steps: int) -> dict[str, jax.Array]:
    """Spheres fall, and send a message whenever their queue is empty. Returns the outputs as [E, T, ...]."""
    bodies = "".join(
        f'<body pos="{9 + 12 * n} 5 2"><joint type="slide"/><geom size=".1" contype="0"/></body>'
        for n in range(ROBOTS)
    )
    model = mjx.put_model(mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>"))
    net = Network(level, ROBOTS, config)

    def rollout(key: jax.Array, reset_step: jax.Array) -> dict[str, jax.Array]:
        def step(carry: tuple, t: jax.Array) -> tuple:
            data, state, last = carry
            data, size = mjx.step(model, data), jnp.where(last["queue_len"] == 0, 600, 0)
            state, out = net.step(
                state, data.xpos[1:], reset=t == reset_step, send_bytes=size, dl_send_bytes=size
            )
            return (data, state, out), out

        first = mjx.make_data(model), net.init(key), net.blank_outputs()
        return jax.lax.scan(step, first, jnp.arange(steps))[1]

    with net.record(path, ENVS):
        return jax.jit(jax.vmap(rollout))(jax.random.split(jax.random.key(0), ENVS), jnp.array([5, -1]))


def _inputs(seed: int) -> dict[str, np.ndarray]:
    generator = np.random.default_rng(seed)
    poses = (40 * generator.random((ENVS, ROBOTS, 2))).astype(np.float32)
    sizes = generator.integers(0, 900, (ENVS, ROBOTS))
    return {
        "poses": poses,
        "send_bytes": sizes.astype(np.int32),
        "dl_send_bytes": sizes,
        "camera/send": sizes > 200,
    }


def _step(net: NetModule, *seeds: int) -> None:
    for seed in seeds:
        net.step(**{name: torch.from_numpy(array) for name, array in _inputs(seed).items()})


def record_in_torch(path: Path) -> None:
    """Starts in mid-run, and has a reset, a new seed and new ranges."""
    net = NetModule("L2", ENVS, ROBOTS, "cpu", NEWEST, seed=2**63 + 5)
    _step(net, 0, 1)
    with net.record(path):
        _step(net, 2, 3, 4)
        net.reset([0], seed=9)
        net.randomize([1], tx_power_dbm=(0, 10))
        _step(net, 5, 6, 7)


def save_checkpoint(path: Path) -> None:
    """With a recording of the steps that follow it."""
    net = NetModule("L2", ENVS, ROBOTS, "cpu", NEWEST, seed=1)
    _step(net, 0, 1, 2)
    net.save(path)
    with net.record(path.with_name(f"after-{path.stem}.rec"), overwrite=True):
        _step(net, *range(10, 34))


def _requests(replies: list[Any]) -> Iterator[dict[str, Any]]:
    settings = config_to_dict(NEWEST)
    yield {"op": "hello", "protocol": Engine.protocol}
    yield {"op": "open", "level": "L2", "num_envs": ENVS, "num_robots": ROBOTS, "config": settings}
    yield {"op": "blank_outputs"}
    yield from ({"op": "step", "inputs": _inputs(seed)} for seed in range(3))
    yield {"op": "state_dict"}
    saved = replies[-1]["result"]
    yield {"op": "step", "inputs": {"poses": np.zeros(1, np.float32)}}
    yield {"op": "reset", "env_ids": np.array([1]), "seed": 4}
    yield {"op": "reset_mask", "mask": np.array([True, False])}
    yield {"op": "randomize", "ranges": {"noise_dbm": [-95, -85]}}
    yield {"op": "step", "inputs": _inputs(3)}
    yield {"op": "params"}
    yield {"op": "load_state_dict", "state": saved}
    yield {"op": "step", "inputs": _inputs(4)}
    yield from ({"op": op} for op in ("counters", "cell_counters"))


def converse(path: Path) -> None:
    """A MessagePack list of [request, reply], each as the bytes of its message."""
    session, turns, replies = Session(Hosting("cpu", "auto", 2**28)), [], []
    for request in map(encode, _requests(replies)):
        turns.append([request, session.answer(request)])
        replies.append(decode(turns[-1][1]))
    path.write_bytes(encode(turns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unreleased", nargs="*", metavar="LEVEL", help="replace these levels' files")
    given, protocol = parser.parse_args().unreleased, Engine.protocol
    again = [] if given is None else given or ["L2"]
    subprocess.run([sys.executable, DIGESTS, *again], check=True)
    writers = {
        f"mjx-{FORMAT}-{protocol}.rec": lambda path: record_in_mjx(path, "L2", NEWEST, 12),
        f"torch-{FORMAT}-{protocol}.rec": record_in_torch,
        f"L2-{FORMAT}-{protocol}.ckpt": save_checkpoint,
        f"conversation-{protocol}.msgpack": converse,
        f"config-{protocol}.toml": lambda path: save_config(path, NEWEST),
        "defaults.toml": lambda path: save_config(path, NRConfig()),
    }
    FOLDER.mkdir(exist_ok=True)
    if "L2" in again:
        for path in (*FOLDER.glob(f"*-{FORMAT}-{protocol}.*"), *FOLDER.glob(f"con*-{protocol}.*")):
            path.unlink()
    for name, write in writers.items():
        if not (FOLDER / name).exists():
            write(FOLDER / name)
            print("wrote", FOLDER / name)


if __name__ == "__main__":
    main()
