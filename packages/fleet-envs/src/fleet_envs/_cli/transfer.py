"""`fleet-envs transfer`: does training with the network pay?"""

import multiprocessing
import os
import shlex
from argparse import Namespace
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fleet_envs._cli import options
from fleet_envs._cli.experiment import TRAINED_WITH, Experiment, Job, task_results
from fleet_envs._cli.requirements import check_installed
from fleet_envs._cli.table import format_sections
from fleet_envs._learn.files import check_format, read_json, write_json
from fleet_envs._results.claim import claimed
from fleet_envs._results.comparison import table
from fleet_envs._results.revisions import check_revisions
from fleet_envs._results.setup import Setup
from fleet_envs._results.versions import own_version
from fleet_envs.tasks._registry import make_task, names_module

FORMAT_VERSION = 1
TASKS = ("Hazard-v1", "RemoteControl-v0", "Crossing-v0")
SETTINGS, RESULTS = "settings.json", "transfer.json"

Revisions = dict[str, int]  # of each level's model, when the table was begun


def main(args: Namespace) -> None:
    options.spell(args)
    given = {field.name: x for field in fields(Experiment) if (x := getattr(args, field.name)) is not None}
    resumes = args.out is not None and (args.out / SETTINGS).is_file()
    with claimed(args.out) if resumes else options.new_folder(args) as folder:
        today = {level: Setup(level=level).revision for level in TRAINED_WITH}
        if resumes:
            experiment, task_ids, revisions = _resumed(folder / SETTINGS, given, today)
            if not args.task and any(map(names_module, task_ids)):
                raise ValueError(
                    f"{folder} has a task in a module, and none is imported on a file's word; pass the "
                    f"tasks, as in `{_command(task_ids, folder)}`"
                )
        else:
            experiment, task_ids, revisions = Experiment(**given), list(TASKS), today
        _make_table(experiment, list(dict.fromkeys(args.task or task_ids)), revisions, folder, args.jobs)


def _make_table(
    experiment: Experiment, task_ids: list[str], revisions: Revisions, folder: Path, processes: int
) -> None:
    tasks = {task_id: make_task(task_id, experiment.robots) for task_id in task_ids}
    if len({task.id for task in tasks.values()}) < len(tasks):
        raise ValueError(f"two of {', '.join(tasks)} have the same id; expected each task once")
    check_installed(experiment.sim, "jax", training=True)
    header = {
        "format_version": FORMAT_VERSION,
        "version": own_version(),
        "settings": asdict(experiment),
        "revisions": revisions,
    }
    write_json(folder / SETTINGS, header | {"tasks": task_ids})

    try:
        for title, jobs in (("train", experiment.trainings), ("evaluate", experiment.evaluations)):
            _run(title, [job for task_id in task_ids for job in jobs(task_id, folder)], processes)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"to go on: {_command(task_ids, folder)}") from None

    results = {task.id: task_results(task_id, folder) for task_id, task in tasks.items()}
    write_json(folder / RESULTS, header | {"tasks": results})
    sections = {}
    for task_id, headline in ((task.id, task.headline) for task in tasks.values()):
        title = f"{task_id}: {headline.name}, {'higher' if headline.higher_is_better else 'lower'} is better"
        sections[title] = table(results[task_id])
    print(format_sections(sections))
    print(f"\n± is the 95% confidence interval over {experiment.seeds} seeds" * (experiment.seeds > 1))
    print(f"wrote {folder / RESULTS}")


def _command(task_ids: list[str], folder: Path) -> str:
    """That goes on with the table."""
    own = task_ids if any(map(names_module, task_ids)) else []
    return shlex.join(["fleet-envs", "transfer", *own, "--out", str(folder)])


def _resumed(path: Path, given: dict[str, Any], today: Revisions) -> tuple[Experiment, list[str], Revisions]:
    """The folder's own settings and tasks. Other settings are refused, since budgets must be equal."""
    saved = read_json(path)
    check_format(path, saved, FORMAT_VERSION)
    try:
        experiment, task_ids = Experiment(**saved["settings"]), [str(name) for name in saved["tasks"]]
        revisions = {level: int(saved.get("revisions", {}).get(level, 0)) for level in today}
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} does not describe a transfer table: {error!r}") from error
    for name, value in given.items():
        if value != (own := getattr(experiment, name)):
            raise ValueError(
                f"{path} has {name} {own}, not {value}; leave it out, or give --out a new folder"
            )
    check_revisions(path.parent, revisions, today, saved.get("version"))
    return experiment, task_ids, revisions


def _run(title: str, jobs: list[Job], processes: int) -> None:
    with tqdm(total=len(jobs), desc=title, unit="job", disable=not jobs) as bar:
        if processes > 1:
            return _run_in_parallel(jobs, processes, bar)
        for job in jobs:
            job()
            bar.update()


def _run_in_parallel(jobs: list[Job], processes: int, bar: tqdm) -> None:
    """A job is handed over only when it can start, so none starts after a failure or an interrupt."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or the first takes most of the GPU
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // processes)))
    running: set[Future[None]] = set()
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        try:
            while jobs or running:
                while jobs and len(running) < processes:
                    running.add(pool.submit(jobs.pop(0)))
                done, running = wait(running, return_when=FIRST_COMPLETED)
                for future in done:
                    future.result()
                    bar.update()
        except BrokenExecutor as error:
            raise OSError("a job's process died, perhaps for lack of memory; try fewer --jobs") from error
