"""A level with its config, traced: all that the model declares, and the program of one step."""

from dataclasses import dataclass, replace
from functools import lru_cache

from net_core._config.config import NRConfig, check_level
from net_core._config.site import background_users
from net_core._lanes import Machine
from net_core._lanes.memory import Buffer
from net_core._lanes.trace import Program, trace
from net_core._model.clock import Clock, start_episode
from net_core._model.parameters import Parameter, Parameters
from net_core._model.ports import Ports, common_ports, read_health, stream_ports, write_blank
from net_core._model.registry import Level, level_named
from net_core._model.step import Step
from net_core._model.traffic.edge import Edge, edge_parameters
from net_core._model.traffic.sources import stream_parameters
from net_wire import Field


@dataclass(frozen=True)
class Spec:
    """Two specs whose programs differ only in their numbers and tables share a compiled kernel.

    Attributes:
        parameters: Those that the level reads with this config, by name.
    """

    level: Level
    config: NRConfig
    messages: bool
    ports: Ports
    parameters: dict[str, Parameter]
    program: Program


def make_spec(level: str, config: NRConfig, messages: bool) -> Spec:
    check_level(level, config)
    return _traced(level_named(level), config, bool(messages))


@lru_cache(maxsize=64)
def _traced(level: Level, config: NRConfig, messages: bool) -> Spec:
    ports = common_ports(config, messages).joined(stream_ports(config, messages)).joined(level.ports(config))
    declared = [*level.parameters(config), *stream_parameters(config), *edge_parameters(config)]

    def model(k: Machine) -> None:
        with k.holding():
            key = start_episode(k)
            if level.serve is None:
                for field in ports.outputs.values():
                    write_blank(k, field)
                return
            with k.holding():
                clock, parameters = Clock(k, config, key), Parameters(k, key, declared)
                step = Step(k, config, ports, clock, parameters, key, read_health(k, ports))
                budget = level.channel(step)
            k.output("fault").set(0, ~step.healthy)
            level.serve(replace(step, edge=config.edge and Edge(step, config.edge)), budget)

    inputs, outputs = ({x.name: _buffer(x, config) for x in side.values()} for side in ports[:2])
    program = trace(model, inputs, outputs, len(background_users(config.site)))
    read = [x for x in declared if x.ranges(x.value).keys() <= program.layout.fields.keys()]
    return Spec(level, config, messages, ports, {x.name: x for x in read}, program)


def _buffer(field: Field, config: NRConfig) -> Buffer:
    widest = field.shapes(1, config.queue_depth)[-1]
    return Buffer(field.name, field.dtype, "rows" if widest else "env", widest[1] if len(widest) == 2 else 1)
