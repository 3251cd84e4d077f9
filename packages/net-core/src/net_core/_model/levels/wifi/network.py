"""Robots and access points on one medium, event by event. `serve` is the place to start reading."""

from functools import reduce
from operator import and_, or_

from net_core._lanes import Scope, Value, clip, maximum, minimum, to_float, to_int, where
from net_core._lanes.draws import Key
from net_core._model.channel.budget import Budget
from net_core._model.clock import microseconds
from net_core._model.counters import accumulate, kahan
from net_core._model.direction import Direction
from net_core._model.levels.ranking import shuffled
from net_core._model.levels.wifi.association import Association, access_points
from net_core._model.levels.wifi.edca import CF_END_US, Edca, Outcome, backlog_bits
from net_core._model.levels.wifi.link import Link
from net_core._model.levels.wifi.medium import Medium, of_cell
from net_core._model.levels.wifi.phy import Phy
from net_core._model.levels.wifi.receiver import FIRST_STATION, Chorus, Emission, Receiver, Reception
from net_core._model.ports import PREFIXES
from net_core._model.step import Step
from net_core._model.traffic.queue import NEVER_US
from net_core._standards.wifi import CCA_US, PIFS_US, STANDARDS, legacy_us

_LAST = 2**22  # past twice the longest step, in microseconds


class Node:
    """A robot in each lane, or an access point in each environment.

    Attributes:
        emission: The word of what it begins to send in this event.
    """

    def __init__(self, step: Step, phy: Phy, priorities: list[int], key: Key, buffer: str) -> None:
        k = step.k
        self.edca, self.receiver = (
            Edca(k, step.config.wifi, priorities, key, buffer),
            Receiver(k, phy.preamble_us, buffer),
        )
        self.emission = k.var(0, Scope.ENV if buffer == "env" else Scope.ROBOT)

    def hear(self, now_us: Value, chorus: Chorus) -> None:
        self.edca.defer(now_us, self.receiver.hear(now_us, chorus))
        self.emission.set(0)

    def end_txop(self, now_us: Value, at_us: Value, only: Value) -> None:
        """With nothing more to send, it gives the medium back."""
        self.emission.set(Emission.of(at_us + CF_END_US - now_us).word, only & (self.emission == 0))

    def close(self, length_us: Value) -> None:
        self.edca.close(length_us)
        self.receiver.close(length_us)


