"""Divides a message's time among its causes, and tells its story."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from net_core._config.config import NRConfig
from net_core._model.registry import MacTiming, level_named
from net_core._tools.explain.journey import Event, Journey

BEHIND, OTHERS, REQUEST, GRANTS, AIR, REPEATS, HANDOVER, OUTAGE, LATENCY = CAUSES = (
    "behind earlier messages",
    "behind the robot's other streams",
    "request, up to the grant",
    "waiting for slots and grants",
    "first transmissions",
    "retransmissions",
    "handover or link failure",
    "outage",
    "processing and core network",
)
_IN_WIFI = {
    GRANTS: "waiting for the medium",
    HANDOVER: "roaming",
    OUTAGE: "out of range",
    LATENCY: "wired network",
}
_OFF_THE_AIR = HANDOVER, OUTAGE
_EARLIER, _OTHER = "sends a block of earlier messages:", "sends a block of its other streams:"


@dataclass
class Account:
    """`spent_us` by cause, up to `now_us`, and the `lines` of a timeline."""

    now_us: int = 0
    spent_us: dict[str, int] = field(default_factory=lambda: dict.fromkeys(CAUSES, 0))
    lines: list[tuple[int, str]] = field(default_factory=list)

    def spend(self, cause: str, until_us: int) -> None:
        self.spent_us[cause] += until_us - self.now_us
        self.now_us = until_us

    def tally(self, at_us: int, text: str, blocks: int) -> None:
        """One line for all blocks of a kind, at the time of the last."""
        self.lines = [line for line in self.lines if not line[1].startswith(text)]
        self.lines.append((at_us, f"{text} {blocks:,} so far"))


def account_for(journey: Journey, timing: MacTiming) -> Account:
    """Each wait belongs to the block that ends it. The engine's own figure for the delay plays no part."""
    blocks = [event for event in journey.events if _holds_up(event, journey)]
    end_us, latency_us, released = _end_us(journey, timing), 0, False
    if journey.fate == "delivered":
        # Earlier bytes that expire, or that a new link gives up, may be the last that it waits for.
        drops = [event for event in journey.events if event.name in ("discard", "handover")]
        whole_us, latency_us = _block_end_us(blocks[-1], timing), blocks[-1].values.get("latency_us", 0)
        end_us = max([whole_us, *(event.values["slot_start_us"] for event in drops)])
        released = end_us > whole_us

    account, sent, waiting, earlier_blocks = Account(), -journey.ahead_bytes, None, 0
    other_slots_us: set[int] = set()

    def unfinished() -> str:
        if released and account.now_us > blocks[-1].at_us:
            return BEHIND
        return waiting or (BEHIND if sent < 0 else GRANTS if sent < journey.size_bytes else REPEATS)

    events = sorted(journey.events, key=lambda event: event.at_us) if timing.contends else journey.events
    for event in (event for event in events if event.at_us < end_us + released):
        at_us, name, values = event
        if name == "request" and values.get("rival", 0) < 0 and account.now_us:
            continue  # a block has reported its bytes since, so it is a higher priority that asks
        if name == "request" and sent >= 0:
            account.lines.append((at_us, "asks for a grant"))
            waiting = waiting or REQUEST
        elif name == "discard":
            account.lines.append((at_us, "an earlier message expires, and its bytes are discarded"))
        elif name == "outage" and timing.contends and waiting == OUTAGE:
            continue  # each step says so again
        elif name in ("handover", "interrupted", "outage"):
            account.spend(unfinished(), max(at_us, account.now_us))
            waiting, text = (_off_the_wifi if timing.contends else _off_the_air)(event)
            account.lines.append((at_us, text))
        elif name == "other block" and sent < journey.size_bytes and at_us not in other_slots_us:
            other_slots_us.add(at_us)
            account.spend(
                waiting or (OTHERS if values["rival"] <= 0 else unfinished()), max(at_us, account.now_us)
            )
            account.spend(OTHERS, min(_block_end_us(event, timing), end_us))
            account.tally(at_us, _OTHER, len(other_slots_us))
            waiting = None
        elif _holds_up(event, journey):
            start = values["start"]
            end = values.get("end", start + values["payload_bytes"])
            again = start < sent or values.get("tries", 1) > 1 or values.get("failures", 0) > 0
            cause = BEHIND if end <= 0 else REPEATS if again else AIR
            account.spend((waiting or GRANTS) if cause == AIR or waiting in _OFF_THE_AIR else cause, at_us)
            account.spend(cause, min(_block_end_us(event, timing), end_us))
            if cause == BEHIND and sent < 0:  # those that go before its own first byte
                earlier_blocks += 1
                account.tally(at_us, _EARLIER, earlier_blocks)
            else:
                account.lines.append((at_us, _block_text(values, again, start, end, journey.size_bytes)))
            sent, waiting = max(sent, end), None
    if released:
        account.lines.append((end_us, "the receiver stops waiting for an earlier message"))
    account.spend(unfinished(), end_us)
    account.spend(LATENCY, end_us + latency_us)
    return account


