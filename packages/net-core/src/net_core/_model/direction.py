"""One direction of a step: from the offered messages to the outputs."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeAlias

from net_core._lanes import Array, Value, Var, minimum, to_float, where
from net_core._model.channel.budget import Budget
from net_core._model.clock import STEP_MASK
from net_core._model.counters import count
from net_core._model.ports import PREFIXES, write_blank
from net_core._model.step import Step
from net_core._model.traffic.queue import Arrivals, Offer, Queue

AOI_SCALE_S, SINR_SCALE_DB = 5.0, 40.0

Serve: TypeAlias = Callable[[Step, Budget], None]


class Direction:
    """A level admits its `offer`, serves its `queue`, settles that, and reports the arrivals.

    Attributes:
        key: The stream of this step, robot and direction.
        episode_key: That of the episode, for draws that must not depend on the control period.
        snr_db: With all of the sender's power in 10 PRBs.
        log: The outputs `msg_cap` and `msg_delay_s`, if wanted.
    """

    def __init__(self, step: Step, budget: Budget, name: str) -> None:
        k, parameters = step.k, step.parameters
        self.k, self.config, self.clock, self.parameters = k, step.config, step.clock, parameters
        self.healthy, self.budget = step.healthy, budget
        self.name, self.uplink, self._prefix = name, name == "uplink", PREFIXES[name]
        self.key = step.clock.key.fold(self._prefix + "link")
        self.episode_key = step.episode_key
        self.snr_db = budget.snr_db
        if not self.uplink:
            self.snr_db += where(step.healthy, parameters["gnb_power_dbm"] - parameters["tx_power_dbm"], 0.0)
        self.log: list[Array] = [
            write_blank(k, step.ports.outputs[self._prefix + name])
            for name in ("msg_cap", "msg_delay_s")
            if name in k.ports
        ]
        self.cur_tag = k.input("cur_tag", -1)
        with self.namespace():
            self.offer = self._read_offer()
            self.queue = Queue(k, step.config, step.clock, self._prefix)

    def namespace(self) -> AbstractContextManager[None]:
        """The fields and events inside are this direction's."""
        return self.k.namespace(f"{self.name}.")

    def _read_offer(self) -> Offer:
        k, prefix = self.k, self._prefix
        sizes = k.table("class_bytes", (0, *self.config.msg_sizes), int, resizable=True)
        class_bytes = sizes[k.input(f"{prefix}send", 0)]
        given_bytes = k.input(f"{prefix}send_bytes", 0)
        size_bytes = where(k.visible(self.healthy), where(given_bytes > 0, given_bytes, class_bytes), 0)
        return Offer(size_bytes > 0, size_bytes, k.input(f"{prefix}tag", -1))

    def counter(self, name: str) -> Var:
        """Declare a counter of this direction, and hold it."""
        with self.namespace():
            self.k.publish("counter", self._prefix + name, f"count.{name}")
            return self.k.field(f"count.{name}")

    def count(self, **amounts: Value) -> None:
        """Declare counters of this direction, and add this step's amounts."""
        with self.namespace():
            count(self.k, self._prefix, **amounts)

    def settle(self, end_is_next: bool = False) -> Arrivals:
        """End the step at a level that keeps no bytes in flight."""
        arrivals = self.queue.settle(self.cur_tag, self.queue.sent.now, self.log, end_is_next)
        self.queue.drop_expired_bytes()
        return arrivals

    def report(self, arrivals: Arrivals) -> None:
        """Write the outputs."""
        k, step, queue = self.k, self.clock.step, self.queue
        with self.namespace():
            age = k.field("information_age_steps")
        age.set(minimum(age, where(arrivals.any, arrivals.newest_age, STEP_MASK - 1)) + 1)
        aoi_s = to_float(age) * k.number(self.config.control_step_ms / 1000)
        sinr_db = self.snr_db
        if arrivals.interference_db is not None:
            sinr_db -= where(self.healthy, arrivals.interference_db, 0.0)
        values = {
            "delivered": arrivals.any,
            "newest_cap": where(arrivals.any, (step - arrivals.newest_age) & STEP_MASK, -1),
            "last_cap": (step + 1 - age) & STEP_MASK,
            "aoi_s": aoi_s,
            "queue_len": queue.length,
            "sinr_db": sinr_db,
            "tag_delivered": k.any(arrivals.tagged) if self.uplink else arrivals.tagged,
        }
        for name, value in values.items():
            k.output(self._prefix + name).set(0, value)
        features = (
            minimum(aoi_s / AOI_SCALE_S, 1.0),
            sinr_db / SINR_SCALE_DB,
            to_float(queue.length) / float(queue.depth),
            to_float(arrivals.any),
        )
        for column, feature in enumerate(features):
            k.output(f"{self._prefix}feats").set(column, feature)


def in_turn(serve_one: Callable[[Direction], Arrivals]) -> Serve:
    """For a level whose directions never meet: each runs through the whole step, and frees its registers."""

    def serve(step: Step, budget: Budget) -> None:
        for name in step.directions:
            with step.k.holding():
                direction = Direction(step, budget, name)
                with direction.namespace():
                    direction.report(serve_one(direction))

    return serve
