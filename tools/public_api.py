"""Reads the packages' public names and signatures from their source, which needs none of their libraries."""

import argparse
import ast
import pkgutil
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import griffe

ROOT = Path(__file__).parents[1]
# A name's parameters, written as in a `def`: ["a", "/", "b=1", "*", "c=None"]. None if it cannot be called.
Signature = list[str] | None
Entries = Iterator[tuple[str, Signature]]
_Kind = griffe.ParameterKind
_SPECIAL = {"__call__", "__contains__", "__enter__", "__getitem__", "__iter__", "__len__", "__next__"}


def load(root: Path) -> list[griffe.Module]:
    sources = sorted(root.glob("packages/*/src"))
    loader = griffe.GriffeLoader(search_paths=sources, allow_inspection=False)
    return [loader.load(init.parent.name) for source in sources for init in source.glob("*/__init__.py")]


def modules(module: griffe.Module) -> Iterator[griffe.Module]:
    """This module, and those below it whose names have no underscore in front."""
    yield module
    for name, member in sorted(module.members.items()):
        if not name.startswith("_") and not member.is_alias and member.is_module:
            yield from modules(member)


def exports(module: griffe.Module) -> dict[str, Any]:
    """What `__all__` names, and what a package imports on first use. Without `__all__`, what is defined."""

    def public(name: str, member: Any) -> bool:
        if module.exports is None:
            return not name.startswith("_") and not member.is_alias
        return name in module.exports or (module.is_init_module and member.is_alias and not member.runtime)

    found = {name: member for name, member in module.members.items() if public(name, member)}
    return {name: member for name, member in found.items() if not member.is_module}


def python_names(root: Path) -> Entries:
    for module in (module for package in load(root) for module in modules(package)):
        yield module.path, None
        for name, member in exports(module).items():
            yield from _entries(f"{module.path}.{name}", member)


def _entries(path: str, member: Any) -> Entries:
    member = member.final_target if member.is_alias else member
    if not member.is_class:
        yield path, _parameters(member) if member.is_function else None
        return
    yield path, _constructor(member)
    for owner in (member, *member.mro()):
        for base in owner.bases:
            if "._" not in (name := getattr(base, "canonical_path", base)):
                yield f"{path} is a {name.rpartition('.')[2]}", None
        yield from ((f"{path}.{name}", None) for name in _instance_attributes(owner))
    for name, part in member.all_members.items():
        if name in _SPECIAL or not name.startswith("_"):
            yield from _entries(f"{path}.{name}", part)


def _instance_attributes(owner: griffe.Class) -> set[str]:
    """Also those that are assigned several at once, which griffe passes over."""
    return {
        node.attr
        for node in ast.walk(ast.parse(owner.source))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if ast.unparse(node.value) == "self" and not node.attr.startswith("_")
    }


def _constructor(owner: griffe.Class) -> Signature:
    if "__init__" in owner.all_members:  # griffe writes one for a dataclass
        return _parameters(owner.all_members["__init__"])
    is_tuple = "NamedTuple" in map(str, owner.bases)
    if not (owner.decorators or is_tuple):
        return []
    fields = [x for name, x in owner.attributes.items() if "property" not in x.labels and name[0] != "_"]
    star = ["*"] * (bool(owner.bases) and not is_tuple)  # another library's fields take the first places
    return star + [field.name + _default(field.value, owner) for field in fields]


def _parameters(function: griffe.Function) -> list[str]:
    bound = function.parent.is_class and "staticmethod" not in function.labels
    kinds: dict[Any, list[str]] = {kind: [] for kind in _Kind}
    for parameter in list(function.parameters)[bound:]:
        kinds[parameter.kind].append(parameter.name + _default(parameter.default, function.parent))
    only, either, rest, named, more = kinds.values()  # in the order of a `def`
    star = ["*args"] if rest else ["*"] * bool(named)
    return [*only, *["/"] * bool(only), *either, *star, *named, *["**kwargs"] * bool(more)]


def _default(value: Any, scope: griffe.Object) -> str:
    """An equals sign and the default, seen through a named constant or the call that declares a field."""
    if value is None:
        return ""
    if isinstance(value, griffe.ExprCall) and str(value.function) == "setting":
        return _default(value.arguments[0], scope)
    if isinstance(value, griffe.ExprName) and "." in value.canonical_path:
        try:
            target = scope.modules_collection[value.canonical_path]
        except KeyError:  # from another library
            return f"={value}"
        if target.is_attribute and not isinstance(target.value, griffe.ExprCall):  # PROTOCOL moves on
            return _default(target.value, scope)
    return f"={value}"


def command_names(root: Path) -> Entries:
    """The extras and the commands. Only this imports the packages: each command as far as its parser."""
    for path in sorted([root / "pyproject.toml", *root.glob("packages/*/pyproject.toml")]):
        project = tomllib.loads(path.read_text(encoding="utf-8"))["project"]
        yield from ((f"{project['name']}[{x}]", None) for x in project.get("optional-dependencies", ()))
        for name, entry_point in project.get("scripts", {}).items():
            yield from parser_names(name, _parser(entry_point))


def _parser(entry_point: str) -> argparse.ArgumentParser:
    class Parsing(BaseException):
        pass

    with (
        mock.patch("sys.argv", [entry_point]),  # or the command would read this program's arguments
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True) as parse,
    ):
        parse.side_effect = Parsing
        try:
            pkgutil.resolve_name(entry_point)()
        except Parsing:
            return parse.call_args.args[0]
    raise RuntimeError(f"{entry_point} did not call argparse")


def parser_names(command: str, parser: argparse.ArgumentParser) -> Entries:
    """A command reads as a function: its arguments are positional, and its options keywords."""
    arguments, options = [], []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subcommand in action.choices.items():
                yield from parser_names(f"{command} {name}", subcommand)
        elif not isinstance(action, argparse._HelpAction):
            for name in action.option_strings or [action.dest]:
                default = "" if action.required else f"={action.default!r}"
                (options if action.option_strings else arguments).append(name + default)
                yield from ((f"{command} {name} {choice}", None) for choice in action.choices or ())
    yield command, [*arguments, "/", "*", *options]
