"""Each simulator as the commands see it. Nothing heavy is imported until one is built."""

import io
import math
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

from fleet_envs._episodes import Episodes
from fleet_envs._policy import Policy

CHECKPOINT = "checkpoint.pt"

OnPolicy = Callable[[int, Policy], None]


class Simulator(Protocol):
    """Built from a command's options, all of which it has checked.

    Attributes:
        title: The simulator and its device, in words.
        facts: The same for the summary, with the network's "backend".
        evaluation_steps: How often an evaluation calls `on_step`.
        first_steps: The environment steps that training starts from.
    """

    title: str
    facts: dict[str, Any]
    evaluation_steps: int
    first_steps: int

    def evaluate(self, policy: Callable[..., Any], on_step: Callable[[], Any] = ...) -> Episodes:
        """Play a policy, always from the same starts."""

    def planned_steps(self) -> int:
        """The environment steps that `train` will add."""

    def train(self, folder: Path, on_policy: OnPolicy) -> None:
        """Call `on_policy(env_steps, policy)` at the start and after each round."""

    def close(self) -> None: ...


@contextmanager
def open_simulator(args: Namespace) -> Iterator[Simulator]:
    simulator: Simulator = _Isaac(args) if args.sim == "isaac" else _MJX(args)
    with closing(simulator):
        yield simulator


class _MJX:
    first_steps = 0

    def __init__(self, args: Namespace) -> None:
        import jax

        self._args, self._env = args, self._make_env(args, record=True)
        self._evaluator: Any = None
        backend = None if self._env.network is None else self._env.network.backend_name
        device = jax.devices()[0].device_kind
        self.title = f"MJX ({args.impl}) on {device}"
        self.facts = {"backend": backend, "device": device, "jax": jax.__version__}
        self.evaluation_steps = self._env.task.episode_steps

    def evaluate(self, policy: Callable[..., Any], on_step: Callable[[], Any] = lambda: None) -> Episodes:
        from fleet_envs.mjx._evaluate import Evaluator

        self._evaluator = self._evaluator or Evaluator(self._env, self._args.episodes, self._args.seed)
        return self._evaluator(policy, on_step)

    def planned_steps(self) -> int:
        from fleet_envs.mjx._ppo import planned_steps

        return planned_steps(self._args.steps, self._args.envs, self._args.evals)

    def train(self, folder: Path, on_policy: OnPolicy) -> None:
        from fleet_envs.mjx._ppo import train

        args = self._args
        train(
            self._make_env(args, record=False),
            env_steps=self.planned_steps(),
            num_envs=args.envs,
            rounds=args.evals,
            seed=args.seed,
            on_policy=on_policy,
        )

    def close(self) -> None:
        pass

    @staticmethod
    def _make_env(args: Namespace, *, record: bool) -> Any:
        from fleet_envs.mjx import MJXFleetEnv

        options = {"level": args.level, "num_robots": args.robots, "backend": args.backend, "impl": args.impl}
        return MJXFleetEnv(args.task, **options, record=record)


class _Isaac:
    first_steps = 0

    def __init__(self, args: Namespace) -> None:
        training = args.command == "train"
        if training and args.resume is not None and not (args.resume / CHECKPOINT).is_file():
            raise ValueError(
                f"{args.resume / CHECKPOINT} is missing; expected one from `fleet-envs train --sim isaac`"
            )
        import torch

        from fleet_envs.isaac import IsaacFleetEnv, IsaacFleetEnvCfg

        cfg = IsaacFleetEnvCfg(task_id=args.task, num_robots=args.robots, seed=args.seed)
        cfg.scene.num_envs = args.envs if training else args.episodes
        cfg.network.level, cfg.network.backend, cfg.network.messages = args.level, args.backend, True
        with redirect_stdout(io.StringIO()):  # Isaac Lab and rsl-rl describe themselves at length
            self._args, self._env = args, IsaacFleetEnv(cfg)
            try:
                if training:
                    self._prepare_training()
            except BaseException:
                self.close()
                raise
        device = "cpu" if self._env.device == "cpu" else torch.cuda.get_device_name(self._env.device)
        backend = None if args.level == "off" else self._env.net.module.backend
        self.title = f"Isaac Lab (Newton, MuJoCo Warp) on {device}"
        self.facts = {"backend": backend, "device": device, "isaaclab": version("isaaclab")}
        self.evaluation_steps = math.ceil(args.episodes / cfg.scene.num_envs) * self._env.task.episode_steps

    def _prepare_training(self) -> None:
        from fleet_envs.isaac._ppo import Trainer

        self._trainer = Trainer(self._env, self._args.seed)
        if self._args.resume is not None:
            self._trainer.load(self._args.resume / CHECKPOINT)
        self.first_steps = self._trainer.env_steps

    def evaluate(self, policy: Callable[..., Any], on_step: Callable[[], Any] = lambda: None) -> Episodes:
        from fleet_envs.isaac._evaluate import evaluate

        return evaluate(self._env, policy, self._args.episodes, self._args.seed, on_step)

    def planned_steps(self) -> int:
        from fleet_envs.isaac._ppo import UNROLL_STEPS

        quantum = self._args.evals * self._args.envs * UNROLL_STEPS
        return math.ceil(self._args.steps / quantum) * quantum

    def train(self, folder: Path, on_policy: OnPolicy) -> None:
        trainer, rounds = self._trainer, self._args.evals
        for done in range(rounds + 1):
            if done:
                trainer.train(self.planned_steps() // rounds)
            trainer.save(folder / CHECKPOINT)
            on_policy(trainer.env_steps, trainer.policy())

    def close(self) -> None:
        self._env.close()
