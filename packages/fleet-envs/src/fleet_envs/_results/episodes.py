"""Evaluated episodes, in a form that no simulator owns."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fleet_envs.tasks._arrays import Array
from fleet_envs.tasks._protocol import Scene, Task
from fleet_envs.tasks._step import whole_scene

FATES = ("offered", "delivered", "refused", "expired", "lost", "queued")

Snapshot: TypeAlias = dict[str, Array]
OnSteps: TypeAlias = Callable[[int], Any]  # told of each few steps that an evaluation has played


@dataclass(frozen=True)
class DirectionLog:
    """One direction or stream of the network."""

    prefix: str  # of its outputs and counters
    delays_s: np.ndarray  # [N], of every delivered message
    delay_episodes: np.ndarray  # [N], the episode of each
    aoi_s: np.ndarray  # [T, E, R]
    counts: dict[str, np.ndarray]  # [E], the messages of all robots by fate
    sinr_db: np.ndarray  # [T, R], in the first episode
    queue_len: np.ndarray  # [T, R], in the first episode


@dataclass(frozen=True)
class Episodes:
    """E episodes of T steps."""

    returns: np.ndarray  # [E]
    headlines: np.ndarray  # [E], the task's headline metric
    position_m: np.ndarray  # [T, R, 2], in the first episode
    cells: np.ndarray  # [T, R], each robot's serving cell in the first episode
    scenes: Scene  # with a leading [T], in the first episode
    logs: dict[str, DirectionLog]  # "uplink", "downlink" and the streams, as far as they are in use
    edge: dict[str, np.ndarray]  # [E], the edge's counters over all robots, if there is an edge


def snapshot(
    task: Task,
    prefixes: Mapping[str, str],
    state: Any,
    position_m: Array,
    reward: Array,
    terms: Mapping[str, Array],
    outputs: Mapping[str, Array] | None,
) -> Snapshot:
    """What to keep of one step of E fleets, in the simulator's own arrays. `reward` is [E]."""
    kept = {"reward": reward, "headline": task.headline.of(terms), "first:position_m": position_m[0]}
    kept |= {
        f"first:{name}": array[0] for name, array in whole_scene(task, state, position_m)._asdict().items()
    }
    if outputs is None:
        return kept
    if "serving_cell" in outputs:
        kept["first:serving_cell"] = outputs["serving_cell"][0]
    for prefix in prefixes.values():
        kept |= {prefix + name: outputs[prefix + name] for name in ("aoi_s", "msg_delay_s")}
        kept |= {f"first:{prefix}{name}": outputs[prefix + name][0] for name in ("sinr_db", "queue_len")}
    return kept


class Recorder:
    """Gathers snapshots into `count` episodes, from as many batches of fleets as that takes."""

    def __init__(self, count: int, prefixes: Mapping[str, str]) -> None:
        self._wanted, self._done, self._prefixes = count, 0, prefixes
        self._batch: dict[str, list[np.ndarray]] = defaultdict(list)  # by name, this batch's steps
        self._parts: dict[str, list[np.ndarray]] = defaultdict(list)  # by name, what is to be joined

    def add(self, steps: Mapping[str, np.ndarray]) -> None:
        """Copy from snapshots that are stacked along a leading axis of steps."""
        for name, array in steps.items():
            if name.startswith("first:"):
                if not self._done:
                    self._parts[name].append(array.copy())
                continue
            used = array[:, : self._wanted - self._done]
            if name.endswith("msg_delay_s"):
                delivered = np.nonzero(~np.isnan(used))
                self._parts[name].append(used[delivered])
                self._parts[f"{name}/episode"].append((self._done + delivered[1]).astype(np.int32))
            else:
                self._batch[name].append(used.copy())

    def end_batch(self, counters: Mapping[str, Array]) -> None:
        """Close the episodes, with the network's counters [E, R] at their end."""
        size = self._batch["reward"][0].shape[1]
        for name, steps in self._batch.items():
            self._parts[name].append(np.concatenate(steps).swapaxes(0, 1))
        for name, count in counters.items():
            self._parts[f"count:{name}"].append(count[:size].sum(1))
        self._batch.clear()
        self._done += size

    def episodes(self) -> Episodes:
        whole = {name: np.concatenate(parts) for name, parts in self._parts.items()}
        logs = {
            direction: DirectionLog(
                prefix=prefix,
                delays_s=whole[f"{prefix}msg_delay_s"],
                delay_episodes=whole[f"{prefix}msg_delay_s/episode"],
                aoi_s=whole[f"{prefix}aoi_s"].swapaxes(0, 1),
                counts={fate: whole[f"count:{prefix}{fate}"] for fate in FATES},
                sinr_db=whole[f"first:{prefix}sinr_db"],
                queue_len=whole[f"first:{prefix}queue_len"],
            )
            for direction, prefix in self._prefixes.items()
        }
        return Episodes(
            returns=whole["reward"].sum(1, dtype=np.float64),
            headlines=whole["headline"].mean(1, dtype=np.float64),
            position_m=whole["first:position_m"],
            cells=whole.get("first:serving_cell", np.zeros(whole["first:position_m"].shape[:2], int)),
            scenes=Scene(*(whole[f"first:{name}"] for name in Scene._fields)),
            logs=logs,
            edge={name.partition("/")[2]: n for name, n in whole.items() if name.startswith("count:edge/")},
        )
