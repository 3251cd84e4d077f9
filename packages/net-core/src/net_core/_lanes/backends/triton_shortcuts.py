"""Spares Triton's compiler work that a long, generated kernel does not need, through its private parts."""

import ast
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from triton._C.libtriton import passes
from triton.compiler import code_generator

_compiling = threading.Lock()


def _named(node: ast.AST, scope: dict[str, Any], use: type = ast.expr_context) -> dict[str, Any]:
    """The part of the scope that has this use inside the node."""
    names = {x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, use)}
    return {name: value for name, value in scope.items() if name in names}


class _Generator(code_generator.CodeGenerator):
    """Reads off the text what a loop or a branch uses and changes.

    Triton copies and compares all values in scope at each. It also builds each loop's body once more, which
    doubles with every level of nesting.
    """

    lscope: dict[str, Any]
    local_defs: dict[str, Any]

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.expr):  # its statement's location is enough
            return ast.NodeVisitor.visit(self, node)
        if not isinstance(node, ast.If | ast.While):
            return super().visit(node)
        scope, defined = self.lscope, self.local_defs
        self.lscope, self.local_defs = _named(node, scope), {}
        super().visit(node)
        self.lscope, self.local_defs = scope | self.lscope, defined | self.local_defs
        return None

    def _find_carries(
        self, node: ast.AST, liveins: dict[str, Any], ignore: Any = ()
    ) -> tuple[list, list, list]:
        carried = {name: x for name, x in _named(node, liveins, ast.Store).items() if name not in ignore}
        handles = code_generator.flatten_values_to_ir(carried.values())
        self.lscope, self.local_defs = liveins.copy(), {}
        return list(carried), handles, [value.type for value in carried.values()]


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
