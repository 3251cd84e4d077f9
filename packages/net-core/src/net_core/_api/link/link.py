"""Link: what an environment and its policy see of each other, as pure functions of a state."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from net_core._api.link.cell import MAX_ROBOTS, Cell, Crowd, Drawn, next_key, plan_loads
from net_core._api.link.layout import Arrays, Layout, Parts, cast, leaves_of
from net_core._api.link.overload import Traffic, Watch
from net_core._api.link.paired import PairedCourier
from net_core._api.link.routing import Routes, deepened, prefix, with_edge, with_period
from net_core._api.mail.courier import Courier
from net_core._api.mail.payloads import Array, Mail, widen
from net_core._config.checks import check_whole
from net_core._config.config import MAX_MESSAGE_BYTES, NRConfig
from net_core._model.registry import level_named

State: TypeAlias = dict[str, Array]

MAX_CHUNK = 4096
# What rides with a payload, at no cost on air: the other side's age when it was captured.
_ACTION_AGE, _OBS_AGE, _OBS_STEPS = " action age", " obs age", " obs steps"


class Held(NamedTuple):
    """What the receivers have between two steps. Arrays are [..., A].

    Attributes:
        mail: By route.
        at_once: By route, whether this step's own value passes without delay: True, or an array.
        obs, action: The main route's mail and the action's, or None.
        obs_steps, chunk_index: With chunks, the steps since the capture of the observation that the policy
            has, and of the one that the robot's chunk answers.
    """

    state: State
    mail: dict[str, Mail]
    at_once: dict[str, Any]
    obs: Any
    action: Any
    obs_steps: Array
    chunk_index: Array
    drawn: Drawn


class Link:
    """The network's effect on observations and actions, in NumPy, torch or JAX arrays, with no host sync.

    The caller owns the state and the network, which has this link's `level`, `num_robots` and `config`, and
    `messages=True`. A control step is `read`, `observe` for the policy, `act` for the environment, `post`,
    the network's step, and `deliver`. So what arrives is of use from the next step on.

    A value is an array or nested dicts of arrays, with the batch's axes first. Several agents either split
    the next axis evenly, or have a value each in a list. The wrappers describe the other keywords.

    Args:
        xp: `numpy`, `torch` or `jax.numpy`.
        batch: (E,), or () under `vmap`.
        obs, action: One environment's values, which the receivers hold until something arrives.
        step_ms: The environment's control period, if it is known.
        num_agents: A, for agents that share arrays. With None and no list, results have no axis of agents.
        off_network: How the keys start of entries that stay off the network, unless `obs_streams` has them.
        on_board: The agents get each other's observations, from `peers`, and their own values pass at once.
        first_robot: For a caller that fills the cell itself: the first agent's place in its network. `config`
            is then taken as it is, `obs` or `action` may be None, and `post` gives no inputs.
        place: Keywords for array creation, such as `device`.

    Attributes:
        instant: Whether everything passes at once, so that no network need be stepped.
        num_ages: The length of the last axis of `ages`.
    """

    def __init__(
        self,
        xp: Any,
        level: str,
        config: NRConfig | Mapping[str, Any] | None,
        batch: tuple[int, ...],
        obs: Any,
        action: Any,
        *,
        step_ms: float | None = None,
        num_agents: int | None = None,
        distance_m: Any = 30.0,
        other_robots: Any = 0,
        other_bytes: Any = None,
        obs_bytes: Any = None,
        action_bytes: Any = None,
        default_action: Any = None,
        obs_streams: str | Mapping[Any, str | None] | None = None,
        action_stream: str | None = None,
        edge: Any = None,
        action_chunk: int | None = None,
        observe_ages: bool = False,
        off_network: tuple[str, ...] = (),
        on_board: bool = False,
        first_robot: int | None = None,
        **place: Any,
    ) -> None:
        self._batch, self._first_robot = batch, first_robot
        self.level, self._on_board, self._observe_ages = level_named(level).name, on_board, observe_ages
        self._chunk = (
            None if action_chunk is None else check_whole("action_chunk", action_chunk, 1, MAX_CHUNK)
        )
        num_agents = len(obs) if isinstance(obs, list) else num_agents
        self._agents = 1 if num_agents is None else check_whole("num_agents", num_agents, 1, MAX_ROBOTS)
        self._has_agent_axis, self._arrays = num_agents is not None, Arrays(xp, (*batch, self._agents), place)
        request = obs_streams if isinstance(obs_streams, str) else None
        self.config = with_edge(with_period(config, step_ms), edge, request, action_stream)
        if on_board:
            served = {"edge": self.config.edge, "action_chunk": action_chunk, "obs_streams": obs_streams}
            served |= {"action_stream": action_stream, "action_bytes": action_bytes}
            _check_on_board(self._agents, default_action=default_action, **served)
        self._routes = Routes(self.config, obs_streams, action_stream, off_network)
        self._lay_out(obs, None if on_board else action, default_action)
        self._cell: Cell | None = None
        self._varies = False
        if first_robot is None:
            self._fill_cell(
                Crowd(self._agents, distance_m, other_robots, other_bytes), obs_bytes, action_bytes
            )
        self._build_courier(place)

    @staticmethod
    def configure(
        config: NRConfig | Mapping[str, Any] | None, step_ms: float | None, edge: Any = None
    ) -> NRConfig:
        """`config` with the environment's period and `edge`, for a caller that builds the network first."""
        return with_edge(with_period(config, step_ms), edge)

    def _lay_out(self, obs: Any, action: Any, default_action: Any) -> None:
        routes, arrays = self._routes, self._arrays
        values = obs if isinstance(obs, list) else [] if obs is None else [obs]
        routes.check_entries(keys[0] if keys else None for value in values for keys, _ in leaves_of(value))
        self._obs = Layout(arrays, "obs", {} if obs is None else obs, lambda x: routes.of(x) is not None)
        self._action = Layout(arrays, "action", {} if action is None else action)
        self._default = {} if default_action is None else self._action.split(default_action, (), whole=False)
        self._route_of = {
            name: "peer" if self._on_board else str(routes.of(entry))
            for name, entry in self._obs.entries.items()
        }
        self._main = routes.main(self._route_of.values())
        self._action_route = None if action is None else routes.action
        ordered = dict.fromkeys([routes.rest, *(stream.name for stream in self.config.streams)])
        self._others = [
            route for route in ordered if route != self._main and route in self._route_of.values()
        ]
        self.num_ages = 3 + len(self._others)

    def _fill_cell(self, crowd: Crowd, obs_bytes: Any, action_bytes: Any) -> None:
        config = deepened(self.level, replace(self.config, downlink=True))
        sizes: dict[str, Any] = {}
        for name, route in self._route_of.items():
            route = "uplink" if route == "peer" else route
            sizes[route] = sizes.get(route, 0) + self._obs.size_bytes[name]
        if self._action_route is not None:
            sizes[self._action_route] = sum(self._action.size_bytes.values()) * (self._chunk or 1)
        self.config, loads = plan_loads(config, self._routes, crowd, sizes, (obs_bytes, action_bytes))
        if self._on_board:
            sent: Any = loads["uplink"].size_bytes
            sizes["downlink"] = sent.sum() - sent
            check_whole("the size of what an agent hears", sizes["downlink"].max(), 0, MAX_MESSAGE_BYTES)
            loads["downlink"] = loads["downlink"]._replace(size_bytes=sizes["downlink"])
            self._peer_bytes = self._arrays.constant(sent.astype(np.int32), self._arrays.shape)
        self.num_robots, self._varies = crowd.num_robots, crowd.varies
        self._cell = Cell(self._arrays, self.config, crowd, loads)
        watched = list(dict.fromkeys([*filter(None, [self._routes.request]), *sizes]))
        self._traffic = Traffic(self.level, self.config, crowd, loads, watched)
        self._traffic.warn_of_edge()

    def _build_courier(self, place: dict[str, Any]) -> None:
        arrays, xp, config, request = self._arrays, self._arrays.xp, self.config, self._routes.request
        examples: dict[str, Parts] = {}
        for name, route in self._route_of.items():
            if route != request:
                examples.setdefault(route, {})[name] = self._obs.blank[name][0]
        if self._observe_ages and self._main in examples:
            examples[self._main][_ACTION_AGE] = arrays.zeros((), xp.float32)
        self._tells_round_trip = bool(config.streams or self._chunk) and self._action_route is not None
        if self._action_route is not None:
            examples[self._action_route] = parts = {name: x[0] for name, x in self._action.blank.items()}
            if self._chunk:
                parts |= {name: xp.stack([x] * self._chunk) for name, x in parts.items()}
            if self._main in examples and self._tells_round_trip:
                parts[_OBS_AGE] = arrays.zeros((), xp.float32)
            if self._main in examples and self._chunk:
                parts[_OBS_STEPS] = arrays.zeros((), xp.int32)
        self._carried = {route: list(parts) for route, parts in examples.items()}
        shape, agents = self._arrays.shape, np.arange(self._agents)
        hears = np.array([np.delete(agents, agent) for agent in agents]) if self._on_board else None
        self._hears = None if hears is None else arrays.constant(hears)
        self._courier: Courier | PairedCourier = (
            PairedCourier(arrays, config, examples)
            if PairedCourier.suits(arrays, examples)
            else Courier(xp, config, shape, examples, hears, **place)
        )
        self._one_byte = arrays.constant(np.int32(1), shape)
        self._always = arrays.constant(True, shape)
        self._grid = arrays.grid(shape)

        timed = {stream.name for stream in config.streams if stream.rate_hz is not None}
        timed |= {str(config.edge.reply)} if config.edge else set()
        ideal = {"off": set(examples), "ORACLE": set(examples) - timed}
        self._at_once = ideal.get(self.level, set())
        self.instant = self._at_once == set(examples)

    def init(self) -> State:
        """The state before the first `reset`, as a flat dict of arrays."""
        zeros, xp, shape = self._arrays.zeros, self._arrays.xp, self._arrays.shape
        state = self._courier.init() | {
            f"age_s.{x.name}": zeros(shape, xp.float32) for x in self.config.streams
        }
        return state | ({"key": zeros((*self._batch, 1), xp.int32)} if self._varies else {})

    def reset(self, state: State, mask: Array, seed: Array = None) -> State:
        """Start an episode where `mask` [...] is true. An int32 `seed` [...] decides draws from now on."""
        xp, state, rows = self._arrays.xp, self._courier.reset(state, mask), mask[..., None]
        for stream in self.config.streams:
            state[f"age_s.{stream.name}"] = xp.where(rows, 0, state[f"age_s.{stream.name}"])
        if self._varies:
            state["key"] = xp.where(
                rows, next_key(state["key"] if seed is None else seed[..., None]), state["key"]
            )
        return state

    def read(self, state: State, due: Mapping[str, Array] | None = None) -> Held:
        """What the other methods take. `due` says, by route that skips steps, whether the next one sends."""
        xp, courier = self._arrays.xp, self._courier
        due = {} if due is None or self.level == "off" else due
        at_once = {route: due.get(route, True) for route in self._at_once}
        mail = {route: courier.read(state, route) for route in self._carried}
        for route, now in at_once.items():
            payload, age_s, delay_s, empty, fresh = mail[route]
            now = xp.ones_like(empty) if now is True else now
            mail[route] = Mail(
                payload, age_s * ~now, delay_s * ~now, empty & ~now, now | xp.zeros_like(fresh)
            )
        obs, action = mail.get(str(self._main)), mail.get(str(self._action_route))
        obs_steps = chunk_index = None
        if self._chunk and action is not None:
            obs_steps = xp.zeros_like(self._one_byte)
            if obs is not None:
                obs_steps = self._unless(
                    at_once.get(str(self._main)), courier.age_steps(state, str(self._main)), 0
                )
            chunk_index = courier.age_steps(state, self._routes.action) + action.payload.get(_OBS_STEPS, 0)
            chunk_index = self._unless(at_once.get(self._routes.action), chunk_index, obs_steps)
        drawn = self._cell.draw(state["key"]) if self._cell is not None and self._varies else Drawn()
        return Held(state, mail, at_once, obs, action, obs_steps, chunk_index, drawn)

    def _unless(self, at_once: Any, held: Array, now: Array) -> Array:
        """`held`, or `now` where the route passes it at once."""
        if at_once is None:
            return held
        return self._arrays.xp.where(
            widen(self._always if at_once is True else at_once, held.ndim), now, held
        )

    def observe(self, held: Held, obs: Any, first: Any = None) -> Any:
        """What the policy has while the robots see `obs`, or some of its entries.

        `first`, a value like it, replaces the example until something arrives.
        """
        xp, parts = self._arrays.xp, {}
        names = [] if self._on_board else self._obs.names_in(obs)
        firsts = self._obs.blank if first is None else self._obs.split(first, self._batch, whole=False)
        for name in names:
            route = self._route_of[name]
            if route not in held.mail or held.at_once.get(route) is True:
                continue
            parts[name] = held.mail[route].payload[name]
            if first is not None or self._agents > 1:  # the courier's example is the first agent's
                parts[name] = xp.where(held.mail[route].empty[..., None], firsts[name], parts[name])
            if route in held.at_once:
                now = self._obs.split(obs, self._batch, whole=False)[name]
                parts[name] = self._unless(held.at_once[route], parts[name], now)
        return self._obs.join(parts, obs) if parts else obs

    def act(self, held: Held, action: Any) -> Any:
        """What the robots apply while the policy sends `action`, or some of its entries."""
        xp, mail, at_once = self._arrays.xp, held.action, held.at_once.get(self._routes.action)
        if self._on_board or (at_once is True and not self._chunk):
            return action
        now = {} if at_once is None else self._action.split(action, self._batch, self._chunk, whole=False)
        usable = mail.fresh if not self._chunk else ~mail.empty & (held.chunk_index < self._chunk)
        parts = {}
        for name in self._action.names_in(action):
            part = now[name] if at_once is True else self._unless(at_once, mail.payload[name], now.get(name))
            if self._chunk:
                part = part[(*self._grid, held.chunk_index.clip(0, self._chunk - 1))]
            if name in self._default:
                part = xp.where(usable[..., None], part, self._default[name])
            elif self._agents > 1:
                part = xp.where(mail.empty[..., None], self._action.blank[name], part)
            parts[name] = part
        return self._action.join(parts, action)

    def peers(self, held: Held, obs: list[Any]) -> list[list[Any]]:
        """On board: for each agent, the others' observations as it has them, in their order.

        `obs` has every agent's own.
        """
        xp, mail, agents = self._arrays.xp, held.mail["peer"], range(self._agents)
        if self.instant:
            return [[obs[sender] for sender in agents if sender != agent] for agent in agents]
        heard = {
            name: xp.where(mail.empty[..., None], blank[self._hears], mail.payload[name])
            for name, blank in self._obs.blank.items()
        }
        return [
            [
                self._obs.join_one(
                    sender, {name: x[..., agent, place, :] for name, x in heard.items()}, obs[sender]
                )
                for place, sender in enumerate(sender for sender in agents if sender != agent)
            ]
            for agent in agents
        ]

    def post(
        self, held: Held, obs: Any, action: Any, position_m: Array = None, active: Array = None
    ) -> tuple[Any, dict[str, Array]]:
        """Check this step's values. Changes nothing.

        Args:
            position_m: The agents', [..., A, 2 or 3], without A if they have no such axis. None leaves them
                at `distance_m`.
            active: [..., A], whether each agent is there to send and to be sent to.

        Returns:
            What `deliver` takes, which may hold views of the values, and the network's inputs.
        """
        obs_parts = self._obs.split({} if obs is None else obs, self._batch)
        action_parts = self._action.split({} if action is None else action, self._batch, self._chunk)
        if held.action is not None:
            obs_parts[_ACTION_AGE] = held.action.age_s
        if held.obs is not None:
            action_parts |= {_OBS_AGE: held.obs.age_s, _OBS_STEPS: held.obs_steps}
        payloads = {
            route: {
                name: (action_parts if route == self._action_route else obs_parts)[name] for name in names
            }
            for route, names in self._carried.items()
        }
        sizes = dict.fromkeys(payloads, self._one_byte)  # the network's list of messages tells what was sent
        if self._on_board:
            sizes["peer"] = self._peer_bytes if active is None else self._peer_bytes * active
        posts, own = self._courier.post(held.state, payloads, sizes)
        if self._cell is None:
            return posts, {}
        if position_m is not None:
            lead = self._arrays.shape if self._has_agent_axis else self._batch
            if tuple(position_m.shape) not in (shapes := [(*lead, 2), (*lead, 3)]):
                raise ValueError(
                    f"position_fn returned shape {tuple(position_m.shape)}, expected one of {shapes}"
                )
            position_m = position_m.reshape(*self._batch, self._agents, -1)
        return posts, self._cell.inputs(held.drawn, position_m, active, own if self._on_board else None)

    def deliver(self, held: Held, posts: Any, outputs: Mapping[str, Array]) -> State:
        """The state after the network's step, with these outputs."""
        first = self._first_robot or 0
        agents = (*(slice(None),) * len(self._batch), slice(first, first + self._agents))
        if first:
            outputs = {name: x[agents] for name, x in outputs.items() if x.ndim > len(self._batch)}
            agents = (*agents[:-1], slice(None))
        ages = {f"age_s.{x.name}": outputs[f"{prefix(x.name)}aoi_s"][agents] + 0 for x in self.config.streams}
        return self._courier.deliver(held.state, posts, outputs) | ages

    def report(self, held: Held) -> dict[str, Array]:
        """The wrappers' `info["network"]`: arrays [..., A], or [..., A, A - 1] of an agent's peers."""
        report: dict[str, Array] = {}
        sides = {"peer": held.mail["peer"]} if self._on_board else {"obs": held.obs, "action": held.action}
        for side, mail in sides.items():
            if mail is None and self._cell is None and not (side == "obs" and self._routes.request):
                continue
            mail = self._undelayed() if mail is None else mail
            report |= {f"{side}_{field}": getattr(mail, field) for field in ("age_s", "delay_s", "empty")}
        for stream in self.config.streams:
            age_s = held.state[f"age_s.{stream.name}"]
            report[f"{stream.name}/age_s"] = (
                held.mail[stream.name].age_s if stream.name in held.mail else age_s
            )
        if self._tells_round_trip:
            report["round_trip_s"] = self._round_trip_s(held)
        if held.chunk_index is not None:
            report["chunk_dry"] = ~held.action.empty & (held.chunk_index >= self._chunk)
        if held.drawn.distance_m is not None:
            report["distance_m"] = held.drawn.distance_m[..., : self._agents]
        if held.drawn.other_robots is not None:
            report["other_robots"] = held.drawn.other_robots * self._one_byte
        return report if self._has_agent_axis else {name: x[..., 0] for name, x in report.items()}

    def _undelayed(self) -> Mail:
        zero = self._arrays.zeros(self._arrays.shape, self._arrays.xp.float32)
        return Mail({}, zero, zero, zero > 0, zero == 0)

    def _round_trip_s(self, held: Held) -> Array:
        """From the capture of the observation that the robot's action answers, to that action's arrival."""
        mail, route = held.action, self._routes.action
        if self._routes.request:
            return mail.delay_s
        xp, step_s = self._arrays.xp, self.config.control_step_ms / 1000
        posted_s = cast(self._courier.age_steps(held.state, route), xp.float32) * step_s
        trip_s = xp.where(
            mail.empty, 0, mail.payload.get(_OBS_AGE, 0) + (posted_s - mail.age_s) + mail.delay_s
        )
        return self._unless(held.at_once.get(route), trip_s, 0 if held.obs is None else held.obs.age_s)

    def ages(self, held: Held) -> Array:
        """What `observe_ages` adds: [..., A, `num_ages`], or on board each peer's age and empty flag."""
        xp = self._arrays.xp
        if self._on_board:
            return xp.stack([held.mail["peer"].age_s, cast(held.mail["peer"].empty, xp.float32)], -1)
        obs, action_age_s = held.obs or self._undelayed(), held.action.age_s
        if held.obs is not None:
            action_age_s = self._unless(
                held.at_once.get(str(self._main)), obs.payload[_ACTION_AGE], action_age_s
            )
        others = (held.mail[route].age_s for route in self._others)
        ages = xp.stack([obs.age_s, action_age_s, cast(obs.empty, xp.float32), *others], -1)
        return ages if self._has_agent_axis else ages[..., 0, :]

    def with_ages(self, held: Held, obs: Any, entry: Hashable = None) -> Any:
        """`obs` with `ages`: after each agent's float vector, or that `entry`'s, and else under "network"."""
        ages = self.ages(held)
        if isinstance(obs, list):
            return [self._obs.extended(own, ages[..., agent, :], entry) for agent, own in enumerate(obs)]
        return self._obs.extended(obs, ages, entry, self._has_agent_axis)

    def watch(self) -> Watch:
        """For NumPy outputs: an object whose `add(outputs, active)` warns once of a lasting overload."""
        return Watch(self._traffic, *self._batch)

    def try_load(self, device: Any, backend: str = "auto", *, moving: bool = False) -> None:
        """Run the load for five seconds and warn of an overload, for a caller whose step must not sync.

        Agents that are `moving` are tried at their best, beside the base station.
        """
        self._traffic.try_out(device, backend, moving)


def _check_on_board(agents: int, **served: Any) -> None:
    if ignored := [name for name, value in served.items() if value is not None]:
        raise ValueError(f"{ignored[0]} is for a policy on a server, and would be ignored with on_board")
    if agents < 2:
        raise ValueError("on_board needs two agents or more, which hear each other")
