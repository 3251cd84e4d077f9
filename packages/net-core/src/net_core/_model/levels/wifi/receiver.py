"""What a robot or an access point makes of the frames on the air. Powers are linear, over the noise."""

from typing import NamedTuple, Self

from net_core._lanes import Machine, Num, Scope, Value, clip, maximum, minimum, to_int, where
from net_core._model.traffic.ages import earlier_by

PREAMBLE_SINR_DB = 4.0  # that a receiver needs to lock on to a frame, as in ns-3
PREAMBLE_SINR = 10 ** (PREAMBLE_SINR_DB / 10)
FIRST_STATION = 8  # sources 1 to 7 are the access points
MOST_SLICES = 31
# Powers within this factor count as one. At a whole number, rounding would decide for equal frames.
_ALIKE = 2.5


class Emission(NamedTuple):
    """A frame that begins now, in one word, or 0: its duration, the NAV after that, and its slices.

    Interference hits a frame slice by slice. Each packet is a slice, unless there are over `MOST_SLICES`.
    """

    word: Value

    @classmethod
    def of(cls, duration_us: Value, nav_us: Num = 0, slices: Num = 1) -> Self:
        return cls((duration_us * 2**13 + nav_us) * 32 + slices)

    def only(self, condition: Value) -> "Emission":
        return Emission(where(condition, self.word, 0))

    @property
    def duration_us(self) -> Value:
        return self.word >> 18

    @property
    def nav_us(self) -> Value:
        return (self.word >> 5) & (2**13 - 1)

    @property
    def slices(self) -> Value:
        return self.word & MOST_SLICES


class Lock(NamedTuple):
    """The frame that a receiver follows, in one word, or 0: its source, its slices, and if it collided."""

    word: Value

    @classmethod
    def of(cls, source: Value, slices: Value, collided: Value) -> Self:
        return cls(source * 64 + slices * 2 + to_int(collided))

    @property
    def source(self) -> Value:
        return self.word >> 6

    @property
    def slices(self) -> Value:
        return (self.word >> 1) & MOST_SLICES

    @property
    def collided(self) -> Value:
        return self.word & 1 != 0


class Reception(NamedTuple):
    """How a frame that ends now has fared at its receiver.

    Attributes:
        locked: Whether that has followed it from its preamble on.
        collided: Whether another began with it.
        jam, jammed: The strongest interference within it, and a bit for each slice that met about as much.
    """

    locked: Value
    collided: Value
    jam: Value
    jammed: Value


class Chorus:
    """The frames that begin at one instant, as one receiver hears them.

    Attributes:
        top, top_source, top_emission: The strongest.
        rest: The sum of the others, and `second_us` the duration of the strongest of those.
        busy_us: The duration of the longest that it senses or sends.
    """

    def __init__(self, k: Machine, own: Emission, sensitivity: Value, scope: Scope) -> None:
        self.own, self.sensitivity = own, sensitivity
        self.top, self.rest, self._second = (k.var(0.0, scope) for _ in range(3))
        self.top_source, self.top_emission, self.second_us = (k.var(0, scope) for _ in range(3))
        self.busy_us = k.var(own.duration_us, scope)

    def add(self, source: Value, emission: Emission, power: Value) -> None:
        leads, weaker = power > self.top, minimum(power, self.top)
        weaker_us = Emission(where(leads, self.top_emission, emission.word)).duration_us
        self.second_us.set(weaker_us, weaker > self._second)
        self._second.set(maximum(self._second, weaker))
        self.rest.add(weaker)
        self.top_source.set(source, leads)
        self.top_emission.set(emission.word, leads)
        self.top.set(power, leads)
        self.busy_us.set(maximum(self.busy_us, emission.duration_us), power >= self.sensitivity)


