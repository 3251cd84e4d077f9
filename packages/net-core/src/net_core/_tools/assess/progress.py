"""A progress bar on stderr. A log gets a line now and then in its place."""

import shutil
import sys
import time
from typing import Self

_CELLS, _LOG_EVERY_S = 20, 15


class Progress:
    def __init__(self, wanted: bool, start_s: float) -> None:
        self._wanted, self._start_s, self._next_s = wanted, start_s, 0.0
        self._live = wanted and sys.stderr.isatty()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._redraw("")

    def show(self, share: float, text: str) -> None:
        elapsed_s, filled = time.perf_counter() - self._start_s, round(min(share, 1) * _CELLS)
        line = f"[{'#' * filled:<{_CELLS}}] {elapsed_s:3.0f} s, {text}"
        self._redraw(line)
        if self._wanted and not self._live and elapsed_s >= self._next_s:
            self._next_s = elapsed_s + _LOG_EVERY_S
            print(line, file=sys.stderr, flush=True)

    def _redraw(self, line: str) -> None:
        if self._live:
            width = shutil.get_terminal_size().columns - 1
            print(f"\r{line[:width]:<{width}}\r", end="", file=sys.stderr, flush=True)
