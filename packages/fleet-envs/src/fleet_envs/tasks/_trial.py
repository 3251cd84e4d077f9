"""A task's first steps, in torch at level ORACLE, with a look at all that it returns.

This also shows what a task need not declare: its observation's size, its reward's terms and its payloads.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from fleet_envs.tasks._arrays import map_state, named_leaves
from fleet_envs.tasks._blame import blamed
from fleet_envs.tasks._checks import suggestion
from fleet_envs.tasks._declarations import wrong_declarations
from fleet_envs.tasks._mail import carried, empty_mail, with_mail
from fleet_envs.tasks._network import network_config
from fleet_envs.tasks._protocol import Command, Scene, Task, Usage
from fleet_envs.tasks._step import draw_count, network_inputs, payloads_of, shaped
from net_core import NetModule

FLOAT = (torch.float32,)
PAYLOAD_TYPES = (torch.float32, torch.float16, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)

Size = int | str  # a letter stands for any size


class Call(NamedTuple):
    """One call of a task's method."""

    method: str
    arguments: tuple[Any, ...]
    result: Any


def invoke(task: Task, method: str, arguments: tuple[Any, ...]) -> Any:
    """Call a method as a simulator does."""
    if method == "reward":
        arguments = *arguments[:3], task.news(arguments[3]), arguments[4]
    return getattr(task, method)(*arguments)


class _Watched(Mapping[str, torch.Tensor]):
    """The network's outputs, and which of them were read."""

    def __init__(self, outputs: Mapping[str, torch.Tensor]) -> None:
        self._outputs = outputs
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> torch.Tensor:
        if name not in self._outputs:
            hint = suggestion(str(name), self._outputs) or f" There are {', '.join(self._outputs)}."
            if str(name).endswith(("/payload", "/empty")):
                hint += " A stream has a payload only if `act` puts one in Command.payloads."
            raise KeyError(f"the network has no output {name!r}.{hint}")
        self.read.add(name)
        return self._outputs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __len__(self) -> int:
        return len(self._outputs)


