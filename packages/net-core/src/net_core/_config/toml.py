"""Configs as TOML files, with each array in a .npy file beside them."""

import hashlib
import io
import os
import re
import tomllib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from net_core._config.checks import shown
from net_core._config.config import NRConfig
from net_core._config.plain import NONE, from_plain, to_plain
from net_core._config.setting import Revision, instance
from net_core._config.trace import trace_in_toml
from net_wire import atomic_write

MAX_TOML_BYTES = 2**20
MAX_ARRAY_VALUES = 2**23


def load_config(path: str | os.PathLike[str], base: NRConfig | None = None) -> NRConfig:
    """Read a TOML file. A setting that it leaves out has its value in `base`, or its default."""
    return read_toml(NRConfig, Path(path), base if base is None else instance(NRConfig)("base", base))


def save_config(path: str | os.PathLike[str], config: NRConfig) -> None:
    """Write every setting, defaults included, to a TOML file, atomically. A default of None is left out."""
    write_toml(Path(path), to_plain(instance(NRConfig)("config", config), NONE))


def read_toml(root: type, path: Path, base: Any = None, written: Revision | None = None) -> Any:
    with path.open("rb") as file:
        data = file.read(MAX_TOML_BYTES + 1)
    try:
        settings = _parse(data)
        if "trace" in settings:
            settings["trace"] = trace_in_toml(settings["trace"], path.parent)
        return from_plain(root, settings, base, partial(_read_array, path), written)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def write_toml(path: Path, settings: dict[str, Any]) -> None:
    import tomli_w  # only saving needs it

    target, arrays = path.resolve(), {}

    def storable(value: Any, name: str) -> Any:
        if isinstance(value, dict):
            return {key: storable(x, f"{name}.{key}") for key, x in value.items() if x is not None}
        if isinstance(value, list):
            return [storable(item, f"{name}.{index}") for index, item in enumerate(value)]
        if isinstance(value, np.ndarray):
            np.save(data := io.BytesIO(), value, allow_pickle=False)
            # Named by its content, so that no save changes what another TOML file, or the old one, names.
            name = f"{name}.{hashlib.sha256(data.getbuffer()).hexdigest()[:16]}.npy"
            arrays[name] = data
            return name
        return value

    text = tomli_w.dumps(storable(settings, target.stem[:40]))
    with atomic_write(path) as file:
        file.write(text.encode())
        for name, data in arrays.items():
            with atomic_write(target.with_name(name)) as array_file:
                array_file.write(data.getbuffer())


def _parse(data: bytes) -> dict[str, Any]:
    if len(data) > MAX_TOML_BYTES:
        raise ValueError(f"it has over {MAX_TOML_BYTES:,} bytes, expected a TOML file of at most that")
    try:
        text = data.decode("utf-8-sig")
        return tomllib.loads(text)
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text (at byte {error.start}): save it as UTF-8") from None
    except RecursionError:
        raise ValueError("its lists or tables are nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
        raise ValueError(
            f"it is not TOML: {error}, in {shown(line.strip())}. "
            'Values look like 2.5, true, [10, 23], "fifo", "1000/60" and "none"'
        ) from None


def _read_array(toml: Path, name: str, file_name: str) -> np.ndarray:
    """From beside the TOML file's path or, where that is a link and has none, beside its target."""
    folder = toml.parent if os.path.exists(toml.parent / file_name) else toml.resolve().parent
    try:  # mapped, so that a false header allocates nothing
        mapped = np.lib.format.open_memmap(folder / file_name, mode="r")
    except Exception as error:  # NumPy's header parser raises almost anything on foreign bytes
        raise ValueError(f"{name} is {shown(file_name)}, expected a .npy file of numbers ({error})") from None
    if mapped.dtype.kind not in "iuf" or mapped.size > MAX_ARRAY_VALUES:
        raise ValueError(
            f"{name}: {file_name} has {mapped.size:,} values of {mapped.dtype}, "
            f"expected at most {MAX_ARRAY_VALUES:,} numbers"
        )
    return np.array(mapped)
