"""What both experiments need: whole episodes of fleets, results that outlast a run, and a live ns-3."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fleet_envs._kinematic.fleet import KinematicFleet
from fleet_envs._learn.files import write_json
from fleet_envs._results.statistics import mean_of
from net_core import NetModule

ROOT = Path(__file__).parents[2]
NETWORK_SEED = 1_000_000

Act = Callable[[torch.Tensor], torch.Tensor]


def at_rate(act: Act, share: float) -> Act:
    """The same motion, but sending in that share of the steps."""

    def fixed(observation: torch.Tensor) -> torch.Tensor:
        action = act(observation)
        action[..., -1] = 2 * share**0.5 - 1
        return action

    return fixed


def seed_network(net: NetModule, episodes: Sequence[int], repeat: int = 0) -> None:
    """Give each environment's network a seed of its own: an episode's next, from its `repeat` on."""
    for env, episode in enumerate(episodes):
        net.reset([env], seed=NETWORK_SEED * (1 + repeat + episodes[:env].count(episode)) + episode)


@torch.inference_mode()
def play(
    task_id: str, policies: Sequence[Act], episodes: Sequence[int], repeat: int = 0, **options: Any
) -> list[dict]:
    """Each policy's return and headline in each episode. `options` are `KinematicFleet`'s."""
    fleet = KinematicFleet(task_id, len(policies) * len(episodes), **options)
    with closing(fleet.net):
        fleet.seed(dict(enumerate([*episodes] * len(policies))))
        fleet.reset(fleet.net.env_mask(None))
        seed_network(fleet.net, [*episodes] * len(policies), repeat)
        totals = torch.zeros(2, fleet.num_envs, dtype=torch.float64, device=fleet.device)
        for _ in range(steps := fleet.task.episode_steps):
            seen = fleet.observe().split(len(episodes))
            reward, _, terms = fleet.step(torch.cat([act(x) for act, x in zip(policies, seen, strict=True)]))
            totals += torch.stack([reward.mean(1), fleet.task.headline.of(terms) / steps])
    by_policy = totals.view(2, len(policies), -1).transpose(0, 1).tolist()
    return [{"return": returns, "headline": headlines} for returns, headlines in by_policy]


def kept(path: Path, measure: Callable[[], Any]) -> Any:
    """The result in that file, which is measured if it is missing."""
    if not path.is_file():
        result = measure()
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, result)
        print(f"wrote {path}", file=sys.stderr, flush=True)
    return json.loads(path.read_bytes())


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--out", type=Path, default=Path("runs/evidence"), help="only what it lacks is run (%(default)s)"
    )
    parser.add_argument("--server", help="the socket of a running `hatch run ns3:serve` (starts one)")
    return parser


@contextmanager
def live_ns3(address: str | None) -> Iterator[Callable[[], str]]:
    """A function that gives the server's address. Without one, its first call starts the server."""

    @cache
    def started() -> str:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "ns3.sock"
        command = [sys.executable, "-m", "hatch", "run", "ns3:serve", "--socket", str(path)]
        variables = {name: x for name, x in os.environ.items() if name != "HATCH_ENV_ACTIVE"}
        server = subprocess.Popen(
            command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        stack.enter_context(server)
        stack.callback(lambda: server.poll() is None and os.killpg(server.pid, signal.SIGTERM))
        if not any(line.startswith("Serving on") for line in server.stdout):
            sys.exit("`hatch run ns3:serve` did not start")
        return str(path)

    with ExitStack() as stack:
        yield started if address is None else lambda: address


def with_interval(samples: Sequence[float], decimals: int) -> str:
    """The mean, and half of Student's 95% interval."""
    mean = mean_of(np.array(samples))
    return f"{mean.value:.{decimals}f} ± {mean.high - mean.value:.{decimals}f}"


def markdown(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    rule = "|" + "---|" * text_columns + "--:|" * (len(rows[0]) - text_columns)
    first, *others = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([first, rule, *others])
