"""What a command checks before it works toward a picture, and how it writes one."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from net_core._config.checks import check_choice
from net_wire import atomic_write


def check_picture(option: str, path: Path) -> None:
    if find_spec("matplotlib") is None:
        raise ModuleNotFoundError("the picture needs matplotlib: `pip install matplotlib`")
    check_choice(f"the suffix of {option}", path.suffix.lower(), (".png", ".svg", ".pdf"))
    if not path.parent.is_dir():
        raise ValueError(f"{option} is {path}, but the folder {path.parent} does not exist")


def save_picture(figure: Any, path: Path, **options: Any) -> None:
    """Whole or not at all, also where two commands write to one path."""
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), **options)
