"""Loads an rsl-rl checkpoint without running code from it."""

import os
from copy import deepcopy
from typing import Any

import torch


def load_checkpoint(runner: Any, path: str | os.PathLike[str], load_cfg: dict | None = None) -> Any:
    """`runner.load`, but it reads only tensors and plain values, and a bad file changes nothing.

    Args:
        runner: An rsl-rl runner.
        path: A file that `runner.save` wrote.
        load_cfg: The parts to load, as in rsl-rl, with "network" as one more. None loads all.

    Returns:
        The `infos` that were saved.
    """
    with open(path, "rb") as file:
        try:
            saved = torch.load(file, map_location=runner.device, weights_only=True)
        except Exception as error:  # torch raises almost anything on foreign bytes
            raise ValueError(f"{path} is damaged, or holds more than tensors and plain values") from error
    if not isinstance(saved, dict) or not isinstance(saved.get("iter"), int):
        raise ValueError(f"{path} is not an rsl-rl checkpoint")
    before = deepcopy(runner.alg.save())
    with torch.inference_mode(False):
        try:
            with_iteration = runner.alg.load(saved, load_cfg, True)
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            runner.alg.load(before, None, True)
            raise ValueError(f"{path} does not fit this runner: {error}") from error
    if with_iteration:
        runner.current_learning_iteration = saved["iter"]
    return saved.get("infos")
