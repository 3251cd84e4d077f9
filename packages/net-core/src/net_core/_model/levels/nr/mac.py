"""One direction of the cell: in each slot, who asks, who is scheduled, at what rate, and what decodes."""

from typing import NamedTuple

from net_core._lanes import Value, clip, maximum, minimum, to_float, to_int, where
from net_core._lanes.maths import exp2, from_db, log2, to_db
from net_core._model.clock import Slot, microseconds
from net_core._model.direction import Direction
from net_core._model.levels.nr.channel import FadingChannel, FlatChannel
from net_core._model.levels.nr.grants import Grants
from net_core._model.levels.nr.harq import Block, Harq
from net_core._model.levels.nr.plan import REFERENCE_PRB, plan_for
from net_core._model.levels.nr.power import power_of
from net_core._model.levels.nr.timers import reached
from net_core._model.levels.nr.usage import Usage
from net_core._model.levels.ranking import best
from net_core._model.traffic.queue import Arrivals

OFFSET_DOWN_DB, MAX_OFFSET_DB = 0.5, 15.0
RETRY_METRIC = 1e20  # above that of any new block


class Grant(NamedTuple):
    """Whether a robot holds each group, and how many it holds."""

    held: list[Value]
    groups: Value


class Mac:
    """A lone cell. `LenaMac` and `SiteMac` replace some of its stages."""

    grants_class = Grants

    def __init__(self, direction: Direction) -> None:
        k, config = direction.k, direction.config
        self.direction, self.k, self.queue, self.mac, self.phy = (
            direction,
            k,
            direction.queue,
            config.mac,
            config.phy,
        )
        self.plan = plan = plan_for(config, direction.uplink)
        self.power = power_of(direction, plan)
        self.channel = (FadingChannel if config.carrier.fading else FlatChannel)(direction, plan)
        self.grants = self.grants_class(direction, plan) if direction.uplink else None
        self.harq, self.usage = Harq(direction, plan), Usage(direction, plan, self.power.follows_grant)
        self.latency_us = microseconds(
            config.stack.latency_ms if direction.uplink else config.stack.dl_latency_ms
        )
        self.history = k.field("scheduler_history", 1.0)  # mean bytes a slot; for round robin, slots waited
        self.offset_db = k.field("offset_db", 0.0)
        self.snr, self.decoder_key = from_db(direction.snr_db), direction.key.fold("decoder")
        self.origin_us = k.field("origin_us", buffer="env")

    def step(self) -> Arrivals:
        direction, stack, origin_us = self.direction, self.direction.config.stack, self.origin_us
        self.queue.receive(self.harq.received(), self.k.lift(self.latency_us, int))  # freed by an expiry
        packets = (direction.offer.size_bytes + (stack.packet_bytes - 1)) // stack.packet_bytes
        self.admit(direction.offer.size_bytes + packets * stack.packet_header_bytes)
        for slot in direction.clock.slots(self.plan.cycle):
            self.slot(slot, origin_us + slot.start_us)
        origin_us.add(direction.clock.length_us)
        self.usage.close()
        received = self.harq.received()
        arrivals = self.queue.settle(direction.cur_tag, received, direction.log)
        self.expire(self.queue.floor != received, origin_us.now)
        return arrivals

    def admit(self, size_bytes: Value) -> None:
        self.queue.admit(self.direction.offer._replace(size_bytes=size_bytes))

    def expire(self, expired: Value, now_us: Value) -> None:
        for _ in self.k.when(expired):
            self.queue.drop_expired_bytes()
            self.harq.forget(self.queue.floor.now)
            if self.grants:
                self.grants.forget(self.backlog_bytes(now_us))

    def backlog_bytes(self, now_us: Value) -> Value:
        return self.queue.unsent_bytes + self.harq.resend_bytes(now_us)

    def slot(self, slot: Slot, now_us: Value) -> None:
        k, harq, healthy = self.k, self.harq, self.on_air(now_us)
        self.channel.advance(slot, now_us)
        self.usage.slot(slot)
        demand_bytes = self.backlog_bytes(now_us)
        if self.grants:
            demand_bytes = self.grants.demand_bytes(now_us, demand_bytes)
        is_retry = healthy & (harq.waiting > 0) & reached(now_us, harq.due_us)
        wants = healthy & (demand_bytes > 0) & harq.has_free_process()
        first_shape = k.table("first_shapes", self.plan.first_shapes, int)[slot.place]
        granted_bytes, decoded = k.var(0), k.var(False)
        for _ in k.when(is_retry | wants):
            retry_groups = harq.due_shape % (2 * self.plan.groups + 2) >> 1
            urgency = to_float(now_us - harq.due_us + 1) * RETRY_METRIC
            grant = self.schedule(slot, first_shape, demand_bytes, where(is_retry, retry_groups, 0), urgency)
            for _ in k.when(grant.groups > 0):
                shape = first_shape + grant.groups * 2 + to_int(grant.held[-1])
                block = self.next_block(grant, shape, is_retry, now_us)
                granted_bytes.set(self.block_table("block_bytes", int, block.shape, block.mcs), ~is_retry)
                decoded.set(self.transmit(slot, now_us, grant, shape, block))
        harq.end_slot(decoded.now)
        self.remember(granted_bytes.now, wants)

    def block_table(self, name: str, dtype: type, shape: Value, mcs: Value) -> Value:
        return self.k.shared_table(name, getattr(self.plan, name), dtype)[shape * len(self.plan.mcs) + mcs]

    def schedule(
        self, slot: Slot, first_shape: Value, demand_bytes: Value, retry_groups: Value, urgency: Value
    ) -> Grant:
        """Award the groups one by one. Retransmissions go first, oldest first, each whole or not at all."""
        k, plan, is_retry = self.k, self.plan, retry_groups > 0
        gains = self.channel.known_gains()

        def rate(sinr: Value) -> Value:
            return clip(log2(sinr + 1.0, coarse=True), plan.efficiencies[0], plan.efficiencies[-1])

        bytes_per_bit = k.table("group_bytes_per_bit", plan.group_bytes_per_bit, float)[slot.place]
        demand = to_float(demand_bytes + self.mac.block_header_bytes) / bytes_per_bit
        snr = self.snr * from_db(self.margin_db()) * (REFERENCE_PRB / plan.groups_prb[0] / plan.gap)
        if self.power.follows_grant:
            mean_snr = snr * sum(gains[1:], gains[0]) * (1 / plan.groups)
            affordable = mean_snr * (plan.gap / 10 ** (self.phy.min_sinr_db / 10))
            most = to_int(clip(self.power.spread(affordable), float(plan.min_groups), float(plan.groups)))
            expected = clip(demand / rate(mean_snr / self.power.spread(to_float(most))), 1.0, to_float(most))
            snr = snr / self.power.spread(expected)
        else:
            most, snr = k.lift(plan.groups, int), snr * (plan.groups_prb[0] / plan.n_prb)

        left, demand = where(is_retry, retry_groups, most), where(is_retry, 1e30, demand)
        weight, floor = where(is_retry, 0.0, 1.0 / self.history), where(is_retry, urgency, 0.0)
        held, groups, strength = [], k.lift(0, int), self.strength()
        for group, gain in enumerate(gains):
            bits = rate(snr * gain)
            match self.mac.scheduler:
                case "proportional_fair":
                    metric = bits * weight + floor
                case "round_robin":
                    metric = self.history + floor
                case "max_ci":
                    metric = strength * gain + floor
            fits = retry_groups - groups <= plan.groups - group
            won = self.best(metric, (groups < left) & (demand > 0.0) & fits)
            demand, groups = where(won, demand - bits, demand), groups + to_int(won)
            held.append(won)
        return Grant(held, groups)

    def remember(self, granted_bytes: Value, wanted: Value) -> None:
        if self.mac.scheduler == "proportional_fair":
            weight = 1 / self.mac.average_slots
            self.history.set(maximum(self.history * (1 - weight) + to_float(granted_bytes) * weight, 1e-3))
        elif self.mac.scheduler == "round_robin":
            self.history.set(where(granted_bytes > 0, 1.0, minimum(self.history + 1.0, 8192.0)))

    def best_mcs(self, shape: Value, sinr_db: Value) -> Value:
        """The highest MCS that meets the error target, or else the lowest, by bisection."""
        count, thresholds = (
            len(self.plan.mcs),
            self.k.shared_table("threshold_db", self.plan.threshold_db, float),
        )
        mcs = self.k.lift(0, int)
        for bit in reversed(range((count - 1).bit_length())):
            trial = minimum(mcs + (1 << bit), count - 1)
            mcs = where(thresholds[shape * count + trial] <= sinr_db, trial, mcs)
        return mcs

    def adapt(self, grant: Grant, shape: Value) -> Value:
        known_db = self.direction.snr_db + self.power.share_db(shape) + self.channel.known_gain_db(*grant)
        return self.best_mcs(shape, known_db + self.margin_db())

    def room_bytes(self, payload_bytes: Value, now_us: Value) -> Value:
        """How much of a new block's payload the robot can fill."""
        return payload_bytes

    def next_block(self, grant: Grant, shape: Value, is_retry: Value, now_us: Value) -> Block:
        """The block that is due again, or a new one at the rate that the reports suggest."""
        k, mcs = self.k, self.adapt(grant, shape)
        size_bytes = self.block_table("block_bytes", int, shape, mcs)
        payload_bytes = where(is_retry, 0, maximum(size_bytes - self.mac.block_header_bytes, 0))
        if self.grants:
            self.grants.granted(payload_bytes)
        content = self.harq.fill(self.room_bytes(payload_bytes, now_us), now_us)
        parts = [k.var(part) for part in (*content, shape, mcs, 0, 0.0)]
        for _ in k.when(is_retry):
            for part, stored in zip(parts, self.harq.pop(), strict=True):
                part.set(stored)
        return Block(*(part.now for part in parts))

    def combine(self, block: Block, sinr: Value, shape: Value) -> tuple[Value, Value]:
        """Chase combining: the SINR so far, and the MCS whose curve applies. A smaller grant adds less."""
        airtime_s = self.k.shared_table("airtime_s", self.plan.airtime_s, float)
        return block.sinr + sinr * (airtime_s[shape] / airtime_s[block.shape]), block.mcs

    def transmit(self, slot: Slot, now_us: Value, grant: Grant, shape: Value, block: Block) -> Value:
        """Send `block` in a grant of this `shape`, and return whether it decoded."""
        k, harq, is_retry = self.k, self.harq, block.tries > 0
        prbs = k.table("prbs", self.plan.prbs, float)[shape]
        snr, interference = self.snr * self.power.share(shape), self.interference(grant, shape)
        sinr = self.channel.effective_sinr(snr, grant.held, prbs, block.mcs, interference)
        sinr, curve = self.combine(block, sinr, shape)
        midpoint_db, slope = (
            self.block_table(x, float, block.shape, curve) for x in ("midpoint_db", "slope_per_db")
        )
        odds_against = exp2((midpoint_db - to_db(sinr)) * slope)
        decoded = self.decoder_key.uniform(slot.index) * (odds_against + 1.0) < 1.0

        block = block._replace(tries=block.tries + 1, sinr=sinr)
        k.note("block", now_us=now_us, prbs=prbs, decoded=decoded, **block._asdict())
        for _ in k.when(~decoded):
            exhausted = block.tries >= self.mac.max_transmissions
            for _ in k.when(~exhausted):
                harq.push(block, now_us + microseconds(self.mac.harq_round_trip_ms))
            for _ in k.when(exhausted & (block.payload_bytes > 0)):
                self.give_up(block, now_us)
        self.queue.receive(harq.received(), slot.start_us + (self.plan.slot_us + self.latency_us))
        if self.grants:
            self.grants.report(slot, self.backlog_bytes(now_us), decoded)
        self.usage.block(shape, is_retry, decoded, self.power.used(shape))
        self.learn(block, shape, decoded)
        return decoded

    def give_up(self, block: Block, now_us: Value) -> None:
        self.harq.give_up(block, now_us)

    def learn(self, block: Block, shape: Value, decoded: Value) -> None:
        """The outer loop. It rests where the MCS could not follow it."""
        if self.phy.outer_loop:
            up_db = OFFSET_DOWN_DB * self.phy.target_bler / (1 - self.phy.target_bler)
            offset_db = clip(
                self.offset_db + where(decoded, up_db, -OFFSET_DOWN_DB), -MAX_OFFSET_DB, MAX_OFFSET_DB
            )
            at_limit = block.mcs == where(decoded, len(self.plan.mcs) - 1, 0)
            stuck = at_limit & where(decoded, self.offset_db > 0.0, self.offset_db < 0.0)
            self.offset_db.set(offset_db, (block.tries == 1) & ~stuck)

    # Where a site differs from a lone cell.

    def on_air(self, now_us: Value) -> Value:
        return self.direction.healthy

    def best(self, metric: Value, eligible: Value) -> Value:
        return best(self.k, metric, eligible)

    def margin_db(self) -> Value:
        """What the scheduler adds to the reported SNR."""
        return self.offset_db

    def strength(self) -> Value:
        """The mean SINR that max C/I ranks by."""
        return self.snr

    def interference(self, grant: Grant, shape: Value) -> list[Value] | None:
        """In each group, over the noise."""
        return None
