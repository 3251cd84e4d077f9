"""What `fleet-envs run` and `fleet-envs train` do. Each checks its input before it writes anything."""

import json
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fleet_envs._episodes import Episodes
from fleet_envs._names import check_name
from fleet_envs._picture import draw_curve, draw_fleet
from fleet_envs._policy import Policy, load_policy, save_policy
from fleet_envs._simulators import Simulator, open_simulator
from fleet_envs._tasks import make_task
from fleet_envs._tasks.protocol import Task
from net_core import LEVELS


def run(args: Namespace) -> None:
    task, folder = _check(args)
    saved = None if args.policy is None else load_policy(args.policy)
    if saved is not None and saved.task_id != args.task:
        raise ValueError(f"the policy in {args.policy} is for {saved.task_id}, not {args.task}")
    policy: Callable[..., Any] = saved or task.scripted_policy
    with open_simulator(args) as simulator:
        setup = _start(args, simulator, folder)
        with tqdm(total=simulator.evaluation_steps, desc="run", unit="step") as bar:
            episodes = simulator.evaluate(policy, bar.update)
    _finish(args, task, "saved policy" if saved else "scripted policy", episodes, setup, folder)


def train(args: Namespace) -> None:
    task, folder = _check(args)
    started_s = time.monotonic()
    curve: list[dict[str, float]] = []
    with open_simulator(args) as simulator:
        setup = _start(args, simulator, folder)
        first = simulator.first_steps
        total = first + simulator.planned_steps()
        with tqdm(initial=first, total=total, desc="compile", unit="step", unit_scale=True) as bar:
            episodes = simulator.evaluate(task.scripted_policy)
            scripted = episodes.summary()["return"]

            def on_policy(steps: int, policy: Policy) -> None:
                nonlocal episodes
                save_policy(policy, folder)
                episodes = simulator.evaluate(policy)
                summary = episodes.summary()
                score = {"return": summary["return"], "return_sem": summary.get("return_sem", 0.0)}
                curve.append({"env_steps": steps, "wall_s": round(time.monotonic() - started_s, 1), **score})
                _write_json(folder / "curve.json", {"scripted_return": scripted, "curve": curve})
                bar.set_description("train" if steps else "compile", refresh=False)
                bar.set_postfix_str(f"return {summary['return']:.1f}, scripted {scripted:.1f}")
                bar.update(steps - bar.n)

            simulator.train(folder, on_policy)
    draw_curve(curve, scripted, _describe(args), folder / "curve.png")
    print(f"scripted policy: return {scripted:.1f}")
    _finish(args, task, "trained policy", episodes, setup | {"scripted_return": scripted}, folder)


def _check(args: Namespace) -> tuple[Task, Path]:
    """Refuse what can be refused before the simulator loads; return the task and the output folder."""
    task = make_task(args.task, args.robots)
    check_name("level", args.level, LEVELS)
    folder = args.out or Path("runs") / f"{args.command}-{time.strftime('%Y%m%d-%H%M%S')}"
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ValueError(f"{folder} already exists; give --out a new or empty folder")
    return task, folder


def _start(args: Namespace, simulator: Simulator, folder: Path) -> dict[str, Any]:
    """Create the folder, say what will run where, and return the same for the summary."""
    folder.mkdir(parents=True, exist_ok=True)
    backend = simulator.facts["backend"]
    print(f"{_describe(args)}{f' on {backend}' if backend else ''}; {simulator.title}")
    return {"options": vars(args), **simulator.facts}


def _finish(
    args: Namespace, task: Task, policy_name: str, episodes: Episodes, setup: dict[str, Any], folder: Path
) -> None:
    summary = episodes.summary()
    _write_json(folder / "summary.json", setup | summary)
    headline = f"{policy_name}: return {summary['return']:.1f}"
    draw_fleet(task, episodes, f"{_describe(args)}, {headline}", folder / "fleet.png")
    print(headline)
    if "messages" in summary:
        print("messages:", ", ".join(f"{count:,} {fate}" for fate, count in summary["messages"].items()))
        print(f"age of information: mean {summary['aoi_mean_s']:.2f} s")
    if "delay_median_s" in summary:
        print(f"delay: median {summary['delay_median_s']:.3f} s, 95% within {summary['delay_p95_s']:.3f} s")
    print(f"wrote {folder}: {', '.join(sorted(path.name for path in folder.iterdir()))}")


def _describe(args: Namespace) -> str:
    return f"{args.task}, fleet of {args.robots}, network {args.level}"


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, default=str) + "\n")
