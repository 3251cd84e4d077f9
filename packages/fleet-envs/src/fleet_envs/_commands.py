"""What `fleet-envs run` and `fleet-envs train` do. Each checks its input before it writes anything."""

from __future__ import annotations

import json
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from fleet_envs._episodes import Episodes
from fleet_envs._names import check_name
from fleet_envs._picture import draw_curve, draw_fleet
from fleet_envs._policy import Policy, load_policy, save_policy
from fleet_envs._tasks import make_task
from net_core import LEVELS

if TYPE_CHECKING:
    from fleet_envs.mjx import MJXFleetEnv


def run(args: Namespace) -> None:
    folder = _check(args)
    saved = None if args.policy is None else load_policy(args.policy)
    if saved is not None and saved.task_id != args.task:
        raise ValueError(f"the policy in {args.policy} is for {saved.task_id}, not {args.task}")
    from fleet_envs.mjx._evaluate import Evaluator

    env = _make_env(args, record=True)
    setup = _start(args, env, folder)
    policy: Callable[..., Any] = saved or env.task.scripted_policy
    with tqdm(total=env.task.episode_steps, desc="run", unit="step") as bar:
        episodes = Evaluator(env, args.episodes, args.seed)(policy, bar.update)
    _finish(env, "saved policy" if saved else "scripted policy", episodes, setup, folder)


def train(args: Namespace) -> None:
    folder = _check(args)
    from fleet_envs.mjx import _ppo
    from fleet_envs.mjx._evaluate import Evaluator

    started_s = time.monotonic()
    eval_env = _make_env(args, record=True)
    setup = _start(args, eval_env, folder)
    env_steps = _ppo.planned_steps(args.steps, args.envs, args.evals)
    curve: list[dict[str, float]] = []
    with tqdm(total=env_steps, desc="compile", unit="step", unit_scale=True) as bar:
        evaluate = Evaluator(eval_env, args.episodes, args.seed)
        episodes = evaluate(eval_env.task.scripted_policy)
        scripted = episodes.summary()["return"]

        def on_policy(steps: int, policy: Policy) -> None:
            nonlocal episodes
            save_policy(policy, folder)
            episodes = evaluate(policy)
            summary = episodes.summary()
            score = {"return": summary["return"], "return_sem": summary.get("return_sem", 0.0)}
            curve.append({"env_steps": steps, "wall_s": round(time.monotonic() - started_s, 1), **score})
            _write_json(folder / "curve.json", {"scripted_return": scripted, "curve": curve})
            bar.set_description("train" if steps else "compile", refresh=False)
            bar.set_postfix_str(f"return {summary['return']:.1f}, scripted {scripted:.1f}")
            bar.update(steps - bar.n)

        env = _make_env(args, record=False)
        _ppo.train(
            env,
            env_steps=env_steps,
            num_envs=args.envs,
            rounds=args.evals,
            seed=args.seed,
            on_policy=on_policy,
        )
    draw_curve(curve, scripted, _describe(env), folder / "curve.png")
    print(f"scripted policy: return {scripted:.1f}")
    _finish(env, "trained policy", episodes, setup | {"scripted_return": scripted}, folder)


def _check(args: Namespace) -> Path:
    """Refuse what can be refused before the simulator loads; return the output folder."""
    make_task(args.task, args.robots)
    check_name("level", args.level, LEVELS)
    folder = args.out or Path("runs") / f"{args.command}-{time.strftime('%Y%m%d-%H%M%S')}"
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ValueError(f"{folder} already exists; give --out a new or empty folder")
    return folder


def _make_env(args: Namespace, *, record: bool) -> MJXFleetEnv:
    from fleet_envs.mjx import MJXFleetEnv

    return MJXFleetEnv(
        args.task,
        level=args.level,
        num_robots=args.robots,
        backend=args.backend,
        impl=args.impl,
        record=record,
    )


def _start(args: Namespace, env: MJXFleetEnv, folder: Path) -> dict[str, Any]:
    """Create the folder, say what will run where, and return the same for the summary."""
    import jax

    folder.mkdir(parents=True, exist_ok=True)
    backend = None if env.network is None else env.network.backend_name
    device = jax.devices()[0].device_kind
    print(f"{_describe(env)}{f' on {backend}' if backend else ''}; MJX ({args.impl}) on {device}")
    return {"options": vars(args), "backend": backend, "device": device, "jax": jax.__version__}


def _finish(
    env: MJXFleetEnv, policy_name: str, episodes: Episodes, setup: dict[str, Any], folder: Path
) -> None:
    summary = episodes.summary()
    _write_json(folder / "summary.json", setup | summary)
    headline = f"{policy_name}: return {summary['return']:.1f}"
    draw_fleet(env.task, episodes, f"{_describe(env)}, {headline}", folder / "fleet.png")
    print(headline)
    if "messages" in summary:
        print("messages:", ", ".join(f"{count:,} {fate}" for fate, count in summary["messages"].items()))
        print(f"age of information: mean {summary['aoi_mean_s']:.2f} s")
    if "delay_median_s" in summary:
        print(f"delay: median {summary['delay_median_s']:.3f} s, 95% within {summary['delay_p95_s']:.3f} s")
    print(f"wrote {folder}: {', '.join(sorted(path.name for path in folder.iterdir()))}")


def _describe(env: MJXFleetEnv) -> str:
    return f"{env.task.id}, fleet of {env.task.num_robots}, network {env.level}"


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, default=str) + "\n")
