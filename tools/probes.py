"""Looks inside L2 while its own code runs: at the fading's gains, and at each transport block."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from net_core import NetModule, NRConfig
from net_core._lanes import Machine, Value
from net_core._lanes.backends.reference import ReferenceKernel, TorchMachine
from net_core._lanes.draws import Key
from net_core._lanes.memory import Buffer
from net_core._lanes.trace import trace
from net_core._model.channel.multipath import GRANT_POINTS, Multipath, scatterings
from net_core._model.clock import microseconds


def gains(
    config: NRConfig,
    links: int,
    *,
    speed_mps: float = 0.0,
    steps: int = 1,
    times_us: Sequence[int] | int = 0,
    first_prb: Sequence[int] | int = 0,
    prbs: Sequence[int] | int = 0,
    in_sight: bool = True,
    seed: int = 0,
) -> np.ndarray:
    """[steps × N, links, point, antenna]: the power gains of N grants in each step.

    Each environment holds the same links, and reads one of the grants. `in_sight` counts where links can be.
    """
    columns = np.broadcast_arrays(*map(np.atleast_1d, (times_us, first_prb, prbs)))
    grants = torch.tensor(np.stack(columns, 1)[:, None], dtype=torch.int32)
    shape = len(grants), links, len(GRANT_POINTS), config.phy.rx_antennas

    def model(k: Machine) -> None:
        k.fresh = k.lift(False, bool)
        with k.holding():
            key = Key(k.number(seed), k.number(0)).fold("probe")
            moved_m2 = k.number(float(speed_mps * config.control_step_ms / 1000) ** 2)
            fading = Multipath(k, config, key, moved_m2, k.number(microseconds(config.control_step_ms)))
            fading.tune(1)
            time_us, *grant = (k.input("grant", 0, column) for column in range(3))
            points = fading.gains(
                time_us, k.lift(in_sight, bool) if scatterings(config)[1:] else None, *grant
            )
            for column, gain in enumerate(gain for antennas in points for gain in antennas):
                k.output("gains").set(column, gain)

    inputs = {"grant": Buffer("grant", "int32", "env", 3)}
    program = trace(model, inputs, {"gains": Buffer("gains", "float32", "rows", shape[2] * shape[3])})
    kernel = ReferenceKernel(program, links, torch.device("cpu"))
    state = {
        "env": torch.zeros(len(grants), 1, dtype=torch.int32),
        "robot": torch.zeros(len(grants), program.layout.buffers["robot"].width, links, dtype=torch.int32),
    }
    results = torch.full((steps, *shape), torch.nan)
    for result in results:
        kernel(state, {"grant": grants}, {"gains": result})
    return results.flatten(0, 1).numpy()


def blocks(net: NetModule, steps: Sequence[dict[str, Any]]) -> dict[str, dict[str, np.ndarray]]:
    """Take these steps on the reference backend. For each direction, a column for each fact about its blocks.

    Those are "env", "robot", "time_us" since the first step, and what `Mac.conclude` notes.
    """
    rows: dict[str, list[dict[str, np.ndarray]]] = defaultdict(list)
    shape, began_us = (net.num_envs, net.num_robots), 0

    def note(k: TorchMachine, event: str, only: Value | bool = True, **values: Value) -> None:
        if event == "block":
            sent = k.lift(k.mask & only, bool).raw.expand(shape).numpy()
            row = {name: value.raw.expand(shape).numpy()[sent] for name, value in values.items()}
            row |= dict(zip(("env", "robot"), sent.nonzero(), strict=True), time_us=row["now_us"] + began_us)
            rows[k.prefix.partition(".")[0]].append(row)

    with patch.object(TorchMachine, "note", note):
        for inputs in steps:
            net.step(**{"poses": None} | inputs)
            began_us += microseconds(net.config.control_step_ms)
    return {
        direction: {name: np.concatenate([row[name] for row in some]) for name in some[0]}
        for direction, some in rows.items()
    }
