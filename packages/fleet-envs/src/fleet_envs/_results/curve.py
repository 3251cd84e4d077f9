"""The figures of each round of a training, in `curve.json` and as a TensorBoard log."""

import time
from pathlib import Path
from typing import Any

from fleet_envs._learn.files import naming, read_json, write_json

CURVE = "curve.json"
_ROW_KEYS = {"env_steps", "wall_s"}


def read_curve(folder: Path) -> list[dict[str, Any]]:
    path = folder / CURVE
    match read_json(path) if path.is_file() else {"curve": []}:
        case {"curve": list(rows)} if all(isinstance(row, dict) and row.keys() >= _ROW_KEYS for row in rows):
            return rows
    raise ValueError(f"{path} does not hold a curve; expected rows with env_steps and wall_s")


class Curve:
    """A resumed run starts a new log with the earlier rounds, since a killed one may not have logged them."""

    def __init__(self, folder: Path, first_steps: int) -> None:
        self._folder, self._first_steps, self.rows = folder, first_steps, read_curve(folder)
        self._log: Any = None

    @property
    def env_steps(self) -> int:
        """The furthest that the run has been."""
        return self.rows[-1]["env_steps"] if self.rows else 0

    def add(self, row: dict[str, Any], scripted_return: float | None) -> None:
        """A round that is trained again, after its checkpoint was lost, replaces its row."""
        rows, steps = {old["env_steps"]: old for old in self.rows}, row["env_steps"]
        if steps > self._first_steps or steps not in rows:  # the start's own row has its losses
            rows[steps] = row
        self.rows = [rows[key] for key in sorted(rows)]
        write_json(self._folder / CURVE, {"scripted_return": scripted_return, "curve": self.rows})
        with naming(self._folder / "tensorboard"):
            self._write([rows[steps]] if self._log else [x for x in self.rows if x["env_steps"] <= steps])

    def _write(self, rows: list[dict[str, Any]]) -> None:
        # Not `SummaryWriter`: a full disk ends its thread, and the next scalars then wait for ever.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event, SessionLog
        from tensorboardX.summary import scalar

        if self._log is None:
            (self._folder / "tensorboard").mkdir(exist_ok=True)
            self._log = EventsWriter(str(self._folder / "tensorboard" / "events"))
            restart = SessionLog(status=SessionLog.START)  # hides the earlier logs
            self._log.write_event(Event(wall_time=time.time(), step=0, session_log=restart))
        for row in rows:
            for name, value in row.items():
                if name != "env_steps" and not name.endswith("_sem"):
                    tag = name if "/" in name else f"{'time' if name == 'wall_s' else 'evaluation'}/{name}"
                    event = Event(wall_time=time.time(), step=row["env_steps"], summary=scalar(tag, value))
                    self._log.write_event(event)
        self._log.flush()

    def close(self) -> None:
        if self._log is not None:
            with naming(self._folder / "tensorboard"):
                self._log.close()