class Beacons:
    """An access point's, from a random first instant on. One goes as soon as the medium is idle for PIFS."""

    def __init__(self, step: Step, key: Key, node: Node) -> None:
        k, wifi, self._node = step.k, step.config.wifi, node
        self._interval_us = k.number(microseconds(wifi.beacon_interval_ms or 0))
        self._duration_us = k.number(legacy_us(STANDARDS[wifi.standard].beacon_bytes, 6))
        first_us = to_int(key.fold("beacons").uniform(0) * to_float(self._interval_us))
        self._due_us = k.field("beacon_us", where(self._interval_us > 0, first_us, NEVER_US), "env")

    @property
    def access_us(self) -> Value:
        return maximum(self._due_us, self._node.edca.idle_us + PIFS_US)

    def begin(self, now_us: Value) -> Value:
        """Send one where it is due, and return where that is."""
        at_us = self.access_us
        goes = (at_us < now_us + CCA_US) & (at_us <= self._node.edca.access_us)
        self._node.emission.set(Emission.of(at_us + self._duration_us - now_us).word, goes)
        missed = maximum(at_us - self._due_us, 0) // maximum(self._interval_us, 1)
        self._due_us.add((missed + 1) * self._interval_us, goes)
        return goes

    def close(self, length_us: Value) -> None:
        self._due_us.set(maximum(self._due_us - length_us, -NEVER_US // 2), self._due_us != NEVER_US)


def serve(step: Step, budget: Budget) -> None:
    """Each turn of the loop is one instant at which frames begin, or at which anything else happens."""
    k, network = step.k, Network(step, budget)
    now_us, starting = k.var(0, Scope.ENV), k.var(False, Scope.ENV)
    most_events = k.number(2000 * int(step.config.control_step_ms + 1))  # two in each microsecond
    for _ in k.loop_while(lambda _: now_us < step.clock.length_us, most_events):
        for _ in k.when(starting):
            network.begin_frames(now_us.now)
        for _ in k.when(~starting):
            network.end_frames(now_us.now)
            network.attend(now_us.now)
        network.spread(now_us.now)
        next_us, starts = network.next_event()
        now_us.set(maximum(now_us, next_us))
        starting.set(starts)
    network.close()


class Network:
    def __init__(self, step: Step, budget: Budget) -> None:
        k = self._k = step.k
        self._step, self._medium = step, Medium(step, budget)
        self._association, phy = Association(step, budget), Phy(k, step.config.wifi)
        self._links = [
            Link(Direction(step, budget, name), phy, self._association) for name in step.directions
        ]
        self._uplink, self._downlink = self._links[0], self._links[1] if step.config.downlink else None
        key, priorities = (
            step.episode_key.fold("contention"),
            self._downlink.priorities if self._downlink else [],
        )
        with k.namespace("uplink."):
            self._station = Node(step, phy, self._uplink.priorities, key.fold(k.visible_index), "robot")
        self._aps, self._beacons = [], []
        for cell in range(access_points(step.config)):
            with k.namespace(f"ap{cell}."):
                own = key.fold("access point").fold(cell)
                self._aps.append(Node(step, phy, priorities, own, "env"))
                self._beacons.append(Beacons(step, own, self._aps[-1]))
        self._airtimes_us = [[k.var(0, Scope.ENV) for _ in self._aps] for _ in self._links]
        self._wake_us = k.var(0)

    def _in_cell(self, cell: int, x: Value) -> Value:
        """`x` in the lanes of this access point's robots, and else 0."""
        return x if len(self._aps) == 1 else where(self._association.cell == cell, x, 0)

    def _own_ap(self, values: list[Value]) -> Value:
        return of_cell(self._association.cell.now, values)

    def next_event(self) -> tuple[Value, Value]:
        """Its time, and whether frames begin in it. At one instant, all else comes before that."""

        def order(time_us: Value, starts: bool) -> Value:
            return (_LAST - starts) - clip(time_us, 0, _LAST // 2 - 1) * 2

        others_us = reduce(minimum, [link.end_us.now for link in self._links], self._due_us())
        first = self._k.max(maximum(order(others_us, False), order(self._station.edca.access_us, True)))
        aps_us = [*(ap.edca.access_us for ap in self._aps), *(beacons.access_us for beacons in self._beacons)]
        first = maximum(first, order(reduce(minimum, aps_us), True))
        if self._step.edge is not None:
            first = maximum(first, order(self._step.edge.next_us, False))
        return (_LAST - first) >> 1, first & 1 != 0

    def _due_us(self) -> Value:
        return reduce(
            minimum, [link.due_us for link in self._links], minimum(self._wake_us, self._association.due_us)
        )

    def begin_frames(self, now_us: Value) -> None:
        k, station = self._k, self._station
        at_us = station.edca.access_us
        for _ in k.each(at_us < now_us + CCA_US):
            edca, starts = station.edca, k.lift(True, bool)
            held = edca.begin(at_us, starts)
            txop_us = maximum(edca.txop_end_us - at_us, 0)
            station.emission.set(self._uplink.begin(now_us, at_us, edca.priority.now, held, txop_us).word)
            station.end_txop(now_us, at_us, starts)
        sends_beacon = [beacons.begin(now_us) for beacons in self._beacons]
        if self._downlink is not None:
            self._begin_downlink(self._downlink, now_us, sends_beacon)

    def _begin_downlink(self, link: Link, now_us: Value, sends_beacon: list[Value]) -> None:
        """An access point whose turn it is picks one robot, whose lane then makes the frame."""
        k, aps = self._k, self._aps
        times_us = [ap.edca.access_us for ap in aps]
        starts = [
            (at_us < now_us + CCA_US) & ~busy for at_us, busy in zip(times_us, sends_beacon, strict=True)
        ]
        for _ in k.when(reduce(or_, starts)):
            held = [ap.edca.begin(*access) for ap, *access in zip(aps, times_us, starts, strict=True)]
            priority, at_us = self._own_ap([ap.edca.priority.now for ap in aps]), self._own_ap(times_us)
            shuffle = self._own_ap([ap.edca.shuffle for ap in aps])
            urgency = where(self._own_ap(starts), link.urgency(now_us, priority), 0)
            bid = where(urgency > 0, urgency * 1024 + shuffled(k.visible_index, shuffle), 0)
            best = self._own_ap([k.max(self._in_cell(cell, bid)) for cell in range(len(aps))])
            emission = k.var(0)
            for _ in k.each((bid == best) & (bid > 0)):
                txop_us = maximum(self._own_ap([ap.edca.txop_end_us.now for ap in aps]) - at_us, 0)
                emission.set(link.begin(now_us, at_us, priority, self._own_ap(held), txop_us).word)
            for cell, ap in enumerate(aps):
                ap.emission.set(k.max(self._in_cell(cell, emission.now)), starts[cell])
                ap.end_txop(now_us, times_us[cell], starts[cell])

    def end_frames(self, now_us: Value) -> None:
        k, station, aps = self._k, self._station, self._aps
        for link, airtimes_us in zip(self._links, self._airtimes_us, strict=True):
            ends, word, before_us = link.end_us <= now_us, k.var(0), link.airtime_us.now
            for _ in k.unless_idle(ends):
                for _ in k.each(ends):
                    if link is self._uplink:
                        heard = [ap.receiver.reception(k.robot + FIRST_STATION, now_us) for ap in aps]
                        reception = Reception(*(self._own_ap([*part]) for part in zip(*heard, strict=True)))
                        outcome, answer = link.finish(now_us, reception)
                        station.edca.conclude(now_us, outcome)
                        word.set(answer.word)
                    else:
                        reception = station.receiver.reception(self._association.cell + 1, now_us)
                        outcome, answer = link.finish(now_us, reception)
                        station.emission.set(answer.word)
                        word.set(outcome.word)
                    self._wake_us.set(now_us, len(aps) > 1 and self._association.is_leaving)
                for cell, ap in enumerate(aps):
                    told = k.max(self._in_cell(cell, word.now))
                    if link is self._uplink:
                        ap.emission.set(told)
                    else:
                        ap.edca.conclude(now_us, Outcome(told))
                    if self._step.config.site is not None:
                        airtimes_us[cell].add(k.sum(self._in_cell(cell, link.airtime_us - before_us)))

    def attend(self, now_us: Value) -> None:
        """New messages, expiry and roaming, and then who has something to send."""
        k, edge, association = self._k, self._step.edge, self._association
        for _ in k.each(self._due_us() <= now_us):
            is_idle = reduce(and_, [link.is_idle for link in self._links])
            for _ in association.follow(now_us, is_idle):
                for link in self._links:
                    link.restart()
            for link in self._links:
                link.attend(now_us)
            self._wake_us.set(NEVER_US)
        if edge is not None:
            for _ in k.when(edge.next_us <= now_us):
                edge.advance(now_us)
        self._station.edca.wait(now_us, backlog_bits(self._uplink.waits))
        if self._downlink is None:
            return
        for cell, ap in enumerate(self._aps):
            waits = {n: k.max(self._in_cell(cell, to_int(x))) > 0 for n, x in self._downlink.waits.items()}
            ap.edca.wait(now_us, backlog_bits(waits))

    def spread(self, now_us: Value) -> None:
        """Everyone hears the frames and the answers that begin now."""
        station, aps = self._station, self._aps
        for _ in self._k.unless_idle(reduce(or_, [node.emission.now for node in (station, *aps)]) != 0):
            emissions = [Emission(node.emission.now) for node in (station, *aps)]
            chorus, ap_choruses = self._medium.spread(self._association.cell.now, emissions[0], emissions[1:])
            for node, heard in zip((station, *aps), (chorus, *ap_choruses), strict=True):
                node.hear(now_us, heard)

    def close(self) -> None:
        k, length_us = self._k, self._step.clock.length_us
        for node in (self._station, *self._aps):
            node.close(length_us)
        for beacons in self._beacons:
            beacons.close(length_us)
        accumulate(k, "available_s", to_float(length_us) * 1e-6, "env")
        for link, airtimes_us in zip(self._links, self._airtimes_us, strict=True):
            link.close()
            k.publish("available airtime", link.direction.name, "available_s")
            if self._step.config.site is not None:
                with link.direction.namespace():
                    self._count_cells(PREFIXES[link.direction.name], [x.now for x in airtimes_us])

    def _count_cells(self, prefix: str, airtimes_us: list[Value]) -> None:
        """A robot's counts move with it, so each access point keeps its own."""
        k = self._k
        sums = [
            k.array(name, len(airtimes_us), float, "env")
            for name in ("cell_airtime_s", "excess.cell_airtime_s")
        ]
        k.publish("cell counter", prefix + "airtime_s", "cell_airtime_s")
        for cell, airtime_us in enumerate(airtimes_us):
            total, excess = (where(k.fresh, 0.0, array[cell]) for array in sums)
            for array, value in zip(sums, kahan(total, excess, to_float(airtime_us) * 1e-6), strict=True):
                array.set(cell, value)
