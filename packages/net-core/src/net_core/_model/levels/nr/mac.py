"""One direction of a cell, slot by slot and grant by grant. `slot` is the place to start reading."""

from functools import reduce

from net_core._lanes import Value, maximum, minimum, where
from net_core._lanes.draws import Key
from net_core._lanes.maths import to_db
from net_core._model.direction import Direction
from net_core._model.levels.nr.blocks import Blocks, Format, block_table
from net_core._model.levels.nr.connection import Connection
from net_core._model.levels.nr.decoding import Decoder
from net_core._model.levels.nr.demand import ConfiguredGrants
from net_core._model.levels.nr.frame import Frame, Slot, to_microseconds
from net_core._model.levels.nr.harq import Block, Harq
from net_core._model.levels.nr.interference import Interference
from net_core._model.levels.nr.rlc import Payload
from net_core._model.levels.nr.rounds import Rounds
from net_core._model.levels.nr.scheduler import Wants
from net_core._model.levels.nr.stages import Stages
from net_core._model.levels.nr.usage import Usage
from net_core._model.traffic.background import Sources
from net_core._model.traffic.queue import Arrivals


class Mac:
    """Every cell of a site runs at once, each with its own robots. A lone cell is a site of one."""

    def __init__(self, direction: Direction, stages: Stages) -> None:
        k, config, attachment = direction.k, direction.config, direction.budget.attachment
        self.k, self.direction, self.queue = k, direction, direction.queue
        self.queue.store_next_end()
        self.key = direction.episode_key.fold(direction.name)
        frame = self.frame = Frame(direction)
        blocks = self.blocks = Blocks(
            k, block_table(stages.block_bytes, config.carrier, config.phy, frame.pattern)
        )
        connection = self.connection = Connection(direction, frame, stages.even_power)
        self.interference = None
        if attachment is not None and connection.cells > 1:
            self.interference = Interference(direction, frame, connection, attachment)

        self.rlc, self.harq = stages.rlc(direction, frame), Harq(direction, frame)
        self.demand = stages.demand(direction, frame)
        self.adaptation = stages.adaptation(direction, frame, blocks, connection, self.interference)
        self.scheduler = stages.scheduler(direction, frame, self.adaptation)
        self.decoder = Decoder(direction, frame, blocks, connection, stages.combining(direction, frame))
        self.usage = Usage(direction, frame, connection)

        self.configured = self.background = None
        if direction.uplink and config.mac.configured_grant_period_ms is not None:
            self.configured = ConfiguredGrants(direction, frame)
        if config.site and any(users.direction == direction.name for users in config.site.background):
            load, key = direction.parameters["background_load"], self.key.fold("background")
            self.background = Sources(k, config, direction.name, key, load, self.queue)

        header_bytes = stages.block_header_bytes
        self.header_bytes = k.number(config.mac.block_header_bytes if header_bytes is None else header_bytes)
        self.latency_us = to_microseconds(
            direction.parameters["latency_ms" if direction.uplink else "dl_latency_ms"]
        )
        self.wake_us = k.var(0)  # when `attend` must next run for this robot

    def step(self) -> Arrivals:
        for slot in self.frame.slots():
            self.slot(slot)
        self.usage.close()
        if self.background is not None:
            self.background.close(self.direction.clock.length_us)
        arrivals = self.rlc.settle(self.whole())
        if self.interference is None or self.direction.budget.attachment is None:
            return arrivals
        rise = self.interference.mean_rise(self.direction.budget.attachment.cell)
        return arrivals._replace(interference_db=to_db(rise))

    def slot(self, slot: Slot) -> None:
        k, connection = self.k, self.connection

        # 1. All robots: timers, CQI reports, and what each could send.
        for _ in k.each(slot.start_us >= self.wake_us):
            self.attend(slot)
        self.usage.begin(slot)
        self.adaptation.begin(slot)
        self.scheduler.begin()
        wants = self.wants(slot)

        for _ in k.unless_idle(wants.any):
            # 2. One round for each grant, until the PRBs or the control channel run out.
            draw = self.key.bits(slot.number)
            rounds = Rounds(k, draw, connection.cell if self.interference else None, connection.cells)
            self.adaptation.read_reports(wants.any)
            prbs = self.scheduler.allocate(slot, rounds, wants)
            collisions = self.interference.collide(rounds, prbs) if self.interference else None

            # 3. The robots with a grant: the block, the channel, HARQ and RLC.
            is_retry = wants.retry_prbs > 0
            for _ in k.each(prbs > 0):
                block = self.next_block(slot, prbs, is_retry)
                own_draw = Key(draw, self.key.b).bits(k.visible_index)
                block, decoded = self.decoder.receive(
                    slot, block, prbs, collisions() if collisions else None, own_draw
                )
                self.conclude(slot, block, prbs, is_retry, decoded)

    def wants(self, slot: Slot) -> Wants:
        """A retransmission that is due goes first. A new block needs a HARQ process."""
        on_air = self.connection.on_air
        backlog_bytes = where(on_air, self.rlc.backlog_bytes, 0)
        retry_prbs, waited = self.harq.due(slot)
        may_begin = on_air & (retry_prbs == 0) & self.harq.has_process(slot)
        configured_bytes = None
        if self.configured is not None:
            occasion = self.configured.due(slot) & (may_begin | (on_air & (retry_prbs > 0)))
            configured_bytes = self.configured.size_bytes(occasion)
            backlog_bytes = where(occasion, 0, backlog_bytes)  # its block carries a BSR, so it need not ask
        demand_bytes = self.demand.demand_bytes(slot, backlog_bytes)
        return Wants(
            where(on_air, retry_prbs, 0), waited, where(may_begin, demand_bytes, 0), configured_bytes
        )

    def next_block(self, slot: Slot, prbs: Value, is_retry: Value) -> Block:
        """A new block at the rate that the CQI suggests, or the one that is due again."""
        k, format = self.k, self.adaptation.format(slot, prbs)
        size_bytes = where(is_retry, 0, self.blocks[format].size_bytes)
        room_bytes = maximum(size_bytes - self.header_bytes, 0)
        self.scheduler.served(size_bytes)
        self.demand.granted(room_bytes)
        parts = [k.var(part) for part in (*self.rlc.take(slot, room_bytes), format.word, 0, 0.0)]
        for _ in k.when(is_retry):
            payload, format, tries, sinr = self.harq.pop(slot)
            for part, stored in zip(parts, (*payload, format.word, tries, sinr), strict=True):
                part.set(stored)
        start, end, payload_bytes, word, tries, sinr = (part.now for part in parts)
        return Block(Payload(start, end, payload_bytes), Format(word), tries, sinr)

    def conclude(self, slot: Slot, block: Block, prbs: Value, is_retry: Value, decoded: Value) -> None:
        """What follows from a transmission, for HARQ, RLC, the receiver and the scheduler."""
        k, (start, end, payload_bytes) = self.k, block.payload
        content = {"start": start, "end": end, "payload_bytes": payload_bytes, "tries": block.tries}
        radio = {
            "prbs": prbs,
            "mcs": block.format.mcs,
            "two_layers": block.format.two_layers,
            "sinr": block.sinr,
        }
        k.note("block", now_us=slot.start_us, decoded=decoded, latency_us=self.latency_us, **content, **radio)

        goes_again = block.tries < k.number(self.direction.config.mac.max_transmissions)
        self.harq.push(slot, block, ~decoded & goes_again)
        self.harq.occupy(slot, decoded | ~goes_again)
        for _ in k.when(~decoded & ~goes_again & (payload_bytes > 0)):
            self.rlc.give_up(slot, block.payload)
        self.queue.receive(self.whole(), slot.start_us + self.frame.slot_us + self.latency_us)
        self.wake_us.set(minimum(self.wake_us, self.rlc.attend(slot)))

        self.demand.report(slot, self.rlc.backlog_bytes.now, decoded)
        self.adaptation.learn(block.format, prbs, is_retry, decoded)
        self.usage.block(slot, prbs, is_retry, decoded)

    def attend(self, slot: Slot) -> None:
        """Rare events: a step's first slot, handovers, outages, expiry, RLC's timer, background bursts."""
        for _ in self.connection.changes(slot):  # the MAC starts afresh, and RLC's buffer goes along
            for payload in self.harq.flush():
                self.rlc.give_up(slot, payload)
            self.demand.restart()
            self.adaptation.restart()
            self.usage.leave_cell()
        due_us = [self.connection.follow(slot)]
        if self.background is not None:
            self.background.arrive(slot.start_us)
            due_us.append(self.background.due_us)

        whole, discarded = self.k.var(self.whole()), self.k.var(False)
        for floor in self.rlc.discards(slot, whole):
            self.harq.discard(slot, floor)
            whole.set(self.whole())
            discarded.set(True)
        self.queue.receive(whole.now, slot.start_us + self.latency_us)  # what waited behind the lost bytes
        due_us += [self.rlc.attend(slot), self.rlc.discard_us(slot)]
        for _ in self.k.when(discarded):
            self.demand.limit(self.rlc.backlog_bytes.now)
        self.wake_us.set(reduce(minimum, [time_us for time_us in due_us if time_us is not None]))

    def whole(self) -> Value:
        """The offset up to which the receiver has all of the stream."""
        return self.rlc.whole(self.harq.decoded_up_to(self.queue.sent.now))
