"""Follows one message of a recording from its offer to its end."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from net_core._api.playback import Playback
from net_core._config.config import NRConfig
from net_core._config.streams import DEFAULT_PRIORITY
from net_core._model.clock import STEP_MASK, microseconds
from net_core._model.ports import PREFIXES
from net_core._tools.explain.listener import Heard, Hearing, Listener, Note, was_loaded
from net_wire import Step

_OF_A_STREAM = "block", "discard"
_TOLD = *_OF_A_STREAM, "request", "handover", "outage"


class Sender(NamedTuple):
    """Whose messages to look at: those from a robot or, in the downlink, to it. None is `send`'s stream."""

    env: int
    robot: int
    direction: str
    stream: str | None = None

    @property
    def prefix(self) -> str:
        """Of its outputs."""
        return PREFIXES[self.direction] if self.stream is None else f"{self.stream}/"

    @property
    def namespace(self) -> str:
        """Of its fields and notes."""
        return f"{self.direction}.{'' if self.stream is None else self.prefix}"


class Event(NamedTuple):
    """A note of the model, at its time since the offer. Offsets count from the message's first byte.

    It takes effect in the slot that begins at `values["slot_start_us"]`. An "other block" has only bytes of
    the robot's other streams, and one that is `values["shared"]` has both. Where those have unsent bytes,
    `values["rival"]` is below 0 if one has a higher priority, and 0 if the same.
    """

    at_us: int
    name: str
    values: dict[str, Any]


@dataclass
class Journey:
    """What happened to one message in its queue and on the air. Times count from its offer.

    Attributes:
        fate: "delivered", "refused", "expired", "lost", "replaced", or "cut off" by a reset, a load or the
            recording's end.
        delay_s: Since its capture, as the engine reports it, if it was delivered.
        end_us: When it arrived or was replaced, or else the end of the step in which it was last seen.
        ahead: The earlier messages in the queue at the offer.
        size_bytes: With any packet headers.
        ahead_bytes: The bytes before its own that had never been sent.
        events: Up to the one that took it through the radio.
        captured_us, offered_us: From the start of its capture step. Only for a reply do they differ.
        timeout_us: When it expires, on a named stream.
        depth: Of its queue.
    """

    fate: str = "cut off"
    delay_s: float = math.nan
    end_us: int = 0
    ahead: int = 0
    size_bytes: int = 0
    ahead_bytes: int = 0
    events: list[Event] = field(default_factory=list)
    captured_us: int = 0
    offered_us: int = 0
    timeout_us: int | None = None
    depth: int = 0


class Slowest:
    """Watches a run for when a robot's slowest delivered message was captured: `step`, and `offset_us`."""

    def __init__(self, playback: Playback, sender: Sender) -> None:
        self._playback, self._sender = playback, sender
        self._first, self._delay_s, self.offset_us = 0, -1.0, 0.0
        self.step: int | None = None

    def see(self, index: int, step: Step, outputs: dict[str, np.ndarray]) -> None:
        env, robot, prefix = self._sender.env, self._sender.robot, self._sender.prefix
        self._first = index if was_loaded(step, env) else self._first
        now = int(self._playback._field("step")[env]) - 1
        for place, delay_s in enumerate(outputs[f"{prefix}msg_delay_s"][env, robot].tolist()):
            start = index - ((now - int(outputs[f"{prefix}msg_cap"][env, robot, place])) & STEP_MASK)
            if delay_s > self._delay_s and start >= self._first:
                self.step, self._delay_s = start, delay_s
                if self._sender.stream is not None:
                    self.offset_us = 1e6 * float(outputs[f"{prefix}msg_offset_s"][env, robot, place])


def follow(playback: Playback, sender: Sender, capture: int, offset_us: float = 0) -> Journey | None:
    """Of the messages offered in this step of the recording, if any, the one captured nearest `offset_us`."""
    return follow_capture(
        Hearing(playback, sender.env, sender.robot, capture), playback.engine.config, sender, offset_us
    )


def follow_capture(hearing: Hearing, config: NRConfig, sender: Sender, offset_us: float) -> Journey | None:
    notes = next(iter(hearing)).listener.said(sender.namespace, "admit")
    offers = [note for note in notes if note.values["age_steps"] == 0]
    if not offers:
        return None
    offer = min(offers, key=lambda note: abs(note.values["now_us"] - offset_us))
    return follow_offer(hearing, config, sender, 0, offer)


