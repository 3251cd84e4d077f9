"""Divides a late message's time among its causes."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np

from net_core._tools.assess.transcript import Transcript
from net_core._tools.assess.trial import Trial

_SHIFT = 44  # a message's key is its robot above its capture


class Wait(NamedTuple):
    """A late message's time by cause. Its `main` cause is the longest, or whatever dropped it."""

    spent_us: Counter[str]
    main: str


class Leg(NamedTuple):
    """A stream that a flow's messages pass, and the kinds of the notes about it, or -1."""

    prefix: str
    admits: np.ndarray
    block: int
    request: int
    off_air: tuple[int, int]


class Reader:
    """Follows the messages of one flow through a transcript."""

    def __init__(self, trial: Trial, index: int, transcript: Transcript) -> None:
        self._flow, self._transcript, config = trial.design.flows[index], transcript, trial.design.config
        self._steps = trial.judged_steps[index]
        self._request_us = round(config.mac.request_delay_ms * 1000)

        def leg(prefix: str) -> Leg:
            way = f"{config.stream(prefix[:-1]).direction}." if prefix else "uplink."
            kinds = defaultdict(lambda: -1, transcript.kinds)
            admits = transcript.notes[transcript.notes["kind"] == kinds[way + prefix, "admit"]]
            off_air = kinds[way, "handover"], kinds[way, "off the air"]
            return Leg(prefix, admits, kinds[way + prefix, "block"], kinds[way, "request"], off_air)

        self._legs = [leg(prefix) for prefix in self._flow.route[::2]]

    def late(self) -> np.ndarray:
        """The notes that offered them."""
        offered, listed = self._legs[0].admits, self._transcript.listed[self._flow.prefix]
        on_time = listed[(listed[:, 3] >= 0) & (listed[:, 3] <= self._flow.deadline_us)]
        keys = offered["robot"] << _SHIFT | offered["captured_us"]
        judged = (offered["step"] >= self._steps.start) & (offered["step"] < self._steps.stop)
        return offered[judged & ~np.isin(keys, on_time[:, 0] << _SHIFT | on_time[:, 1])]

    def wait(self, offer: np.void) -> Wait:
        """Up to its arrival, or to the end of the last step in which it was seen."""
        robot, captured_us = int(offer["robot"]), int(offer["captured_us"])
        spent_us: Counter[str] = Counter()
        for leg in self._legs:
            admits = leg.admits[leg.admits["robot"] == robot]
            admits = admits[np.logical_or.accumulate(admits["captured_us"] == captured_us)]
            if len(admits) and leg is not self._legs[0]:
                spent_us["server"] = int(admits[0]["now_us"]) - captured_us - spent_us.total()
            had_time = spent_us.total() <= self._flow.deadline_us
            if not len(admits) or not admits[0]["accepted"]:
                culprit = self._refused_for(leg, admits[0]) if len(admits) else "server"
                return Wait(spent_us, culprit if had_time else _longest(spent_us))
            end_us, arrived = self._end_us(leg, admits)
            leg_us = self._divide(leg, admits[0], captured_us + spent_us.total(), end_us, arrived)
            spent_us.update(leg_us)
            if not arrived:
                return Wait(spent_us, _longest(leg_us if had_time else spent_us))
        return Wait(spent_us, _longest(spent_us))

    def _refused_for(self, leg: Leg, admit: np.void) -> str:
        """A queue also fills because its robot is off the air."""
        notes = self._notes_on(leg, admit["robot"], admit["now_us"] + 1)
        if len(notes) and notes[-1]["kind"] in leg.off_air and notes[-1]["until_us"] > admit["now_us"]:
            return _absence(notes[-1])
        return "queue"

    def _notes_on(self, leg: Leg, robot: int, before_us: int) -> np.ndarray:
        notes = self._transcript.notes
        notes = notes[(notes["robot"] == robot) & (notes["now_us"] < before_us)]
        return notes[np.isin(notes["kind"], [leg.block, leg.request, *leg.off_air])]

    def _end_us(self, leg: Leg, admits: np.ndarray) -> tuple[int, bool]:
        """Of the first of a robot's `admits`, and whether it arrived then."""
        admit, listed = admits[0], self._transcript.listed[leg.prefix]
        seen = listed[(listed[:, 0] == admit["robot"]) & (listed[:, 1] == admit["captured_us"])]
        if len(seen) and seen[-1, 3] >= 0:
            return int(admit["captured_us"] + seen[-1, 3]), True
        if len(admits) > 1 and admit["end"] != admit["start"] == admits[1]["start"]:  # it was replaced
            return int(admits[1]["now_us"]), False
        return int(seen[-1, 2] if len(seen) else admit["now_us"]), False

    def _divide(self, leg: Leg, admit: np.void, now_us: int, end_us: int, arrived: bool) -> Counter[str]:
        """Each wait belongs to the block that ends it. Delivery is in order, so earlier bytes count too."""
        if leg.block < 0:
            return Counter(link=end_us - now_us)
        notes = self._notes_on(leg, admit["robot"], end_us)
        starts, size = _wrapped(notes["start"] - admit["start"]), _wrapped(admit["end"] - admit["start"])
        holds_up = (notes["kind"] == leg.block) & (notes["payload_bytes"] > 0) & (starts < size)
        first = max(int((notes["now_us"] < now_us).sum()) - 1, 0)  # the last before it may have begun a wait
        stop = int(np.flatnonzero(holds_up).max(initial=-1)) + 1 if arrived else len(notes)
        spent_us, sent, reported, absence = Counter(queue=0), -(2**31), False, "handover"
        resumes_us = granted_us = 0  # when it is back on the air, and when its request has earned a grant

        def spend(until_us: int, again: bool = False) -> None:
            nonlocal now_us
            ends_us = {absence: resumes_us, "request": granted_us, "queue": until_us}
            if again or sent >= size:
                ends_us = {absence: resumes_us, "retransmissions": until_us}
            for cause, to_us in ends_us.items():
                spent_us[cause] += (passed_us := max(min(to_us, until_us) - now_us, 0))
                now_us += passed_us

        for note, start, ours in zip(notes[first:stop], starts[first:], holds_up[first:], strict=False):
            at_us = int(note["now_us"])
            if note["kind"] in leg.off_air:
                spend(at_us)
                resumes_us, absence = int(note["until_us"]), _absence(note)
                continue
            resumes_us = min(resumes_us, at_us)
            if note["kind"] == leg.block:
                reported |= at_us >= admit["now_us"]
            elif not reported:  # once a block has told of its bytes, only other streams ask
                granted_us = at_us + self._request_us
            if ours:
                spend(at_us, note["tries"] > 1 or start < sent)
                sent, granted_us = max(sent, start + note["payload_bytes"]), 0
        if arrived:
            spent_us["latency"] = end_us - now_us
        else:
            spend(end_us)
        return spent_us


def _absence(note: np.void) -> str:
    return "range" if note["out_of_range"] else "handover"


def _longest(spent_us: Counter[str]) -> str:
    return spent_us.most_common(1)[0][0]


def _wrapped(difference: Any) -> Any:
    """Of two offsets, which are int32."""
    return (difference + 2**31) % 2**32 - 2**31
