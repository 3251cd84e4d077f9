"""What late messages waited for, from the model's own notes on a random sample of them."""

from typing import Any

import numpy as np

from net_core._tools.assess.transcript import Scribe
from net_core._tools.assess.trial import Trial
from net_core._tools.assess.waits import Reader, Wait
from net_core._tools.assess.wording import CAUSES

EPISODES, PER_EPISODE = 16, 16


class Inquiry:
    """Draws episodes in proportion to their late messages, and equally many of those from each."""

    def __init__(self, trial: Trial, index: int, scribes: dict[Trial, Scribe]) -> None:
        self._trial, self._index, self._scribes = trial, index, scribes
        self._random = np.random.default_rng([int(trial.episodes.seed), trial.robots, index])
        late = trial.candidates[index]
        ends = np.cumsum([*late.values()])
        marks = (np.arange(EPISODES) + self._random.random()) / EPISODES * ends[-1]  # evenly spaced
        episodes, draws = np.unique(
            np.array([*late])[np.searchsorted(ends, marks, "right")], return_counts=True
        )
        self._draws = self._random.permutation(np.column_stack([episodes, draws])).tolist()
        self._weighted: list[tuple[float, Wait]] = []
        self._episodes = 0

    @property
    def wants_more(self) -> bool:
        return self._episodes < len(self._draws)

    @property
    def explained(self) -> int:
        return len(self._weighted)

    def explain_an_episode(self) -> None:
        trial, (episode, draws) = self._trial, self._draws[self._episodes]
        if trial not in self._scribes:
            self._scribes[trial] = Scribe(trial)
        reader = Reader(trial, self._index, self._scribes[trial].transcribe(episode))
        sample = self._random.permutation(reader.late())[: draws * PER_EPISODE]
        self._weighted += [(draws / len(sample), reader.wait(admit)) for admit in sample]
        self._episodes += 1

    def summary(self) -> dict[str, Any]:
        total = sum(weight for weight, _ in self._weighted)
        share = {x: sum(weight for weight, wait in self._weighted if wait.main == x) / total for x in CAUSES}
        mean_us = {
            x: sum(weight * wait.spent_us[x] for weight, wait in self._weighted) / total for x in CAUSES
        }
        return {
            "messages": self.explained,
            "episodes": self._episodes,
            "share": {name: round(x, 4) for name, x in share.items() if x},
            "mean_ms": {name: round(us / 1000, 3) for name, us in mean_us.items() if us},
        }
