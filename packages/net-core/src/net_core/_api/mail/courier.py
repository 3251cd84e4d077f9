"""Carries payloads beside a network's messages. One pure source serves NumPy, torch and JAX arrays."""

import math
from collections.abc import Mapping
from importlib import import_module
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from net_core._api.mail.payloads import Array, Leaves, Mail, Payload, flatten, unflatten, widen
from net_core._api.mail.slots import put, take
from net_core._config.checks import check_choice, check_whole
from net_core._config.config import MAX_MESSAGE_BYTES, NRConfig, timeout_steps
from net_core._model.clock import STEP_MASK

State: TypeAlias = dict[str, Array]
Posts: TypeAlias = dict[str, tuple[Leaves, Array]]  # by box: the payload, and its bytes on air

_FREE = -2  # a slot's capture step; `msg_cap` pads with -1
_AT_RESET = {"step": 0, "cap": _FREE, "captured": -1, "delay_s": 0.0, "fresh": False}
# A peer's payload goes up to the "relay" box at the server, and down from there in the next step.
_PREFIX = {"uplink": "", "relay": "", "downlink": "dl_", "peer": "dl_"}
_SIZE = " bytes"  # the leaf that tells the relay a payload's size on air


class Courier:
    """The stateless logic under `Mailboxes`, for bridges that own the state and step the network.

    A step is `post`, the network's step with `messages=True`, then `deliver`. A payload waits in one of
    `queue_depth + 1` slots for as long as the network lists its message, so memory does not grow with delay.

    Args:
        xp: `numpy`, `torch` or `jax.numpy`.
        config: The network's.
        shape: (E, R) or (R,). If the network has more robots, these are its first R.
        examples: By route ("uplink", "downlink", "peer"): one robot's payload, or None.
        hears: [R, K], the senders whose peer payloads each robot gets. None for all R.
        place: Keywords for array creation, such as `device`.
    """

    def __init__(
        self,
        xp: Any,
        config: NRConfig,
        shape: tuple[int, ...],
        examples: Mapping[str, Payload],
        hears: Any = None,
        **place: Any,
    ) -> None:
        self._xp, self._shape, self._place = xp, shape, place
        self._step_s = config.control_step_ms / 1000
        self._examples = {route: example for route, example in examples.items() if example is not None}
        if not self._examples:
            raise ValueError("no mailbox: give an example payload for uplink, downlink or peer")
        self._blanks = {route: self._blank(route, example) for route, example in self._examples.items()}
        self._senders = dict.fromkeys(self._blanks, 1)  # K, by box
        if "peer" in self._blanks:
            hears = _checked_hears(hears, shape[-1])
            self._hears = (*(slice(None),) * (len(shape) - 1), self._array(hears))
            self._is_other = self._array(hears != np.arange(shape[-1])[:, None])
            self._blanks["relay"] = self._blanks["peer"] | {_SIZE: self._array(np.zeros((), np.int32))}
            self._senders |= {"peer": hears.shape[1], "relay": 1}
        elif hears is not None:
            raise ValueError("hears is set, but there is no example payload for peer")
        self._slots = self._array(np.arange(min(config.queue_depth, timeout_steps(config)) + 1))
        self._grids = {
            box: tuple(map(self._array, np.indices((*shape, count), sparse=True)))
            for box, count in self._senders.items()
        }

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_xp": self._xp.__name__}  # a module cannot be copied

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved, _xp=import_module(saved["_xp"]))

    def _array(self, values: np.ndarray) -> Array:
        return self._xp.asarray(values, **self._place)

    def _blank(self, route: str, example: Payload) -> Leaves:
        leaves = flatten(example)
        if not leaves:
            raise ValueError(f"the {route} example is empty, expected an array or nested dicts of arrays")
        for path, leaf in leaves.items():
            if not hasattr(leaf, "dtype"):
                raise TypeError(f"the example {route}{path} is a {type(leaf).__name__}, expected an array")
        return {path: self._xp.asarray(leaf, **self._place) for path, leaf in leaves.items()}

    def _state_bytes(self) -> int:
        """What the payloads take of the state."""
        each = sum(
            self._senders[box] * x.nbytes for box, blank in self._blanks.items() for x in blank.values()
        )
        return math.prod(self._shape) * (len(self._slots) + 1) * each

    def init(self) -> State:
        """Empty mailboxes, as a flat dict of arrays."""
        xp, shape, slots = self._xp, self._shape, len(self._slots)
        specs = {"step": (shape[:-1], xp.int32)}
        for box, count in self._senders.items():
            each = (*shape, count)
            specs |= {
                f"{box}.cap": ((*shape, slots), xp.int32),  # the step of each slot's message
                f"{box}.born": ((*each, slots), xp.int32),  # the step of each payload in it, or -1
                f"{box}.captured": (each, xp.int32),  # the step of the held payload, or -1
                f"{box}.delay_s": (each, xp.float32),
                f"{box}.fresh": (each, bool),
            }
            for path, blank in self._blanks[box].items():
                specs[f"{box}.store{path}"] = (*each, slots, *blank.shape), blank.dtype
                specs[f"{box}.held{path}"] = (*each, *blank.shape), blank.dtype
        return {
            name: xp.full(size, _AT_RESET.get(name.split(".", 1)[-1], 0), dtype=dtype, **self._place)
            for name, (size, dtype) in specs.items()
        }

    def reset(self, state: State, mask: Array) -> State:
        """Empty the environments where `mask`, [E] or [], is true."""
        return state | {
            name: self._xp.where(widen(mask, array.ndim), _AT_RESET[field], array)
            for name, array in state.items()
            if (field := name.split(".", 1)[-1]) in _AT_RESET
        }

    def post(
        self, state: State, payloads: Mapping[str, Payload], sizes: Mapping[str, Any]
    ) -> tuple[Posts, dict[str, Array]]:
        """Check this step's payloads and their bytes on air, both by route. Changes nothing.

        Returns:
            What `deliver` takes, and the network's inputs `send_bytes` and `dl_send_bytes`. Without a
            peer route, the former holds only views of the arguments, so refilled arrays need no new `post`.
        """
        xp, posts = self._xp, {}
        for route, payload in payloads.items():
            if payload is None:
                if sizes.get(route) is not None:
                    raise ValueError(f"{route}_bytes is set, but there is no {route} payload")
                continue
            leaves, size = self._checked_payload(route, payload), self._checked_size(route, sizes.get(route))
            box, leaves = ("relay", leaves | {_SIZE: size}) if route == "peer" else (route, leaves)
            posts[box] = {path: self._with_sender(leaf) for path, leaf in leaves.items()}, size[..., None]
        if "peer" in self._blanks:
            leaves = {path: self._heard(state[f"relay.held{path}"]) for path in self._blanks["relay"]}
            due = self._heard(state["relay.fresh"]) & self._is_other
            posts["peer"] = leaves, xp.where(due, leaves.pop(_SIZE), 0)
        inputs: dict[str, Array] = {}
        for box, (_, size) in posts.items():
            name, total = f"{_PREFIX[box]}send_bytes", size.sum(-1, dtype=xp.int32)
            if name in inputs:  # both share one message, and a negative size must still be a fault
                total = xp.where((total < 0) | (inputs[name] < 0), -1, total + inputs[name])
            inputs[name] = total
        return posts, inputs

    def deliver(self, state: State, posts: Posts, outputs: Mapping[str, Array]) -> State:
        """The state after the network's step. NumPy and torch write the waiting payloads in place."""
        after = state | {"step": (state["step"] + 1) & STEP_MASK}
        for box in self._senders:
            if box in posts:
                after |= self._store(box, state, *posts[box])
            after |= self._collect(box, after, state["step"][..., None, None], outputs)
        return after

    def read(self, state: State, route: str) -> Mail:
        """The mail on one route, in new arrays."""
        xp = self._xp
        self._check_route(route)
        index = (*(slice(None),) * len(self._shape), slice(None) if route == "peer" else 0)
        captured = state[f"{route}.captured"][index]
        empty = captured < 0
        leaves = {
            path: xp.where(widen(empty, empty.ndim + blank.ndim), blank, state[f"{route}.held{path}"][index])
            for path, blank in self._blanks[route].items()
        }
        age = (widen(state["step"], empty.ndim) - xp.where(empty, 0, captured)) & STEP_MASK
        delay_s, fresh = state[f"{route}.delay_s"][index] + 0, state[f"{route}.fresh"][index] & ~empty
        return Mail(unflatten(self._examples[route], leaves), self._seconds(age), delay_s, empty, fresh)

    def _store(self, box: str, state: State, leaves: Leaves, size: Array) -> State:
        """Put the posted payloads in a free slot."""
        xp, step, cap = self._xp, state["step"][..., None, None], state[f"{box}.cap"]
        free = cap.argmin(-1)[..., None]
        index = (*self._grids[box], free)
        born = self._heard(state["relay.captured"]) if box == "peer" else step
        values = {f"{box}.store{path}": leaf for path, leaf in leaves.items()}
        values[f"{box}.born"] = xp.where(size > 0, born, -1)
        stored = {name: put(state[name], index, value) for name, value in values.items()}
        return stored | {f"{box}.cap": xp.where(self._slots == free, step, cap)}

    def _collect(self, box: str, state: State, step: Array, outputs: Mapping[str, Array]) -> State:
        """Hold the newest arrival if it is newer than what is held, and free the slots that are done."""
        xp, cap, born = self._xp, state[f"{box}.cap"], state[f"{box}.born"]
        queue = (..., slice(self._shape[-1]), None, slice(None))
        msg_cap, msg_delay_s = (outputs[_PREFIX[box] + name][queue] for name in ("msg_cap", "msg_delay_s"))
        # Each slot's delay if it arrived now, -1 while it waits, or -2 once the network has dropped it.
        fate = xp.where(msg_delay_s >= 0, msg_delay_s, -1.0)
        fate = xp.amax(xp.where(cap[..., None] == msg_cap, fate, -2.0), -1)  # [..., R, S]
        arrived = (fate >= 0)[..., None, :] & (born >= 0)  # [..., R, K, S]
        ages = xp.where(arrived, (step[..., None] - born) & STEP_MASK, STEP_MASK)
        index = (*self._grids[box], ages.argmin(-1))
        fresh = ages[index] < ((step - state[f"{box}.captured"]) & STEP_MASK)

        slot, captured = (*index[:-2], index[-1]), born[index]
        delay_s = fate[slot]
        if box == "peer":
            delay_s = delay_s + self._seconds((cap[slot] - captured) & STEP_MASK)
        held = {
            f"{box}.held{path}": take(
                xp, state[f"{box}.store{path}"], index, fresh, state[f"{box}.held{path}"]
            )
            for path in self._blanks[box]
        }
        for name, new in ((f"{box}.captured", captured), (f"{box}.delay_s", delay_s)):
            held[name] = xp.where(fresh, new, state[name])
        return held | {f"{box}.fresh": fresh, f"{box}.cap": xp.where(fate == -1, cap, _FREE)}

    def _seconds(self, steps: Array) -> Array:
        return self._xp.asarray(steps, dtype=self._xp.float32) * self._step_s

    def _with_sender(self, array: Array) -> Array:
        """[..., R, *rest] as [..., R, 1, *rest]."""
        return array[(*(slice(None),) * len(self._shape), None)]

    def _heard(self, array: Array) -> Array:
        """The relay's [..., R senders, 1, *rest] as [..., R receivers, K, *rest]."""
        return array[(*(slice(None),) * len(self._shape), 0)][self._hears]

    def _check_route(self, route: str) -> None:
        if route not in self._examples:
            check_choice("route", route, ("uplink", "downlink", "peer"))
            raise ValueError(f"there is no {route} mailbox: pass {route}=example when building the mailboxes")

    def _checked_payload(self, route: str, payload: Payload) -> Leaves:
        self._check_route(route)
        leaves, blanks = flatten(payload), self._blanks[route]
        if leaves.keys() != blanks.keys():
            came, expected = (", ".join(route + path for path in paths) for paths in (leaves, blanks))
            raise ValueError(f"the payload has {came or 'nothing'}, expected {expected}")
        for path, blank in blanks.items():
            self._check_array(route + path, leaves[path], (*self._shape, *blank.shape), blank.dtype)
        return leaves

    def _checked_size(self, route: str, size: Any) -> Array:
        xp, name = self._xp, f"{route}_bytes"
        if size is None:
            size = sum(blank.nbytes for blank in self._blanks[route].values())
        if isinstance(size, Integral | float):
            size = check_whole(name, size, 0, MAX_MESSAGE_BYTES)
            return xp.full(self._shape, size, dtype=xp.int32, **self._place)
        if getattr(size, "dtype", None) == xp.int64:  # narrowed so that a bad value stays bad
            size = xp.asarray(size.clip(-1, MAX_MESSAGE_BYTES + 1), dtype=xp.int32)
        self._check_array(name, size, self._shape, xp.int32)
        return size

    def _check_array(self, name: str, array: Array, shape: tuple[int, ...], dtype: Any) -> None:
        if not hasattr(array, "dtype"):
            raise TypeError(f"{name} is a {type(array).__name__}, expected an array")
        if tuple(array.shape) != shape:
            raise ValueError(f"{name} has shape {list(array.shape)}, expected {list(shape)}")
        if array.dtype != dtype:
            raise TypeError(f"{name} has dtype {array.dtype!r}, expected {dtype!r}")
        if "device" in self._place and array.device != self._place["device"]:
            raise ValueError(f"{name} is on device {array.device}, expected {self._place['device']}")


def _checked_hears(hears: Any, num_robots: int) -> np.ndarray:
    if hears is None:
        return np.tile(np.arange(num_robots), (num_robots, 1))
    table = np.array(hears.tolist() if hasattr(hears, "tolist") else hears)
    shaped = table.ndim == 2 and len(table) == num_robots and table.size and table.dtype.kind == "i"
    if not shaped or table.min() < 0 or table.max() >= num_robots:
        raise ValueError(f"hears is {hears!r}, expected [{num_robots}, K] robots from 0 to {num_robots - 1}")
    return table
