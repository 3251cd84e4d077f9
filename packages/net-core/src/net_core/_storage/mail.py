"""Mailboxes' fields in a checkpoint, beside their network's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

PREFIX = "mail."  # with the fields' own names, part of the file format

_MAX_AXES = 8
_STORABLE = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_STORABLE |= {torch.float16, torch.float32, torch.float64}


def apart(fields: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The network's fields, and the mailboxes'."""
    ours = {name: x for name, x in fields.items() if name.startswith(PREFIX)}
    return {name: x for name, x in fields.items() if name not in ours}, ours


def to_arrays(mail: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    """Copies. What the encoding has no type for, such as bfloat16, goes as each environment's bytes."""
    arrays = {}
    for name, field in _stored_names(mail).items():
        tensor = mail[field].to("cpu", copy=True)
        if not _is_storable(tensor):
            tensor = tensor.reshape(len(tensor), -1).contiguous().view(torch.uint8)
        arrays[name] = tensor.numpy()
    return arrays


def from_arrays(
    arrays: Mapping[str, np.ndarray], like: Mapping[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """The inverse, for mailboxes whose fields are `like` these. Those that are not come back as stored."""
    fields = _stored_names(like)
    mail = {field: home for field, home in like.items() if not home.numel()}
    for name, array in arrays.items():
        field, tensor = fields.get(name, name.removeprefix(PREFIX)), torch.from_numpy(array)
        if name in fields and not _is_storable(home := like[field]) and tensor.nbytes == home.nbytes:
            tensor = tensor.flatten().view(home.dtype).view(home.shape)
        mail[field] = tensor
    return mail


def _is_storable(tensor: torch.Tensor) -> bool:
    return tensor.dtype in _STORABLE and tensor.dim() <= _MAX_AXES


def _stored_names(mail: Mapping[str, torch.Tensor]) -> dict[str, str]:
    """The fields by their names in a file, which for bytes end in the true type and shape."""
    names = {}
    for field, x in mail.items():
        form = "" if _is_storable(x) else f" as {str(x.dtype).removeprefix('torch.')}{list(x.shape)}"
        if x.numel():
            names[PREFIX + field + form] = field
    return names