def _block_end_us(block: Event, timing: MacTiming) -> int:
    if timing.contends:  # it may have begun before the offer
        return block.values["slot_start_us"] + block.values["duration_us"]
    return block.at_us + timing.slot_us


def _end_us(journey: Journey, timing: MacTiming | None) -> int:
    timeout_us = timing and timing.timeout_us if journey.timeout_us is None else max(journey.timeout_us, 0)
    return timeout_us if timeout_us is not None and journey.fate == "expired" else journey.end_us


def _off_the_air(event: Event) -> tuple[str, str]:
    """The cause, and the timeline's line."""
    values = event.values
    if event.name == "outage":
        return OUTAGE, "its link is out"
    if event.name == "interrupted":
        return HANDOVER, "is still off the air, after a handover or a link failure"
    if values["failed"] or values["source"] == values["target"]:
        return HANDOVER, "has lost its link to cell {source}, and tries cell {target}".format(**values)
    return HANDOVER, "hands over from cell {source} to cell {target}".format(**values)


def _off_the_wifi(event: Event) -> tuple[str, str]:
    if event.name == "outage":
        return OUTAGE, "is out of its access point's range"
    if event.name == "interrupted":
        return HANDOVER, "is still off the air, between two access points"
    return HANDOVER, "roams from access point {source} to {target}".format(**event.values)


def _holds_up(event: Event, journey: Journey) -> bool:
    """Whether it is a block that the message waits for. Delivery is in order, so earlier bytes count too."""
    block = event.values
    return event.name == "block" and block["payload_bytes"] > 0 and block["start"] < journey.size_bytes


def _block_text(block: dict[str, Any], again: bool, start: int, end: int, size_bytes: int) -> str:
    whose = "earlier messages" if end <= 0 else f"bytes {max(start, 0):,} to {min(end, size_bytes):,}"
    if end > 0 and block["payload_bytes"] < end - start:  # the RLC resends a gap in parts
        whose = f"some of {whose}"
    if "packets" in block:
        return _frame_text(block, f"{'resends' if again else 'sends'} {whose}")
    radio = ""
    if "mcs" in block:
        sinr_db = 10 * math.log10(max(block["sinr"], 1e-30))
        layers = ", 2 layers" * block["two_layers"]
        radio = f", {block['prbs']} PRBs, MCS {block['mcs']}{layers}, SINR {sinr_db:.1f} dB"
    kind, result = "resends" if again else "sends", "decoded" if block["decoded"] else "FAILED"
    size = "shared with other streams" if block.get("shared") else f"of {block['payload_bytes']:,} B"
    return f"{kind} {whose} in a block {size}{radio}: {result}"


def _frame_text(frame: dict[str, Any], deed: str) -> str:
    if frame["is_rts"]:
        return "gets no answer to its RTS"
    packets, failed = frame["packets"], frame["failed"]
    text = f"{deed} in {packets} packet{'s' * (packets > 1)}{' beside other streams' * frame['shared']}"
    text += f", MCS {frame['mcs']}, {frame['duration_us'] / 1000:.3f} ms"
    if not frame["locked"]:
        return f"{text}: FAILED, since the receiver hears or sends another frame"
    result = "acknowledged" if not failed else "FAILED" if failed == packets else f"{failed} FAILED"
    return f"{text}, SINR {frame['sinr_db']:.1f} dB: {result}"


def timed(us: int, text: str) -> str:
    return f"{us / 1000:10.3f} ms  {text}"


def story(journey: Journey, level: str, config: NRConfig, uplink: bool) -> Iterator[str]:
    """The lines to print."""
    if journey.fate == "refused":
        yield f"It was refused, with {journey.ahead} of the queue's {journey.depth} places taken."
        return
    explain = level_named(level).explain
    timing = None if isinstance(explain, str) else explain(config, uplink)
    headers = " with headers" if timing and timing.adds_headers else ""
    unsent = f", with {journey.ahead_bytes:,} B not yet sent" if journey.ahead_bytes else ""
    yield f"It has {journey.size_bytes:,} B{headers}. Earlier messages in the queue: {journey.ahead}{unsent}."
    if timing:
        account = account_for(journey, timing)
        yield from ("", *(timed(*line) for line in account.lines), "")
        names = _IN_WIFI if timing.contends else {}
        yield from (timed(us, names.get(cause, cause)) for cause, us in account.spent_us.items() if us)
        yield from (timed(account.now_us, "in all"), "")
    else:
        yield f"Level {level} has no MAC to explain: {explain}."
    before_ms = (journey.offered_us - journey.captured_us) / 1000  # a reply's delay includes its request's
    after = f"after {_end_us(journey, timing) / 1000:.3f} ms"
    yield {
        "delivered": f"It was delivered after {journey.delay_s * 1000 - before_ms:.3f} ms.",
        "expired": f"It expired {after}.",
        "lost": f"It was lost, and left the queue {after}.",
        "replaced": f"A newer message replaced it {after}.",
        "cut off": f"It was still under way {after}, when its episode or the recording ended.",
    }[journey.fate]