class Trial:
    """Raises ValueError at the task's first mistake.

    Attributes:
        calls: The latest of each method.
    """

    def __init__(self, task: Task) -> None:
        if wrong := list(wrong_declarations(task)):
            raise ValueError("\n".join(wrong))
        self._task, self._name, self._robots = task, type(task).__name__, task.num_robots
        self._envs = 7 if task.num_robots != 7 else 9  # unlike the other axes
        self._generator = torch.Generator().manual_seed(0)
        self.calls: dict[str, Call] = {}

    @torch.no_grad()
    def play(self, steps: int) -> None:
        """Take random actions, and give the task what the steps show of it."""
        task = self._task
        state, position_m = self._call("spawn", self._uniform(task.spawn_draws), parts="state, position_m")
        self._check_state("spawn", state, state)
        self._check("spawn", "position_m", position_m, ("R", 2))
        if position_m.min() < 0 or position_m.max() > task.arena_m:
            raise self._mistake("spawn", f"positions off the floor, which spans 0 to {task.arena_m:g} m")
        self._learn_traffic(self._act(state, position_m, self._uniform(task.step_draws))[1])
        with blamed(f"building the network of {self._name}"):
            config = network_config(task, "ORACLE", None)
            net = NetModule("ORACLE", self._envs, self._robots, "cpu", config, "reference")
        mail = empty_mail(task, config, position_m)
        self._observe(state, position_m, with_mail(net.blank_outputs(), mail))
        for _ in range(steps):
            uniform = self._uniform(task.step_draws)
            state, command = self._act(state, position_m, uniform)
            start_m, position_m = position_m, position_m + task.control_step_ms / 1000 * command.velocity_mps
            with blamed(f"the network, given the command of {self._name}.act,"):
                outputs = net.step(**network_inputs(task, command, position_m))
                mail = carried(task, mail, payloads_of(command), outputs)
            state = self._reward(state, start_m, position_m, with_mail(outputs, mail), uniform)
            self._observe(state, position_m, with_mail(outputs, mail))
        self._check_scene(self._call("scene", state))

    def _act(self, state: Any, position_m: torch.Tensor, uniform: torch.Tensor) -> tuple[Any, Any]:
        action = 2 * self._uniform((self._robots, self._task.robot_action_size)) - 1
        after, command = self._call("act", state, position_m, action, uniform, parts="state, command")
        self._check_state("act", after, state)
        if "velocity_mps" not in getattr(command, "_fields", ()):
            raise self._mistake("act", f"a command of type {type(command).__name__}; expected a Command")
        self._check("act", "velocity_mps", command.velocity_mps, ("R", 2))
        for name, offer in self._by_stream(command, "streams").items():
            if not isinstance(offer, int):
                self._check(
                    "act", f"streams[{name!r}]", offer, ("R",), (torch.bool, torch.int32, torch.int64)
                )
        for name, payload in self._by_stream(command, "payloads").items():
            self._check("act", f"payloads[{name!r}]", payload, ("R", "P"), PAYLOAD_TYPES)
        return after, command

    def _by_stream(self, command: Any, field: str) -> Mapping[str, Any]:
        values, known = getattr(command, field, {}), [stream.name for stream in self._task.streams]
        if not isinstance(values, Mapping):
            raise self._mistake("act", f"{field} of type {type(values).__name__}; expected a dict by stream")
        for name in values.keys() - known:
            hint = suggestion(str(name), known)
            raise self._mistake("act", f"{field}[{name!r}], which is not in {self._name}.streams.{hint}")
        return values

    def _learn_traffic(self, command: Any) -> None:
        payloads = {name: torch.zeros_like(x[0, 0]).numpy() for name, x in payloads_of(command).items()}
        usage = Usage(payloads, (), unnamed=not set(command._fields) <= set(Command._fields))
        vars(self._task)["_usage"] = usage
        sized = {stream.name for stream in self._task.streams if stream.size_bytes is not None} | {*payloads}
        for name, offer in getattr(command, "streams", {}).items():
            if name not in sized and torch.as_tensor(offer).dtype == torch.bool:
                raise self._mistake(
                    "act", f"bools in streams[{name!r}], which has neither size_bytes nor a payload"
                )

    def _reward(self, state: Any, *rest: Any) -> Any:
        after, reward, terms = self._call("reward", state, *rest, parts="state, reward, terms")
        self._check_state("reward", after, state)
        self._check("reward", "reward", reward, ("R",))
        if not isinstance(terms, Mapping) or not terms or not all(isinstance(name, str) for name in terms):
            raise self._mistake("reward", 'no named terms; expected a dict such as {"progress": reward}')
        for name, term in terms.items():
            self._check("reward", f"terms[{name!r}]", term, ("R",))
        scale = float(torch.stack([*terms.values()]).abs().max())
        if not torch.allclose(sum(terms.values(), -reward), 0 * reward, atol=1e-4 * scale):
            raise self._mistake("reward", "terms that do not sum to the reward")
        self._learn("reward_terms", tuple(terms), "reward")
        if (term := self._task.headline.term) not in (None, *terms):
            raise ValueError(
                f"{self._name}.headline is of the term {term!r}; expected one of {', '.join(terms)}, or None"
            )
        return after

    def _observe(self, state: Any, position_m: torch.Tensor, outputs: Mapping[str, torch.Tensor]) -> None:
        task = self._task
        observation = self._call("observe", state, position_m, outputs)
        self._check("observe", "an observation", observation, ("R", "n"))
        self._learn("robot_observation_size", observation.shape[-1], "observe")
        vars(task)["_usage"] = task._usage._replace(observed=tuple(sorted(self._read)))
        action = self._call("scripted_policy", observation)
        self._check("scripted_policy", "an action", action, ("R", task.robot_action_size))

    def _learn(self, attribute: str, found: Any, method: str) -> None:
        declared = getattr(self._task, attribute, found)
        if set(declared) != set(found) if isinstance(found, tuple) else declared != found:
            raise self._mistake(method, f"what makes {attribute} {found!r}, but it is {declared!r}")
        vars(self._task)[attribute] = declared

    def _call(self, method: str, *arguments: Any, parts: str = "") -> Any:
        """The method works on copies, which must stay as they were."""
        copies = map_state(torch.clone, arguments)
        at = {"observe": 2, "reward": 3}.get(method)
        given = tuple(_Watched(x) if index == at else x for index, x in enumerate(copies))
        with blamed(f"{self._name}.{method}"):
            result = invoke(self._task, method, given)
        self._read = set() if at is None else given[at].read
        before, after = (dict(named_leaves(x, "")) for x in (arguments, copies))
        if before.keys() != after.keys() or not all(_same(x, after[name]) for name, x in before.items()):
            raise ValueError(f"{self._name}.{method} changes an argument in place; expected new arrays")
        if parts and (type(result) is not tuple or len(result) != parts.count(",") + 1):
            what = f"{len(result)} values" if type(result) is tuple else f"one {type(result).__name__}"
            raise self._mistake(method, f"{what}; expected ({parts})")
        self.calls[method] = Call(method, arguments, result)
        return result

    def _check_state(self, method: str, state: Any, before: Any) -> None:
        now, then = (dict(named_leaves(x, "state")) for x in (state, before))
        if now.keys() != then.keys():
            raise self._mistake(method, f"a state of {', '.join(now)}; `spawn` gave {', '.join(then)}")
        for name, array in now.items():
            if not isinstance(array, torch.Tensor):
                raise self._mistake(
                    method,
                    f"{name} of type {type(array).__name__}; expected a NamedTuple, tuple or dict of arrays "
                    "of its arguments' library",
                )
            self._check(method, name, array, tuple(then[name].shape[1:]), (then[name].dtype,), finite=False)

    def _check_scene(self, scene: Any) -> None:
        if not isinstance(scene, Scene):
            raise self._mistake("scene", f"one {type(scene).__name__}; expected a Scene")
        for name in ("goal_m", "disc_m"):
            if getattr(scene, name) is not None:
                self._check("scene", name, getattr(scene, name), ("N", 2))
        discs = 0 if scene.disc_m is None else scene.disc_m.shape[1]
        if discs or scene.disc_radius_m is not None:
            self._check("scene", "disc_radius_m", scene.disc_radius_m, (discs,))
        if scene.disc_known is not None:
            self._check("scene", "disc_known", scene.disc_known, (discs,), (torch.bool,))

    def _check(
        self,
        method: str,
        name: str,
        array: Any,
        sizes: tuple[Size, ...],
        dtypes: tuple[torch.dtype, ...] = FLOAT,
        finite: bool = True,
    ) -> None:
        if not isinstance(array, torch.Tensor):
            raise self._mistake(
                method, f"{name} of type {type(array).__name__}; expected an array of its arguments' library"
            )
        wanted = self._envs, *(self._robots if size == "R" else size for size in sizes)
        fits = (isinstance(want, str) or want == got for want, got in zip(wanted, array.shape, strict=True))
        if array.dim() != len(wanted) or not all(fits):
            raise self._mistake(
                method,
                f"{name} of shape {list(array.shape)} for {self._envs} environments of R = {self._robots} "
                f"robots; expected [{', '.join(map(str, ('...', *sizes)))}]",
            )
        if array.dtype not in dtypes:
            got, *good = (str(dtype).removeprefix("torch.") for dtype in (array.dtype, *dtypes))
            raise self._mistake(method, f"{name} of dtype {got}; expected {' or '.join(good)}")
        if finite and not array.isfinite().all():
            raise self._mistake(method, f"{name} with values that are not finite")

    def _mistake(self, method: str, what: str) -> ValueError:
        return ValueError(f"{self._name}.{method} returns {what}")

    def _uniform(self, draws: int | tuple[int, ...]) -> torch.Tensor:
        flat = torch.rand(self._envs, draw_count(draws), generator=self._generator, dtype=torch.float32)
        return shaped(flat, draws)


def _same(a: torch.Tensor, b: Any) -> bool:
    return isinstance(b, torch.Tensor) and a.shape == b.shape and bool(((a == b) | (a != a) & (b != b)).all())
