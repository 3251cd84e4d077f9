"""One stream in one step: from its offers to its outputs."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from net_core._config.config import NRConfig
from net_core._config.streams import StreamConfig
from net_core._lanes import Value, minimum, to_float, where
from net_core._model.clock import STEP_MASK
from net_core._model.ports import PREFIXES, write_blank
from net_core._model.step import Step
from net_core._model.traffic.ages import Ages, Ending, InstantAges, StepAges
from net_core._model.traffic.edge import Edge, Replies
from net_core._model.traffic.message import Offer, Stamp
from net_core._model.traffic.queue import Queue
from net_core._model.traffic.sources import Rate, Sizes, Source, unnamed_offer

AOI_SCALE_S, SINR_SCALE_DB = 5.0, 40.0
MOST_AT_ONCE = 256  # of a source's messages: four times what a queue holds


def _unnamed(config: NRConfig) -> StreamConfig:
    depth, policy = config.queue_depth, config.queue_policy
    return StreamConfig("unnamed", queue_depth=depth, queue_policy=policy, rlc=config.stack.rlc)


class Stream:
    """It has either an `offer` at the step's start or a `source` of later ones.

    Attributes:
        name: None for the stream of `send` or `dl_send`.
        settings: With nothing left to the config's defaults.
    """

    def __init__(self, step: Step, direction: str, name: str | None, edge: Edge | None) -> None:
        k, config = step.k, step.config
        self.k, self._clock, self.name = k, step.clock, name
        self.settings = settings = _unnamed(config) if name is None else config.stream(name)
        self.priority = settings.priority
        self._prefix = PREFIXES[direction] if name is None else f"{name}/"  # of its ports and counters
        self._namespace = f"{direction}.{'' if name is None else self._prefix}"
        self._log = {
            key: write_blank(k, step.ports.outputs[self._prefix + key])
            for key in ("msg_cap", "msg_delay_s", "msg_offset_s")
            if self._prefix + key in k.ports
        }
        self.offer: Offer | None = None
        self.source: Source | None = None
        with self.namespace():
            ages = self._begin(step, edge)
            self.queue = Queue(k, settings, step.clock, ages, self._prefix)
        if edge is not None and name == edge.settings.request:
            edge.listen(self.queue)

    def _begin(self, step: Step, edge: Edge | None) -> Ages:
        if self.name is None:
            self.offer = unnamed_offer(step, self._prefix)
            return StepAges(step)
        sizes = self._sizes = Sizes(step, self.settings)
        if edge is not None and self.name == edge.settings.reply:
            self.source = Replies(edge, sizes)
        elif self.settings.rate_hz is not None:
            self.source = Rate(step, self.settings, sizes)
        else:
            self.offer = sizes.offer(Stamp.of(step.clock.step), 0, 0, counts_silence=False)
        return InstantAges(step, self.settings, in_order=not isinstance(self.source, Replies))

    def namespace(self) -> AbstractContextManager[None]:
        """The fields and events inside are this stream's."""
        return self.k.namespace(self._namespace)

    def open(self, on_air: Callable[[Value], Value], welcome: Value | bool) -> Value | None:
        """Let its messages wait in the queue, with headers. Returns whether that took any `offer`."""
        self.queue.open()
        if self.offer is None:
            self._sizes.add_headers(on_air)
            return None
        return self.queue.admit(self.offer._replace(size_bytes=on_air(self.offer.size_bytes)), welcome)

    def offers_by(self, now_us: Value) -> Iterator[Offer]:
        """Run the body for each message that its source makes by then."""
        if (source := self.source) is not None:
            for _ in self.k.loop_while(lambda _: source.due_us <= now_us, MOST_AT_ONCE):
                yield source.take()

    def settle(self, received: Value, ending: Ending) -> None:
        """End the step. Its bytes are whole up to the offset `received`."""
        self._arrived = self.queue.settle(received, ending, self._log)
        if self.source is not None:
            self.source.close()

    def report(self, sinr_db: Value) -> None:
        k, step, queue = self.k, self._clock.step, self.queue
        with self.namespace():
            newest, age_steps, aoi_s = queue.ages.close(self._arrived)
        values = {
            "delivered": newest.arrived,
            "newest_cap": where(newest.arrived, (step - newest.age_steps) & STEP_MASK, -1),
            "last_cap": (step + 1 - age_steps) & STEP_MASK,
            "aoi_s": aoi_s,
            "queue_len": queue.length,
            "sinr_db": sinr_db,
        }
        if isinstance(queue.ages, StepAges):
            values["tag_delivered"] = queue.ages.tagged if self._prefix else k.any(queue.ages.tagged)
        for name, value in values.items():
            k.output(self._prefix + name).set(0, value)
        features = (
            minimum(aoi_s / AOI_SCALE_S, 1.0),
            sinr_db / SINR_SCALE_DB,
            to_float(queue.length) / float(queue.depth),
            to_float(newest.arrived),
        )
        for column, feature in enumerate(features):
            k.output(f"{self._prefix}feats").set(column, feature)
