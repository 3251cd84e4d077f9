"""A stream's payloads. Any number of its messages, from any number of steps, may carry the same one."""

from collections.abc import Mapping
from typing import ClassVar

from net_core._api.mail.arrays import Arrays
from net_core._api.mail.box import FREE, Box, Forms, Post, State
from net_core._api.mail.payloads import Array, Leaves, Mail
from net_core._config.config import NRConfig
from net_core._model.clock import STEP_MASK


class StreamBox(Box):
    """Mailboxes [..., R]. A slot is one post, for the messages captured from step `born` to step `cap`.

    It stays taken while the network lists such a message or, for a reply, a request that may yet cause one.
    So there is a slot for each place in those queues, and one more for the next post.

    Attributes:
        sends_when_told: Whether it is the post that makes a message, and neither a rate nor the server.
    """

    AT_RESET: ClassVar[dict[str, float]] = Box.AT_RESET | {"latest": False, "offset_s": 0.0}

    def __init__(self, arrays: Arrays, config: NRConfig, name: str, blanks: Leaves) -> None:
        stream, edge = config.stream(name), config.edge
        depths = {name: stream.queue_depth}
        if edge is not None and edge.request and name == edge.reply:
            depths |= {edge.request: config.stream(edge.request).queue_depth, "edge": edge.queue_depth}
        slots = 1 + sum(depth or config.queue_depth for depth in depths.values())
        super().__init__(arrays, f"{name}/", blanks, arrays.shape, slots, config.control_step_ms / 1000)
        self._causes = [f"{queue}/msg_cap" for queue in depths if queue != name]
        self.sends_when_told = stream.rate_hz is None and not self._causes

    def _forms(self) -> Forms:
        return super()._forms() | {
            "latest": ((*self._mailboxes, len(self._slots)), bool),  # the slot of the last post, if any
            "offset_s": (self._mailboxes, self.arrays.xp.float32),  # of the held payload, in step `captured`
        }

    def deliver(self, state: State, post: Post | None, outputs: Mapping[str, Array]) -> State:
        xp, prefix, step = self.arrays.xp, self.prefix, state["step"][..., None]
        cap, born, latest = (state[prefix + field] for field in ("cap", "born", "latest"))
        stored = {}
        if post is not None:
            free = cap.argmin(-1)
            stored = self._put(state, free, {f"store{path}": leaf for path, leaf in post.leaves.items()})
            latest = self._slots == free[..., None]
            born = xp.where(latest, step[..., None], born)
        cap = xp.where(latest, step[..., None], cap)
        span = xp.where(cap >= 0, (cap - born) & STEP_MASK, -1)

        def carry(captures: Array) -> Array:
            """[..., R, S]: whether any of these messages, [..., R, F] or -1, carries each slot."""
            since = (captures[..., None, :] - born[..., None]) & STEP_MASK
            return ((since <= span[..., None]) & (captures >= 0)[..., None, :]).any(-1)

        captures, delays_s, offsets_s = (
            self._listed(outputs, f"{prefix}msg_{name}") for name in ("cap", "delay_s", "offset_s")
        )
        arrived = delays_s >= 0
        ages = xp.where(arrived, (step[..., None] - captures) & STEP_MASK, STEP_MASK)
        age = xp.amin(ages, -1)
        newest = (*self._grid, xp.where(arrived & (ages == age[..., None]), offsets_s, -1.0).argmax(-1))
        captured, offset_s = xp.where(arrived, captures, -1)[newest], offsets_s[newest]
        held_age = (step - state[f"{prefix}captured"]) & STEP_MASK
        newer = (age < held_age) | ((age == held_age) & (offset_s > state[f"{prefix}offset_s"]))
        carried = carry(captured[..., None])  # none, before the episode's first post
        news = {"captured": captured, "offset_s": offset_s, "delay_s": delays_s[newest]}
        held = self._take(state | stored, xp.where(carried, 1, 0).argmax(-1), newer & carried.any(-1), **news)

        awaited = [xp.where(arrived, -1, captures), *(self._listed(outputs, name) for name in self._causes)]
        cap = xp.where(carry(xp.concatenate(awaited, -1)), cap, FREE)
        return stored | held | {f"{prefix}cap": cap, f"{prefix}born": born, f"{prefix}latest": latest}

    def read(self, state: State) -> Mail:
        mail = super().read(state)
        return mail._replace(age_s=mail.age_s - state[f"{self.prefix}offset_s"])