class Din:
    """The interference at a receiver, in two parts: the frame that ends last, and the rest.

    The powers of the rest add, and last until the strongest of them have ended.
    """

    def __init__(self, k: Machine, buffer: str) -> None:
        self._last, self._rest = (k.field(x, 0.0, buffer) for x in ("din", "other_din"))
        self._last_us, self._rest_us = (k.field(x, 0, buffer) for x in ("din_until_us", "other_din_until_us"))

    def expire(self, now_us: Value, only: Value) -> None:
        self._last.set(0.0, only & (self._last_us <= now_us))
        self._rest.set(0.0, only & (self._rest_us <= now_us))

    def add(self, power: Value, until_us: Value) -> None:
        ends_last = (power > 0.0) & (until_us > self._last_us)
        other, other_us = where(ends_last, self._last, power), where(ends_last, self._last_us, until_us)
        outlasts = (other * _ALIKE > self._rest) & (other_us > self._rest_us)
        self._rest_us.set(other_us, outlasts | (other > self._rest * _ALIKE))
        self._rest.add(other)
        self._last.set(power, ends_last)
        self._last_us.set(until_us, ends_last)

    @property
    def power(self) -> Value:
        return self._last + self._rest

    @property
    def until_us(self) -> Value:
        """When most of that power has ended."""
        return where(self._last * _ALIKE > self._rest, self._last_us, self._rest_us)

    def close(self, length_us: Value) -> None:
        for time_us in (self._last_us, self._rest_us):
            time_us.set(earlier_by(time_us, length_us))


class Receiver:
    """It locks on to the strongest of the frames that begin together, and stays with it unless it sends.

    All else is interference, the *din*.
    """

    def __init__(self, k: Machine, preamble_us: Value, buffer: str) -> None:
        self._k, self._preamble_us = k, preamble_us
        self._lock, self._from_us, self._until_us = (
            k.field(x, 0, buffer) for x in ("lock", "lock_from_us", "lock_until_us")
        )
        self._din = Din(k, buffer)
        self._jam, self._jammed = k.field("jam", 0.0, buffer), k.field("jammed", 0, buffer)

    def hear(self, now_us: Value, chorus: Chorus) -> Value:
        """Returns for how long the medium is busy. Who locks on to a frame leaves time for its answer."""
        top, sends = Emission(chorus.top_emission.now), chorus.own.word != 0
        self._din.expire(now_us, chorus.top + chorus.rest > 0.0)  # silence must change nothing
        din = self._din.power
        clear = chorus.top >= maximum((chorus.rest + din + 1.0) * PREAMBLE_SINR, chorus.sensitivity)
        locks = clear & ~sends & (self._until_us <= now_us)
        lock = Lock.of(chorus.top_source.now, top.slices, chorus.rest > din + 1.0)
        self._lock.set(where(locks, lock.word, 0), locks | sends)
        self._until_us.set(now_us + where(locks, top.duration_us, chorus.own.duration_us), locks | sends)
        self._from_us.set(now_us + where(top.slices > 1, self._preamble_us, 0), locks)
        self._jam.set(0.0, locks)
        self._jammed.set(0, locks)

        more = chorus.rest + where(locks, 0.0, chorus.top)
        self._din.add(where(locks, 0.0, chorus.top), now_us + top.duration_us)
        self._din.add(chorus.rest.now, now_us + chorus.second_us)
        follows = (self._lock != 0) & (self._until_us > now_us)
        for _ in self._k.when(follows & (locks | (more > 0.0)) & ((din + more) * _ALIKE > self._jam)):
            self._mark(now_us)
        return maximum(chorus.busy_us, where(locks, top.duration_us + top.nav_us, 0))

    def _mark(self, now_us: Value) -> None:
        """The slices that the din overlaps. One much stronger than all before displaces their marks."""
        slices, length_us = Lock(self._lock.now).slices, maximum(self._until_us - self._from_us, 1)
        first, end = (
            (clip(time_us - self._from_us, 0, length_us) * slices + rounding) // length_us
            for time_us, rounding in ((now_us, 0), (self._din.until_us, length_us - 1))
        )
        self._jammed.set(
            where(self._din.power > self._jam * _ALIKE, 0, self._jammed) | ((1 << end) - (1 << first))
        )
        self._jam.set(maximum(self._jam, self._din.power))

    def reception(self, source: Value, now_us: Value) -> Reception:
        lock = Lock(self._lock.now)
        locked = (lock.source == source) & (self._until_us == now_us)
        return Reception(locked, lock.collided, self._jam.now, self._jammed.now)

    def close(self, length_us: Value) -> None:
        for time_us in (self._from_us, self._until_us):
            time_us.set(earlier_by(time_us, length_us))
        self._din.close(length_us)
