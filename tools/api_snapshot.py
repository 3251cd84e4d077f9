"""Compares the public names and signatures with tests/api.json, and fails on a breaking change."""

import argparse
import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from public_api import ROOT, Signature, command_names, python_names

SNAPSHOT = ROOT / "tests" / "api.json"
Api = Mapping[str, Signature]


class Parameter(NamedTuple):
    name: str
    position: int | None
    by_name: bool
    default: str  # or "", if it is required


def current(root: Path = ROOT) -> Api:
    return dict(sorted((dict(python_names(root)) | dict(command_names(root))).items()))


def recorded() -> Api:
    return json.loads(SNAPSHOT.read_text(encoding="utf-8"))


def _parameters(signature: list[str]) -> dict[str | int, Parameter]:
    """By what a caller knows them: the name, or else the position."""
    found: dict[str | int, Parameter] = {}
    for index, text in enumerate(signature):
        if text[0] not in "/*":
            name, _, default = text.partition("=")
            by_name = "/" not in signature[index:]
            positional = not any(earlier[0] == "*" for earlier in signature[:index])
            position = len(found) if positional else None
            found[name if by_name else index] = Parameter(name, position, by_name, default)
    return found


def _signature_breaks(old: list[str], new: list[str]) -> Iterator[str]:
    yield from (f"{rest} was removed" for rest in ("*args", "**kwargs") if rest in old and rest not in new)
    unmatched = _parameters(new)
    places = {now.position: key for key, now in unmatched.items()}
    for key, was in _parameters(old).items():
        now = unmatched.pop(key if was.by_name else places.get(was.position, -1), None)
        if now is None:
            yield f"{was.name} was removed or renamed"
        elif was.position not in (None, now.position):
            yield f"{was.name} is no longer argument {was.position + 1}"
        elif was.default and not now.default:
            yield f"{was.name} is now required"
        elif was.default not in ("", now.default):
            yield f"the default of {was.name} changed from {was.default} to {now.default}"
    yield from (f"{now.name} is new and required" for now in unmatched.values() if not now.default)


def breaks(old: Api, new: Api) -> list[str]:
    """What would stop a program that was written against `old`."""
    found = []
    for name, was in old.items():
        if name not in new:
            found.append(f"{name}: removed")
        elif (was is None) != ((now := new[name]) is None):
            found.append(f"{name}: {'no longer' if now is None else 'now'} a function or class")
        elif was is not None and now is not None:
            found += [f"{name}: {reason}" for reason in _signature_breaks(was, now)]
    return found


def write(api: Api) -> None:
    lines = [f"{json.dumps(name)}: {json.dumps(signature)}" for name, signature in api.items()]
    SNAPSHOT.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true", help="add the new names and parameters, for good")
    args = parser.parse_args()
    old, new = recorded(), current()
    if found := breaks(old, new):
        sys.exit("\n".join(["These changes would break users' programs:", *found]))
    for name in (name for name in new if name not in old or old[name] != new[name]):
        added = [text for text in new[name] or () if text not in (old.get(name) or ())]
        print("recorded" if args.record else "new", name, *added)
    if args.record:
        write(new)


if __name__ == "__main__":
    main()
