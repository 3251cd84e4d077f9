"""Hands XLA's buffers to an engine: no copy, on XLA's stream, and recorded in XLA's CUDA graphs."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.experimental.buffer_callback import buffer_callback

from net_core import Engine, Recorder
from net_wire import Version, check_protocol

PROTOCOL = Version(1, 0)

Arrays = dict[str, jax.Array]
Tensors = dict[str, torch.Tensor]


def connect(engine: Engine) -> None:
    check_protocol("net-mjx", PROTOCOL)
    check_protocol("net-mjx", PROTOCOL, "net-core", engine.protocol)


def torch_device(device: Any) -> torch.device:
    """The torch name of a JAX device."""
    if device.platform not in ("cpu", "gpu"):
        raise ValueError(f"JAX runs on a {device.platform}, expected a CPU or a CUDA GPU")
    return torch.device("cuda", device.local_hardware_id) if device.platform == "gpu" else torch.device("cpu")


def checked_inputs(engine: Engine, inputs: Mapping[str, Any], batch: tuple[int, ...]) -> Arrays:
    """The inputs that are not None, without gradients. Values are checked too where that needs no sync."""
    inputs = dict(inputs)
    if (streams := inputs.pop("streams", None)) is not None:
        inputs |= _stream_inputs(streams, (*batch, engine.num_robots))
    given = {name: jnp.asarray(value) for name, value in inputs.items() if value is not None}
    engine.check_names(given)
    for name, array in given.items():
        field = engine.inputs[name]
        shapes = [(*batch, *shape) for shape in field.shapes(engine.num_robots, engine.config.queue_depth)]
        if array.shape not in shapes:
            expected = " or ".join(str(list(shape)) for shape in shapes)
            raise ValueError(f"{name} has shape {list(array.shape)}, expected {expected}")
        if array.dtype.name not in (field.dtype, field.dtype.replace("32", "64")):  # as under jax_enable_x64
            raise TypeError(f"{name} has dtype {array.dtype}, expected {field.dtype}")
        if engine.device.type == "cpu" and not isinstance(array, jax.core.Tracer):
            engine.check_values(name, np.asarray(array))
        if array.dtype == np.float64:  # the engine itself takes int64
            given[name] = array.astype(field.dtype)
    return jax.lax.stop_gradient(given)


def _stream_inputs(streams: Mapping[str, Any], shape: tuple[int, ...]) -> Arrays:
    """Bools say who sends, and integers how much. One value stands for every robot's."""
    if not isinstance(streams, Mapping):
        raise TypeError(f"streams is a {type(streams).__name__}, expected a dict by the streams' names")
    inputs = {}
    for name, value in streams.items():
        if value is not None:
            with jax.ensure_compile_time_eval():  # so that a number's value is checked, also under jit
                array = jnp.asarray(int(value) if isinstance(value, float) and value.is_integer() else value)
                array = array if array.ndim else jnp.broadcast_to(array, shape)
            inputs[f"{name}/{'send' if array.dtype == bool else 'send_bytes'}"] = array
    return inputs


def blank_outputs(engine: Engine, batch: tuple[int, ...]) -> Arrays:
    sizes = engine.num_robots, engine.config.queue_depth
    return {
        name: jnp.full((*batch, *field.shapes(*sizes)[0]), field.blank, field.dtype)
        for name, field in engine.outputs.items()
    }


@contextmanager
def recorded(engine: Engine, path: Any, **options: Any) -> Iterator[Recorder]:
    """Record the launches that JAX dispatches inside the block, and no others."""
    _finish()
    with engine.record(path, **options) as recorder:
        _retrace(engine)
        try:
            yield recorder
        finally:
            _finish()
            _retrace(engine)
    if not recorder.steps and engine.level != "off":
        warnings.warn(f"{path} has no steps: no batch of its number of environments ran", stacklevel=3)


