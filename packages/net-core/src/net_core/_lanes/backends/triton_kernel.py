"""The triton backend: the whole step as one GPU kernel."""

import hashlib
import linecache
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from triton.compiler import ASTSource

from net_core._lanes.backends.caches import triton_compiled
from net_core._lanes.backends.launch import Kernel, Tensors, as_words, input_width
from net_core._lanes.backends.triton_shortcuts import shortcuts
from net_core._lanes.backends.triton_source import Tiling, kernel_source, parameters
from net_core._lanes.memory import FIXED
from net_core._lanes.trace import Program, walk

_FEW_FIELDS = 50  # in one direction's state: the levels below L2 have fewer
_MOST_SLICES = 4


def interpreting() -> bool:
    """Whether TRITON_INTERPRET is set, so that kernels run on the CPU."""
    return triton.knobs.runtime.interpret


def choose_tiling(program: Program, num_robots: int) -> Tiling:
    """Pack small fleets into one warp. Give larger ones a thread for each robot, or for several.

    Several pay where the loops' long stages run in `each`: a warp then runs those once, for its few winners.
    More resident warps hide the reductions' latency, which is worth a few spilled registers.
    """
    threads = triton.next_power_of_2(num_robots)
    if threads <= 32:
        return Tiling(32 // threads, threads, 1, 128)
    if any(
        inner.op == "each" for node in walk(program.body) if node.op == "repeat" for inner in walk(node.body)
    ):
        threads = max(threads // _MOST_SLICES, 32)
        return Tiling(1, threads, -(-num_robots // threads), 128)
    light = sum(name.startswith("uplink.") for name in program.layout.fields) < _FEW_FIELDS
    return Tiling(1, min(threads, 512), -(-threads // 512), 64 if light and threads < 512 else 128)


@triton.jit
def _first(a, b):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    return a


@triton.jit
def _vote(flags):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    """One instruction. All threads have the answer, so the reduction that makes it a scalar vanishes."""
    votes = tl.inline_asm_elementwise(
        "{ .reg .pred p; setp.ne.u32 p, $1, 0; vote.sync.any.pred p, p, -1; selp.u32 $0, 1, 0, p; }",
        "=r,r",
        [flags],
        tl.int32,
        is_pure=False,
        pack=1,
    )
    return tl.reduce(votes, 0, _first) != 0


@cache
def _define(source: str) -> Any:
    # Triton reads a kernel's text through `inspect`, which looks in `linecache`.
    path = f"<net_core step {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
    any_in_warp = (lambda flags: tl.max(flags, 0) > 0) if interpreting() else _vote
    namespace: dict[str, Any] = {"tl": tl, "any_in_warp": any_in_warp, "__name__": __name__}
    exec(compile(source, path, "exec"), namespace)
    return triton.jit(namespace["step"])


def compile_step(program: Program, num_robots: int, tiling: Tiling, target: Any = None) -> Any:
    """Compile for `target`, or for the current device. Contraction is off, so floats round as on the CPU."""
    source = ASTSource(_define(kernel_source(program, num_robots, tiling)), parameters(program))
    options = {"num_warps": tiling.warps, "num_stages": 1, "enable_fp_fusion": False}
    options |= {"maxnreg": tiling.max_registers, "sanitize_overflow": False}  # whose checks are slow to build
    with shortcuts():
        return triton.compile(source, target=target, options=options)


class TritonKernel(Kernel):
    def __init__(self, program: Program, num_robots: int, device: torch.device) -> None:
        super().__init__(program, num_robots, device)
        self._tiling = choose_tiling(program, num_robots)
        self._compiled = None
        if not interpreting():
            with torch.cuda.device(device):
                self._compiled = triton_compiled(
                    lambda: compile_step(program, num_robots, self._tiling),
                    load=lambda kernel: kernel[1, 1, 1],  # now, and not inside somebody's graph capture
                )
            self._current_stream = triton.runtime.driver.active.get_current_stream
            self._is_only_device = torch.cuda.device_count() == 1
            self._prepare_arguments()

    def _prepare_arguments(self) -> None:
        """The light levels take the host longer than the GPU, so a launch fills in only what changes."""
        program, buffers = self.program, self.program.buffers
        self._places = {buffer.name: place for place, buffer in enumerate(buffers)}
        self._width_places = {name: len(buffers) + 1 + n for n, name in enumerate(program.inputs)}
        pointers = [self.tables.get(buffer.name, self.tables[FIXED]).data_ptr() for buffer in buffers]
        self._blank = [*pointers, 0, *[0] * len(program.inputs), *program.layout.numbers]

    def __call__(self, state: Tensors, inputs: Tensors, outputs: Tensors) -> None:
        num_envs = state["env"].shape[0]
        grid = -(-num_envs // self._tiling.envs), 1, 1
        if self._compiled is None:
            tensors, widths = self.arguments(state, inputs, outputs)
            dtypes = [
                getattr(torch, buffer.dtype.replace("bool", "uint8")) for buffer in self.program.buffers
            ]
            views = [as_words(tensor, dtype) for tensor, dtype in zip(tensors, dtypes, strict=True)]
            kernel = _define(kernel_source(self.program, self.num_robots, self._tiling))
            kernel[grid](*views, num_envs, *widths, *self.program.layout.numbers)
            return
        arguments, places, index = self._blank.copy(), self._places, self.device.index
        arguments[len(places)] = num_envs
        for name in self.program.layout.buffers:
            arguments[places[name]] = state[name].data_ptr()
        for name, place in self._width_places.items():
            if name in inputs:
                arguments[places[name]], arguments[place] = inputs[name].data_ptr(), input_width(inputs[name])
        for name in self.program.outputs:
            arguments[places[name]] = outputs[name].data_ptr()
        if self._is_only_device:
            self._compiled[grid](*arguments, stream=self._current_stream(index))
            return
        with torch.cuda.device(index):
            self._compiled[grid](*arguments, stream=self._current_stream(index))
