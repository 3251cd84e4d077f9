"""One direction of a cell, slot by slot and grant by grant. `slot` is the place to start reading."""

from functools import reduce

from net_core._lanes import Value, maximum, minimum, where
from net_core._lanes.draws import Key
from net_core._lanes.maths import to_db
from net_core._model.clock import to_microseconds
from net_core._model.direction import Direction
from net_core._model.levels.nr.blocks import Blocks, Format, block_table
from net_core._model.levels.nr.channels import Channels
from net_core._model.levels.nr.connection import Connection
from net_core._model.levels.nr.decoding import Decoder
from net_core._model.levels.nr.demand import ConfiguredGrants
from net_core._model.levels.nr.frame import Frame, Slot
from net_core._model.levels.nr.harq import Block, Harq
from net_core._model.levels.nr.interference import Interference
from net_core._model.levels.nr.rlc import Payload
from net_core._model.levels.nr.rounds import Rounds
from net_core._model.levels.nr.scheduler import Wants
from net_core._model.levels.nr.stages import Stages
from net_core._model.levels.nr.usage import Usage
from net_core._model.traffic.background import Sources


class Mac:
    """Every cell of a site runs at once, each with its own robots. A lone cell is a site of one."""

    def __init__(self, direction: Direction, stages: Stages) -> None:
        k, config, attachment = direction.k, direction.config, direction.budget.attachment
        self.k, self.direction = k, direction
        self.key = direction.episode_key.fold(direction.name)
        frame = self.frame = Frame(direction)
        blocks = self.blocks = Blocks(
            k, block_table(stages.block_bytes, config.carrier, config.phy, frame.pattern)
        )
        connection = self.connection = Connection(direction, frame, stages.even_power)
        self.interference = None
        if attachment is not None and connection.cells > 1:
            self.interference = Interference(direction, frame, connection, attachment)

        self.harq = Harq(direction, frame)
        self.channels = Channels(direction, frame, stages, self.harq)
        self.adaptation = stages.adaptation(direction, frame, blocks, connection, self.interference)
        self.scheduler = stages.scheduler(direction, frame, self.adaptation)
        self.decoder = Decoder(direction, frame, blocks, connection, stages.combining(direction, frame))
        self.usage = Usage(direction, frame, connection)

        self.configured = self.background = None
        if direction.uplink and config.mac.configured_grant_period_ms is not None:
            self.configured = ConfiguredGrants(direction, frame)
        if config.site and any(users.direction == direction.name for users in config.site.background):
            load, key = direction.parameters["background_load"], self.key.fold("background")
            self.background = Sources(k, config, direction.name, key, load, direction.queue)

        header_bytes = stages.block_header_bytes
        self.header_bytes = k.number(config.mac.block_header_bytes if header_bytes is None else header_bytes)
        self.latency_us = to_microseconds(
            direction.parameters["latency_ms" if direction.uplink else "dl_latency_ms"]
        )
        self.wake_us = k.var(0)  # when `attend` must next run for this robot
        self.is_steady = attachment is None and config.phy.outage_rate_hz is None and not config.compatibility

    def step(self) -> None:
        direction = self.direction
        if self.is_steady:  # which spares most robots an `attend`
            self.connection.follow(self.frame.upcoming())
            self.wake_us.set(self.channels.prepare(self.frame.upcoming()))
        for slot in self.frame.slots():
            self.slot(slot)
        self.usage.close()
        if self.background is not None:
            self.background.close(direction.clock.length_us)
        self.channels.settle(direction.end(expires_within=True))
        if self.interference is not None and direction.budget.attachment is not None:
            direction.interference_db = to_db(self.interference.mean_rise(direction.budget.attachment.cell))

    def slot(self, slot: Slot) -> None:
        k, connection = self.k, self.connection

        # 1. All robots: new messages, timers, CQI reports, and what each could send.
        if (due_us := self.direction.due_us) is not None:
            for _ in k.each(slot.start_us >= due_us):
                self.channels.arrive(slot, self.wake_us)
        for _ in k.each(slot.start_us >= self.wake_us):
            self.attend(slot)
        self.usage.begin(slot)
        self.adaptation.begin(slot)
        self.scheduler.begin()
        wants = self.wants(slot)

        for _ in k.unless_idle(wants.any):
            # 2. Class by class, one round for each grant, until the PRBs or the control channel run out.
            draw = self.key.bits(slot.number)
            rounds = Rounds(k, draw, connection.cell if self.interference else None, connection.cells)
            self.adaptation.read_reports(wants.any)
            prbs = self.scheduler.allocate(slot, rounds, wants)
            collisions = self.interference.collide(rounds, prbs) if self.interference else None

            # 3. The robots with a grant: the block, the channel, HARQ and RLC.
            is_retry = wants.retry_prbs > 0
            for _ in k.each(prbs > 0):
                is_urgent = self.channels.holds_urgent
                block = self.next_block(slot, prbs, wants, is_retry, is_urgent)
                own_draw = Key(draw, self.key.b).bits(k.visible_index)
                block, decoded = self.decoder.receive(
                    slot, block, prbs, collisions() if collisions else None, own_draw
                )
                self.conclude(slot, block, prbs, is_retry, decoded)
                self.adaptation.learn(block.format, prbs, is_retry, decoded, is_urgent)

    def wants(self, slot: Slot) -> Wants:
        """A retransmission that is due goes first in its class. A new block needs a HARQ process."""
        on_air = self.connection.on_air
        retry_prbs, waited = self.harq.due(slot)
        retry_prbs, has_process = where(on_air, retry_prbs, 0), on_air & self.harq.has_process(slot)
        configured_bytes, may_ask = None, on_air.now
        if self.configured is not None:
            occasion = self.configured.due(slot) & (has_process | (retry_prbs > 0))
            configured_bytes = self.configured.size_bytes(occasion)
            may_ask &= ~occasion  # its block carries a BSR
        demands_bytes = self.channels.demands_bytes(slot, may_ask)
        wants = Wants(retry_prbs, waited, self.harq.urgency, demands_bytes, configured_bytes)
        return wants.one_block(has_process)

    def next_block(
        self, slot: Slot, prbs: Value, wants: Wants, is_retry: Value, is_urgent: Value | bool
    ) -> Block:
        """A new block at the rate that the CQI suggests, or the one that is due again."""
        k, format = self.k, self.adaptation.format(slot, prbs, is_urgent)
        size_bytes = where(is_retry, 0, self.blocks[format].size_bytes)
        room_bytes = maximum(size_bytes - self.header_bytes, 0)
        self.scheduler.served(size_bytes)
        is_configured = wants.configured_bytes is not None and wants.configured_bytes > 0
        payloads = self.channels.fill(slot, room_bytes, wants.demands_bytes, is_configured)

        def parts(block: Block) -> list[Value]:
            return [
                block.format.word,
                block.tries,
                block.sinr,
                *(x for payload in block.payloads for x in payload),
            ]

        chosen = [k.var(part) for part in parts(Block(payloads, format, k.lift(0, int), k.lift(0.0, float)))]
        for _ in k.when(is_retry):
            for part, stored in zip(chosen, parts(self.harq.pop(slot)), strict=True):
                part.set(stored)
        word, tries, sinr, *rest = (part.now for part in chosen)
        return Block([Payload(*rest[n : n + 3]) for n in range(0, len(rest), 3)], Format(word), tries, sinr)

    def conclude(self, slot: Slot, block: Block, prbs: Value, is_retry: Value, decoded: Value) -> None:
        """What follows from a transmission, for HARQ, RLC, the receiver and the scheduler."""
        self.note(slot, block, prbs, decoded)
        goes_again = block.tries < self.k.number(self.direction.config.mac.max_transmissions)
        self.harq.push(slot, block, ~decoded & goes_again)
        self.harq.occupy(slot, decoded | ~goes_again)
        arrival_us = slot.start_us + self.frame.slot_us + self.latency_us
        self.channels.conclude(slot, block.payloads, ~decoded & ~goes_again, arrival_us, self.wake_us)
        self.channels.report(slot, decoded)
        self.usage.block(slot, prbs, is_retry, decoded)

    def attend(self, slot: Slot) -> None:
        """Rare events: handovers, outages, background bursts, expiry, RLC's timer."""
        for _ in self.connection.changes(slot):
            self.channels.restart(slot)
            self.adaptation.restart()
            self.usage.leave_cell()
        due_us = [None if self.is_steady else self.connection.follow(slot)]
        if self.background is not None:
            self.background.arrive(slot.start_us)
            due_us.append(self.background.due_us)
        due_us.append(self.channels.expire(slot, slot.start_us + self.latency_us))
        self.wake_us.set(reduce(minimum, [time_us for time_us in due_us if time_us is not None]))

    def note(self, slot: Slot, block: Block, prbs: Value, decoded: Value) -> None:
        """For replay. Each stream hears of every block, with its own part of it."""
        format = block.format
        radio = {"prbs": prbs, "mcs": format.mcs, "two_layers": format.two_layers, "sinr": block.sinr}
        timing = {"now_us": slot.start_us, "latency_us": self.latency_us, "tries": block.tries}
        for stream, (start, end, size_bytes) in zip(self.direction.streams, block.payloads, strict=True):
            with stream.namespace():
                self.k.note(
                    "block",
                    decoded=decoded,
                    start=start,
                    end=end,
                    payload_bytes=size_bytes,
                    **timing,
                    **radio,
                )