def _finish() -> None:
    """Wait for the programs in flight. A pure callback is no effect, so only its results tell."""
    jax.effects_barrier()
    for array in jax.live_arrays():
        with suppress(RuntimeError):  # a failed program raises where its result is used
            array.block_until_ready()


def _retrace(engine: Engine) -> None:
    """A launch in XLA's CUDA graph runs no Python, so programs must be traced anew to start or stop that."""
    if engine.backend == "triton":
        jax.clear_caches()


def call(
    engine: Engine,
    launch: Callable[[Tensors, Tensors, Tensors], None],
    state: Arrays,
    inputs: Arrays,
    batch: tuple[int, ...],
    *,
    only_launches: bool,
    has_side_effect: bool = False,
) -> tuple[Arrays, Arrays]:
    """Put `launch(state, inputs, outputs)` into the JAX program, once for a whole vmapped batch.

    Args:
        engine: Gives the outputs' shapes.
        launch: Gets views of XLA's buffers, with all batch axes flattened into one.
        state: Updated in place.
        inputs: From `checked_inputs`.
        batch: The leading axes that the arrays have here; `vmap` adds its own.
        only_launches: Whether `launch` does nothing but launch a kernel, so that XLA may record it once.
        has_side_effect: Whether it must run even if nothing uses its results.
    """

    def callback(context: Any, results: tuple[dict, dict], *operands: Any) -> None:
        axes = len(results[1]["fault"].shape) - 1
        groups = [
            {name: _flat_view(buffer, axes) for name, buffer in group.items()}
            for group in (results[0], operands[-1], results[1])
        ]
        fault = groups[2]["fault"]
        if len(fault):
            with _on_stream(context, fault):
                launch(*groups)

    shapes = jax.eval_shape(lambda: blank_outputs(engine, batch))
    results = buffer_callback(
        callback,
        ({name: jax.ShapeDtypeStruct(array.shape, array.dtype) for name, array in state.items()}, shapes),
        has_side_effect=has_side_effect,
        vmap_method="broadcast_all",
        input_output_aliases={index: index for index in range(len(state))},
        command_buffer_compatible=only_launches and not engine.recording,
    )(*jax.tree.leaves(state), inputs)
    return _varying_as((state, inputs), results)


def params(engine: Engine, env: jax.Array) -> Arrays:
    """Put `engine.params` into the JAX program, for a state's `env` buffer [..., width]."""

    def callback(context: Any, results: dict, buffer: Any) -> None:
        axes = len(buffer.shape) - 1
        rows = _flat_view(buffer, axes)
        if len(rows):
            with _on_stream(context, rows):
                for name, values in engine.params({"env": rows}).items():
                    _flat_view(results[name], axes).copy_(values)

    example = engine.params({"env": torch.from_numpy(engine.first_state()["env"])[None]})
    shapes = {
        name: jax.ShapeDtypeStruct((*env.shape[:-1], *x.shape[1:]), jnp.float32)
        for name, x in example.items()
    }
    return (
        _varying_as(env, buffer_callback(callback, shapes, vmap_method="broadcast_all")(env))
        if shapes
        else {}
    )


def _on_stream(context: Any, tensor: torch.Tensor) -> AbstractContextManager:
    if not tensor.is_cuda:
        return nullcontext()
    return torch.cuda.stream(torch.cuda.ExternalStream(context.stream, tensor.device))


def _varying_as(operands: Any, results: Any) -> Any:
    """Inside shard_map, the results differ between shards wherever an operand does."""
    varying = frozenset().union(*map(_varying_axes, jax.tree.leaves(operands)))
    return jax.lax.pcast(results, tuple(varying), to="varying") if varying else results


def _varying_axes(array: jax.Array) -> frozenset:
    kind: Any = jax.typeof(array)
    return kind.vma if jax.__version_info__ < (0, 10) else kind.manual_axis_type.varying


def _flat_view(buffer: Any, batch_axes: int) -> torch.Tensor:
    tensor = torch.from_dlpack(buffer)
    return tensor if batch_axes == 1 else tensor[None].flatten(0, batch_axes)
