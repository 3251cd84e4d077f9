"""Spares Triton's compiler work that a long, generated kernel does not need, through its private parts."""

import ast
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from triton._C.libtriton import passes
from triton.compiler import code_generator

_compiling = threading.Lock()


def _assigned(node: ast.AST, scope: dict[str, Any]) -> dict[str, Any]:
    """The part of the scope that is set inside the node."""
    names = {x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    return {name: value for name, value in scope.items() if name in names}


class _Generator(code_generator.CodeGenerator):
    """Reads off the text what a loop or a branch changes.

    Triton builds each loop's body once more to find out, which doubles with every level of nesting, and then
    compares all values in scope.
    """

    def _find_carries(
        self, node: ast.AST, liveins: dict[str, Any], ignore: Any = ()
    ) -> tuple[list, list, list]:
        carried = {name: value for name, value in _assigned(node, liveins).items() if name not in ignore}
        handles = code_generator.flatten_values_to_ir(carried.values())
        self.lscope = liveins.copy()
        self.local_defs: dict[str, Any] = {}
        return list(carried), handles, [value.type for value in carried.values()]

    def visit_then_else_blocks(self, node: ast.If, liveins: dict[str, Any], *blocks: Any) -> Any:
        return super().visit_then_else_blocks(
            node, liveins if node.orelse else _assigned(node, liveins), *blocks
        )


@contextmanager
def shortcuts() -> Iterator[None]:
    """For what this thread compiles inside.

    The coalescing pass is left out too: the accesses are laid out already, and it would take minutes.
    """
    with _compiling:
        add_pass, generator, ours = (
            passes.ttgpuir.add_coalesce,
            code_generator.CodeGenerator,
            threading.get_ident(),
        )

        def choose(*args: Any, **options: Any) -> Any:
            return (_Generator if threading.get_ident() == ours else generator)(*args, **options)

        passes.ttgpuir.add_coalesce = lambda manager: threading.get_ident() == ours or add_pass(manager)
        code_generator.CodeGenerator = choose
        try:
            yield
        finally:
            passes.ttgpuir.add_coalesce, code_generator.CodeGenerator = add_pass, generator
