"""Errors in a user's code, as one message that says where they arose."""

import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_NOT_THE_USERS = (
    *(sysconfig.get_path(x) for x in ("stdlib", "purelib")),
    str(Path(__file__).parents[1]),
    "<",
)


@contextmanager
def blamed(doing: str, advice: str = "") -> Iterator[None]:
    """Turn any error in the block into a ValueError that quotes the user's line."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS)]
        what = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        place = f"\n  {own[-1].filename}, line {own[-1].lineno}: {own[-1].line}" if own else ""
        raise ValueError(f"{doing} raised {what}{place}" + f"\n  {advice}" * bool(advice)) from error
