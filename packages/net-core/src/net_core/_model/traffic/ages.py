"""How old messages are, when they expire, and what their arrival tells the receiver.

An unnamed stream captures at the start of a step, and counts in steps. A named one keeps each instant.
"""

from typing import NamedTuple, TypeAlias

from net_core._config.config import expiry_us, step_us, timeout_steps
from net_core._config.streams import StreamConfig
from net_core._lanes import Machine, Num, Value, clip, maximum, minimum, to_float, to_int, where
from net_core._model.clock import STEP_MASK, microseconds
from net_core._model.counters import count
from net_core._model.step import Step
from net_core._model.traffic.message import NEVER_US, Message


class Ending(NamedTuple):
    """How a level ends a step.

    Attributes:
        last_us: The last instant that belongs to it.
        expires_within: Whether an unnamed stream's messages expire at their timeout, and not at its end.
    """

    last_us: Value
    expires_within: bool


class Newest(NamedTuple):
    """Whether anything arrived in this step, and the age in steps of the newest arrival."""

    arrived: Value
    age_steps: Value


def _information_age(k: Machine, newest: Newest) -> tuple[Value, Value]:
    """The steps since the newest capture that had arrived before this step, and that has after it."""
    age = k.field("information_age_steps")
    before = age.now
    age.set(minimum(age, where(newest.arrived, newest.age_steps, STEP_MASK - 1)) + 1)
    return before, age.now


class StepAges:
    """A message's detail is its tag."""

    column, in_order, several_expire = "queue_tag", True, False

    def __init__(self, step: Step) -> None:
        self._k, self._config, self._step = step.k, step.config, step.clock.step
        self._cur_tag = step.k.input("cur_tag", -1)

    def _is_last(self, message: Message) -> Value:
        return message.stamp.age_steps(self._step) + 1 >= self._k.number(timeout_steps(self._config))

    def _waited_us(self, message: Message) -> Value:
        return to_float(message.stamp.age_steps(self._step)) * self._k.number(float(step_us(self._config)))

    def captured_us(self, message: Message) -> Value:
        return -to_int(self._waited_us(message) + 0.5)

    def expiry_us(self, message: Message) -> Value:
        return where(self._is_last(message), self._k.number(expiry_us(self._config)), NEVER_US)

    def fate(self, message: Message, ending: Ending) -> tuple[Value, Value]:
        """By when it must arrive to count in this step, and whether it may wait for the next."""
        is_last, limit_us = self._is_last(message), ending.last_us
        if ending.expires_within:
            limit_us = where(is_last, self._k.number(expiry_us(self._config)), limit_us)
        return limit_us, ~is_last

    def in_next_step(self, message: Message) -> Value | None:
        """Its detail, if that changes."""
        return None

    def begin(self) -> None:
        self._newest_age, self.tagged = self._k.var(0), self._k.var(False)

    def see(self, message: Message, arrives: Value) -> None:
        self._newest_age.set(message.stamp.age_steps(self._step), arrives)
        self.tagged.set(True, arrives & (message.detail == self._cur_tag) & (message.detail >= 0))

    def log(self, message: Message) -> dict[str, Value]:
        return {"msg_delay_s": (self._waited_us(message) + to_float(maximum(message.end, 0))) / 1e6}

    def close(self, arrived: Value) -> tuple[Newest, Value, Value]:
        """The step's newest arrival, and the age of information in steps and in seconds."""
        newest = Newest(arrived, self._newest_age.now)
        _, age = _information_age(self._k, newest)
        return newest, age, to_float(age) * self._k.number(self._config.control_step_ms / 1000)


class InstantAges:
    """A message's detail is the instant of its capture, from the start of the present step.

    Attributes:
        in_order: Whether messages join the queue in the order of their capture. Replies need not.
    """

    column, several_expire = "queue_captured_us", True

    def __init__(self, step: Step, settings: StreamConfig, in_order: bool) -> None:
        self._k, self._clock, self._settings, self.in_order = step.k, step.clock, settings, in_order
        self._timeout_us = step.k.number(microseconds(settings.timeout_ms or 0))
        self._step_us = step.k.number(float(step_us(step.config)))

    def captured_us(self, message: Message) -> Value:
        return message.detail

    def expiry_us(self, message: Message) -> Value:
        return message.detail + self._timeout_us

    def fate(self, message: Message, ending: Ending) -> tuple[Value, Value]:
        expiry_us = self.expiry_us(message)
        return minimum(ending.last_us, expiry_us), expiry_us > self._clock.length_us

    def in_next_step(self, message: Message) -> Value | None:
        return earlier_by(message.detail, self._clock.length_us)

    def begin(self) -> None:
        k = self._k
        self._newest_age, self._newest_us, self._on_time = k.var(0), k.var(-NEVER_US), k.var(0)

    def see(self, message: Message, arrives: Value) -> None:
        newer = arrives & (message.detail >= self._newest_us)
        self._newest_age.set(message.stamp.age_steps(self._clock.step), newer)
        self._newest_us.set(message.detail, newer)
        if self._settings.deadline_ms is not None:
            deadline_us = self._k.number(microseconds(self._settings.deadline_ms))
            self._on_time.add(1, arrives & (message.end - message.detail <= deadline_us))

    def _offset_s(self, captured_us: Value, age_steps: Value) -> Value:
        """From the start of its capture step."""
        return clip(to_float(captured_us) + to_float(age_steps) * self._step_us, 0.0, self._step_us) / 1e6

    def log(self, message: Message) -> dict[str, Value]:
        return {
            "msg_delay_s": to_float(message.end - message.detail) / 1e6,
            "msg_offset_s": self._offset_s(message.detail, message.stamp.age_steps(self._clock.step)),
        }

    def close(self, arrived: Value) -> tuple[Newest, Value, Value]:
        k, newest = self._k, Newest(arrived, self._newest_age.now)
        before, age = _information_age(k, newest)
        offset_s, newest_s = (
            k.field("information_offset_s", 0.0),
            self._offset_s(self._newest_us, newest.age_steps),
        )
        offset_s.set(newest_s, arrived & (newest.age_steps < before))
        offset_s.set(maximum(offset_s, newest_s), arrived & (newest.age_steps == before))
        if self._settings.deadline_ms is not None:
            count(k, f"{self._settings.name}/", on_time=self._on_time)
        return newest, age, to_float(age) * (self._step_us / 1e6) - offset_s


def earlier_by(time_us: Value, length_us: Num) -> Value:
    """A time as the next step counts it."""
    return maximum(time_us - length_us, 1 - NEVER_US)


Ages: TypeAlias = StepAges | InstantAges
