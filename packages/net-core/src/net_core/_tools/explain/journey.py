"""Follows one message of a recording from its capture to its end."""

import math
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from net_core._api.playback import Playback
from net_core._config.config import step_us, timeout_steps
from net_core._model.clock import STEP_MASK
from net_core._model.ports import PREFIXES
from net_core._model.traffic.message import STAMP_MASK
from net_core._tools.explain.listener import Listener
from net_wire import Step


class Sender(NamedTuple):
    """Whose messages to look at: those from a robot or, in the downlink, to it."""

    env: int
    robot: int
    direction: str

    def was_loaded(self, step: Step) -> bool:
        """Whether a state from elsewhere replaced the queue before this step."""
        written = (envs for name, (envs, _) in step.state.items() if name.startswith(("step", "uplink.")))
        return any(self.env in envs for envs in written)


class Event(NamedTuple):
    """A note of the model, at its time since the capture. Offsets count from the message's first byte.

    It takes effect in the slot that begins at `values["slot_start_us"]`.
    """

    at_us: int
    name: str
    values: dict[str, Any]


@dataclass
class Journey:
    """What happened to one message. Times count from its capture.

    Attributes:
        fate: "delivered", "refused", "expired", "lost", "replaced", or "cut off" by a reset, a load or the
            recording's end.
        delay_s: As the engine reports it, if it was delivered.
        end_us: When the step ends in which it was last seen.
        ahead: The earlier messages in the queue at the capture.
        size_bytes: With packet headers; 0 at a level that queues no bytes.
        ahead_bytes: The bytes before its own that had never been sent.
        events: Up to the one that took it through the radio.
    """

    fate: str = "cut off"
    delay_s: float = math.nan
    end_us: int = 0
    ahead: int = 0
    size_bytes: int = 0
    ahead_bytes: int = 0
    events: list[Event] = field(default_factory=list)


class Slowest:
    """Watches a run for the step in which a robot's slowest delivered message was captured."""

    def __init__(self, playback: Playback, sender: Sender) -> None:
        self._playback, self._sender = playback, sender
        self._first, self._delay_s = 0, -1.0
        self.step: int | None = None

    def see(self, index: int, step: Step, outputs: dict[str, np.ndarray]) -> None:
        env, robot, direction = self._sender
        self._first = index if self._sender.was_loaded(step) else self._first
        now = int(self._playback._field("step")[env]) - 1
        captures, delays_s = (
            outputs[PREFIXES[direction] + x][env, robot] for x in ("msg_cap", "msg_delay_s")
        )
        for capture, delay_s in zip(captures.tolist(), delays_s.tolist(), strict=True):
            if delay_s > self._delay_s and (start := index - ((now - capture) & STEP_MASK)) >= self._first:
                self.step, self._delay_s = start, delay_s


def follow(playback: Playback, sender: Sender, capture: int) -> Journey | None:
    """The message captured in this step of the recording, if there is one.

    The playback's own backend runs up to there. Only the message's own steps also run on the reference.
    """
    engine, journey, prefix = playback.engine, Journey(), PREFIXES[sender.direction]
    steps, period_us, start = playback._prepared(), step_us(engine.config), 0
    for _, inputs in islice(steps, capture):
        engine.launch(playback.state, inputs, engine._empty_outputs())
    for age, (step, inputs) in enumerate(steps):
        heard = Listener(playback._schema, playback.state, inputs, engine._empty_outputs(), *sender)
        engine.launch(playback.state, inputs, engine._empty_outputs())
        if age and (sender.was_loaded(step) or heard.fresh.raw.item()):
            break
        number = heard.before("step_wraps") * (STEP_MASK + 1) + heard.before("step") - age  # of the capture
        begin_us, end_us = (int((number + n) * period_us) - int(number * period_us) for n in (age, age + 1))
        queue = heard.outputs[f"{prefix}msg_cap"][0, sender.robot].tolist()
        if number & STEP_MASK not in queue:
            if not age and not heard.counted("refused"):
                return None
            journey.fate, journey.ahead = (
                ("replaced", journey.ahead) if age else ("refused", heard.before("queued"))
            )
            break
        place, journey.end_us = queue.index(number & STEP_MASK), end_us
        if not age:
            journey.ahead = place
            for values in (values for name, values in heard.events if name == "admit"):
                start, journey.size_bytes = values["start"], _wrapped(values["end"] - values["start"])
                journey.ahead_bytes = _wrapped(start - heard.before("sent_offset"))
            if heard.before("interruption_us") > 0:
                journey.events.append(Event(0, "interrupted", {}))
            if heard.before("outage_end_us") > 0:
                journey.events.append(Event(0, "outage", {}))
        for name, values in heard.events:
            if "now_us" in values and place >= values["queue_head"]:
                own = {key: _wrapped(values[key] - start) for key in ("start", "end") if key in values}
                slot = {"slot_start_us": begin_us + values.get("slot_start_us", values["now_us"])}
                journey.events.append(Event(max(begin_us + values["now_us"], 0), name, values | own | slot))

        journey.delay_s = heard.outputs[f"{prefix}msg_delay_s"][0, sender.robot, place].item()
        if not any(
            (stamp - number) & STAMP_MASK == 0
            for stamp in heard.after("queue_stamp")[: heard.after("queued")]
        ):
            expired = age + 1 == timeout_steps(engine.config) and heard.counted("expired")
            journey.fate = "delivered" if journey.delay_s >= 0 else "expired" if expired else "lost"
            break
    return journey


def _wrapped(difference: int) -> int:
    """Of two int32."""
    return (difference + 2**31) % 2**32 - 2**31
