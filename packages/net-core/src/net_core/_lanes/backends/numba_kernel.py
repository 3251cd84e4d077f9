"""The numba backend: the whole step compiled for the CPU, threaded over environments and cached on disk."""

import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import binding, ir
from numba.extending import intrinsic

from net_core._lanes.backends.caches import numba_compiled
from net_core._lanes.backends.launch import Kernel, Tensors
from net_core._lanes.backends.llvm_source import LANES, function_source
from net_core._lanes.trace import Program

_VECTORS_PER_THREAD = 48  # with less work than this, waking a thread costs more than it saves
_SIGNATURE = "void(int64[::1], int32[::1], int64, int64, int32)"
_sources: dict[str, str] = {}


@intrinsic(prefer_literal=True)
def _step_env(
    context: Any, name: Any, buffers: Any, numbers: Any, scratch: Any, env: Any, robots: Any
) -> Any:
    """Link the generated function of this name into the caller, and call it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        module = binding.parse_assembly(_sources[name.literal_value])
        module.triple, module.data_layout = builder.module.triple, builder.module.data_layout
        context.active_code_library.add_llvm_module(module)
        arrays = [context.make_array(signature.args[i])(context, builder, args[i]).data for i in (1, 2, 3)]
        operands = [*arrays, *args[4:]]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(ir.Function(builder.module, kind, name.literal_value), operands)

    return numba.void(name, buffers, numbers, scratch, env, robots), generate


@cache
def _compile(source: str, scratch_vectors: int) -> Callable[..., None]:
    name = f"step_{hashlib.sha256(source.encode()).hexdigest()[:20]}"
    _sources[name] = source.replace("@step(", f"@{name}(")

    def run(buffers: np.ndarray, numbers: np.ndarray, first_env: int, end_env: int, robots: int) -> None:
        scratch = np.zeros(scratch_vectors * (robots + LANES), np.int32)
        for env in range(first_env, end_env):
            _step_env(name, buffers, numbers, scratch, env, robots)  # type: ignore[call-arg]

    run.__qualname__ = name  # names the cache file
    return numba_compiled(run, _SIGNATURE)


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """Worker threads. Unlike numba's own, these can be called from several threads and after a fork."""
    return ThreadPoolExecutor(thread_name_prefix="net_core")


class NumbaKernel(Kernel):
    """Uses as many threads as torch does: see `torch.set_num_threads`."""

    def __init__(self, program: Program, num_robots: int, device: torch.device) -> None:
        super().__init__(program, num_robots, device)
        self._run = _compile(*function_source(program))
        self._numbers = np.array(program.layout.numbers, np.int32)

    def __call__(self, state: Tensors, inputs: Tensors, outputs: Tensors) -> None:
        tensors, widths = self.arguments(state, inputs, outputs)
        buffers = np.array([tensor.data_ptr() for tensor in tensors] + widths, np.int64)
        num_envs, robots = tensors[0].shape[0], self.num_robots
        threads = min(
            num_envs * -(-robots // LANES) // _VECTORS_PER_THREAD, num_envs, torch.get_num_threads()
        )
        if threads < 2:
            self._run(buffers, self._numbers, 0, num_envs, robots)
            return
        cuts = [num_envs * part // threads for part in range(threads + 1)]
        submit = _pool(os.getpid()).submit
        others = [
            submit(self._run, buffers, self._numbers, *cuts[part : part + 2], robots)
            for part in range(1, threads)
        ]
        try:
            self._run(buffers, self._numbers, 0, cuts[1], robots)
        finally:  # the tensors must outlive every worker, also after Ctrl-C
            for other in others:
                other.result()