def follow_offer(hearing: Hearing, config: NRConfig, sender: Sender, age: int, offer: Note) -> Journey:
    """From its note "admit", in the step that many after its capture."""
    steps = islice(hearing, age, None)
    heard, place, values = next(steps), offer.values["place"], offer.values
    journey = Journey(ahead=place, offered_us=heard.begin_us + values["now_us"], depth=config.queue_depth)
    journey.captured_us = heard.begin_us + values["captured_us"]
    if sender.stream is not None:
        stream = config.stream(sender.stream)
        journey.depth = stream.queue_depth or 0
        journey.timeout_us = microseconds(stream.timeout_ms or 0) + journey.captured_us - journey.offered_us
    if not values["accepted"]:
        journey.fate = "refused"
        return journey
    start = values["start"]
    journey.size_bytes = _wrapped(values["end"] - start)
    journey.ahead_bytes = _wrapped(start - offer.fields[f"{sender.namespace}sent_offset"])
    journey.events += _off_the_air(heard.listener, sender, values["now_us"])

    offers, rivals = heard.listener.said(sender.namespace, "admit"), _rivals(config, sender)
    later = offers[next(n for n, note in enumerate(offers) if note is offer) + 1 :]
    while True:
        begin_us, journey.end_us = heard.begin_us - journey.offered_us, heard.end_us - journey.offered_us
        events = _events(heard.listener, sender, rivals, begin_us, place, start)
        for note in later:
            if note.values.get("replaces") and note.values["place"] == place:
                journey.fate, journey.end_us = "replaced", begin_us + note.values["now_us"]
                journey.events += [event for event in events if event.at_us < journey.end_us]
                return journey
        journey.events += events

        settled = [note.values for note in heard.listener.said(sender.namespace, "settle")]
        if not settled[place]["stays"]:
            return _ended(journey, heard, sender, place, settled[place])
        place = sum(message["stays"] for message in settled[:place])
        if (following := next(steps, None)) is None:
            return journey
        heard, later = following, following.listener.said(sender.namespace, "admit")


def _ended(journey: Journey, heard: Heard, sender: Sender, place: int, settled: dict[str, Any]) -> Journey:
    journey.fate = "delivered" if settled["arrives"] else "lost" if settled["lost"] else "expired"
    if settled["arrives"]:
        journey.delay_s = heard.listener.outputs[f"{sender.prefix}msg_delay_s"][0, sender.robot, place].item()
        journey.end_us = max(heard.begin_us + settled["end"] - journey.offered_us, 0)
    return journey


def _rivals(config: NRConfig, sender: Sender) -> dict[str, int]:
    """The direction's other streams by namespace, each with its priority less the sender's."""
    priorities: dict[str | None, int] = {None: DEFAULT_PRIORITY}
    priorities |= {x.name: x.priority for x in config.streams if x.direction == sender.direction}
    own = priorities.pop(sender.stream)
    return {sender._replace(stream=name).namespace: priority - own for name, priority in priorities.items()}


def _off_the_air(listener: Listener, sender: Sender, offer_us: int) -> Iterator[Event]:
    """What began before the offer, in this step or an earlier one, and still lasts."""
    link = f"{sender.direction}."
    ends_us = {
        "interrupted": listener.before("interruption_us"),
        "outage": listener.before(f"{link}outage_end_us"),
    }
    for note in listener.said(link, "off the air"):
        if note.values["now_us"] < offer_us:
            ends_us["outage" if note.values["outage"] else "interrupted"] = note.values["until_us"]
    return (Event(0, name, {}) for name, end_us in ends_us.items() if end_us > offer_us)


def _events(
    listener: Listener, sender: Sender, rivals: dict[str, int], begin_us: int, place: int, start: int
) -> list[Event]:
    """Those of one step that bear on the message at this place, whose first byte has the offset `start`."""
    link, own = f"{sender.direction}.", sender.namespace
    notes = [note for note in listener.notes if note.namespace.startswith(link) and note.name in _TOLD]
    carried: dict[int, set[str]] = defaultdict(set)  # by a block's time, the streams with bytes in it
    for namespace, name, values, _ in notes:
        if name == "block" and values["payload_bytes"]:
            carried[values["now_us"]].add(namespace)
    events = []
    for namespace, name, values, fields in notes:
        now_us = values["now_us"]
        if place < fields[f"{own}queue_head"] or (begin_us < 0 and begin_us + now_us < 0):
            continue
        if name in _OF_A_STREAM and namespace != own:
            if name != "block" or not values["payload_bytes"] or own in carried[now_us]:
                continue
            name, values = "other block", {x: values[x] for x in ("now_us", "duration_us") if x in values}
        waiting = [n for x, n in rivals.items() if fields[f"{x}tail_offset"] != fields[f"{x}sent_offset"]]
        slot_start_us = fields.get(f"{link}slot_start_us", values.get("slot_start_us", now_us))
        more = {"slot_start_us": begin_us + slot_start_us, "shared": len(carried[now_us]) > 1}
        more["rival"] = min(waiting, default=1)
        offsets = {key: _wrapped(values[key] - start) for key in ("start", "end") if key in values}
        events.append(Event(max(begin_us + now_us, 0), name, values | offsets | more))
    return events


def _wrapped(difference: int) -> int:
    """Of two int32."""
    return (difference + 2**31) % 2**32 - 2**31
