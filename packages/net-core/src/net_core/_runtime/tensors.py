"""Checks of the devices and tensors that users pass."""

from collections.abc import Sequence
from typing import Any

import torch


def resolve_device(device: torch.device | str | None) -> torch.device:
    place = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device is None else device)
    if place.type == "cuda" and (place.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device is {device!r}, but torch sees {torch.cuda.device_count()} CUDA devices")
    return torch.empty(0, device=place).device  # with its index


def check_tensor(
    name: str,
    tensor: Any,
    device: torch.device,
    shapes: Sequence[tuple[int, ...]],
    dtype: torch.dtype,
    or_int64: bool = False,
) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name} is a {type(tensor).__name__}, expected a torch.Tensor")
    if tensor.shape not in shapes:
        expected = " or ".join(str(list(shape)) for shape in shapes)
        raise ValueError(f"{name} has shape {list(tensor.shape)}, expected {expected}")
    if tensor.dtype is not dtype and not (or_int64 and tensor.dtype is torch.int64):
        raise TypeError(f"{name} has dtype {tensor.dtype}, expected {dtype}{' or torch.int64' * or_int64}")
    if tensor.device != device:
        raise ValueError(f"{name} is on device {tensor.device}, expected {device}")
