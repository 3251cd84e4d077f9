"""Runs an episode again with the model's notes written down. Compiled, that takes little longer than without.

Every backend gives the same bits, so the CPU can do this for an episode that ran on a GPU.
"""

from typing import NamedTuple

import numpy as np
import torch

from net_core._api.engine import Engine
from net_core._config.config import step_us
from net_core._lanes import Machine, Num, Value, to_int
from net_core._lanes.memory import Buffer
from net_core._lanes.trace import trace
from net_core._model.traffic.message import NEVER_US
from net_core._runtime import backends
from net_core._tools.assess.routes import Driver
from net_core._tools.assess.trial import Trial, first_state, ports

EVENTS = "admit", "block", "request", "handover", "off the air"
_ABSENT = {"now_us": 0, "captured_us": 0, "until_us": NEVER_US}  # what is kept, for a note that lacks it
_ABSENT |= {"accepted": 0, "start": 0, "end": 0, "payload_bytes": 0, "tries": 1, "out_of_range": 0}
_NOTE = np.dtype([(name, np.int64) for name in ("robot", "step", "kind", *_ABSENT)])
_WORDS = 1 + len(_ABSENT)


class Transcript(NamedTuple):
    """One episode. Times are microseconds from its start.

    Attributes:
        kinds: The number of each (namespace, event).
        notes: Records of `_NOTE`, each robot's in the model's order.
        listed: By a stream's prefix, [n, 4]: a message's robot, its capture, the end of a step in which it
            was in the queue, and its delay if it arrived in that step, else -1.
    """

    kinds: dict[tuple[str, str], int]
    notes: np.ndarray
    listed: dict[str, np.ndarray]


class Scribe:
    def __init__(self, trial: Trial) -> None:
        design, cpu = trial.design, torch.device("cpu")
        self._trial = trial
        self._engine = engine = Engine(design.level, 1, trial.robots, cpu, design.config, "numba", True)
        self._driver, program = Driver(engine, trial.episodes.routes), engine._schema.spec.program
        self._kinds: dict[tuple[str, str], int] = {}
        # Each stream hears of every block, and no level has sixteen of those in a millisecond.
        self._most = 1024 + 16 * round(design.config.control_step_ms) * (len(design.config.streams) + 2)

        def model(k: Machine) -> None:
            notes, count = k.output("notes"), k.var(0)

            def note(event: str, only: Value | bool = True, **values: Num) -> None:
                if event in EVENTS:
                    kind = self._kinds.setdefault((k.prefix, event), len(self._kinds))
                    for _ in k.when(only):
                        for word, x in enumerate((kind, *(values.get(*item) for item in _ABSENT.items()))):
                            x = to_int(x) if isinstance(x, Value) and x.dtype is not int else x
                            notes.set(count * _WORDS + word, x if isinstance(x, Value) else int(x))
                        count.add(1, count < self._most - 1)

            k.note = note  # type: ignore[method-assign]
            program.model(k)
            k.output("note_count").set(0, count)

        widths = {"notes": self._most * _WORDS, "note_count": 1}
        more = {name: Buffer(name, "int32", "rows", width) for name, width in widths.items()}
        noting = trace(model, program.inputs, {**program.outputs, **more}, program.layout.hidden_lanes)
        self._kernel = backends.build("numba", noting, engine._schema.lanes, cpu)

    def transcribe(self, episode: int) -> Transcript:
        trial, env_ids = self._trial, torch.tensor([episode])
        state, (inputs, outputs) = (
            first_state(self._engine, trial.episodes.seed, env_ids),
            ports(self._engine, trial.design, 1),
        )
        self._driver.restart(trial.episodes.seed, env_ids)
        words, counts = (
            np.zeros((trial.robots, self._most, _WORDS), np.int32),
            np.zeros(trial.robots, np.int32),
        )
        outputs |= {"notes": torch.from_numpy(words), "note_count": torch.from_numpy(counts)}
        period_us = step_us(trial.design.config)
        starts_us = np.array([int(step * period_us) for step in range(trial.steps + 1)])
        notes: list[np.ndarray] = []
        listed: dict[str, list[np.ndarray]] = {flow.prefix: [] for flow in trial.design.flows}
        for step in range(trial.steps):
            self._kernel(state, inputs | {"poses": self._driver.step()}, outputs)
            robots, places = np.nonzero(np.arange(counts.max()) < counts[:, None])
            notes.append(np.column_stack([robots, np.full(len(robots), step), words[robots, places]]))
            for prefix, rows in listed.items():
                captures = outputs[f"{prefix}msg_cap"][0].numpy()
                held = np.nonzero(captures >= 0)
                offsets_us, delays_us = (
                    np.rint(outputs[name][0].numpy()[held].astype(float) * 1e6) if name in outputs else 0
                    for name in (f"{prefix}msg_offset_s", f"{prefix}msg_delay_s")
                )
                ends_us = np.full(len(held[0]), starts_us[step + 1])
                captured_us = starts_us[captures[held]] + offsets_us
                rows.append(
                    np.column_stack([held[0], captured_us, ends_us, np.nan_to_num(delays_us, nan=-1)])
                )
        table = np.ascontiguousarray(np.concatenate(notes), np.int64).view(_NOTE)[:, 0]
        for name in ("now_us", "captured_us", "until_us"):
            table[name] += starts_us[table["step"]]
        lists = {prefix: np.concatenate(rows).astype(np.int64) for prefix, rows in listed.items()}
        return Transcript(self._kinds, table, lists)
