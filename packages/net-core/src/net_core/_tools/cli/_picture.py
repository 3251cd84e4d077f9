"""What a command checks before it works toward a picture."""

from importlib.util import find_spec
from pathlib import Path

from net_core._config.checks import check_choice


def check_picture(option: str, path: Path) -> None:
    if find_spec("matplotlib") is None:
        raise ModuleNotFoundError("the picture needs matplotlib: `pip install matplotlib`")
    check_choice(f"the suffix of {option}", path.suffix.lower(), (".png", ".svg", ".pdf"))
    if not path.parent.is_dir():
        raise ValueError(f"{option} is {path}, but the folder {path.parent} does not exist")
