"""Follows a request to the edge server, through its queue, and back as a reply."""

from collections.abc import Iterator
from dataclasses import dataclass

from net_core._api.playback import Playback
from net_core._config.config import NRConfig
from net_core._tools.explain.account import story, timed
from net_core._tools.explain.journey import Journey, Sender, follow_capture, follow_offer
from net_core._tools.explain.listener import Hearing

PARTS = "the request's way up", "waiting at the server", "the server's work", "the reply's way down"


@dataclass
class Stay:
    """A request at the server. Times count from its capture.

    Attributes:
        fate: "answered", "refused", "replaced", "outdated" by one that waits, or "cut off".
        waited_us: Until when it waited, or was last seen waiting.
    """

    arrival_us: int
    fate: str = "cut off"
    waited_us: int = 0
    done_us: int = 0
    batch_size: int = 0


@dataclass
class RoundTrip:
    """As far as it came."""

    request: Journey
    stay: Stay | None = None
    reply: Journey | None = None

    def spent_us(self) -> dict[str, int] | None:
        """By part, if the reply was delivered."""
        if self.stay is None or self.reply is None or self.reply.fate != "delivered":
            return None
        stay = self.stay
        times_us = self.request.end_us, stay.waited_us - stay.arrival_us, stay.done_us - stay.waited_us
        return dict(zip(PARTS, (*times_us, self.reply.end_us), strict=True))


def follow_round_trip(
    playback: Playback, sender: Sender, capture: int, offset_us: float = 0
) -> RoundTrip | None:
    """As `follow`, for the `sender` of the replies."""
    config, hearing = playback.engine.config, Hearing(playback, sender.env, sender.robot, capture)
    assert config.edge is not None
    asker = sender._replace(direction="uplink", stream=config.edge.request)
    if (request := follow_capture(hearing, config, asker, offset_us)) is None:
        return None
    trip = RoundTrip(request, _stay(hearing, request) if request.fate == "delivered" else None)
    if trip.stay is None or trip.stay.fate != "answered":
        return trip
    for age, heard in enumerate(hearing):
        for offer in heard.listener.said(sender.namespace, "admit"):
            if heard.begin_us + offer.values["captured_us"] == request.captured_us:
                trip.reply = follow_offer(hearing, config, sender, age, offer)
                return trip
        if heard.end_us > request.captured_us + trip.stay.done_us:
            return trip  # the reply stream was silent
    trip.stay.fate = "cut off"
    return trip


def _stay(hearing: Hearing, request: Journey) -> Stay:
    stay, waits = Stay(request.end_us), False
    for heard in hearing:
        begin_us = heard.begin_us - request.captured_us
        for _, name, values, _ in heard.listener.said("edge.", "arrive", "start"):
            stay.waited_us, is_ours = begin_us + values["now_us"], begin_us + values["captured_us"] == 0
            if is_ours and name == "start":
                stay.done_us, stay.batch_size = begin_us + values["done_us"], values["batch_size"]
                stay.fate = "answered"
            elif is_ours and not values["stored"]:
                stay.fate = "outdated" if values["replaces"] else "refused"
            elif waits and name == "arrive" and values["stored"] and values["replaces"]:
                stay.fate = "replaced"
            if stay.fate != "cut off":
                return stay
            waits |= is_ours
        stay.waited_us = heard.end_us - request.captured_us
    return stay


def round_trip_story(trip: RoundTrip, level: str, config: NRConfig) -> Iterator[str]:
    """The lines to print."""
    assert config.edge is not None
    yield from ("", f"The request, on {config.edge.request}:", *story(trip.request, level, config, True))
    if (stay := trip.stay) is None:
        return
    yield from ("", "At the server:", timed(stay.arrival_us, "arrives"))
    if stay.batch_size:
        yield timed(stay.waited_us, f"a worker takes it, in a batch of {stay.batch_size}")
    yield {
        "answered": timed(stay.done_us, "is answered"),
        "refused": "It was refused: the server held its `queue_depth` of this robot's requests.",
        "outdated": "It was dropped, since a newer request of this robot was waiting.",
        "replaced": timed(stay.waited_us, "a newer request takes its place"),
        "cut off": "It was still there when its episode or the recording ended.",
    }[stay.fate]
    if trip.reply is not None:
        yield from ("", f"The reply, on {config.edge.reply}, with times from that answer:")
        yield from story(trip.reply, level, config, False)
    elif stay.fate == "answered":
        yield f"No reply was sent: {config.edge.reply} was silent in that step."
    if trip.reply is not None and (spent_us := trip.spent_us()):
        yield from ("", *(timed(us, part) for part, us in spent_us.items()))
        yield from (timed(sum(spent_us.values()), "in all"), "")
        yield f"The round trip took {trip.reply.delay_s * 1000:.3f} ms."
