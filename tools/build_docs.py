"""Builds the manual into build/site, and fails on any warning, such as a broken link.

The pages keep their places in the repository, so one relative link serves both.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import public_api
from public_api import ROOT

BUILD = ROOT / "build"
PAGES = BUILD / "pages"
README = Path("README.md")
API = Path("docs/api.md")


def links(page: Path, text: str) -> list[Path]:
    """The files of the repository that this text of a page links to."""
    paths = (os.path.normpath(page.parent / path) for path in re.findall(r"\]\(([^)#:]+)[)#]", text))
    return [Path(path) for path in paths if (ROOT / path).is_file() and not path.startswith("..")]


def contents() -> dict[str, list[Path]]:
    """The parts of the manual and their pages, as the README lists them."""
    manual = (ROOT / README).read_text(encoding="utf-8").partition("\n## Manual\n")[2]
    tables = re.findall(r"^### (.*)\n\n((?:\|.*\n)+)", manual, re.M)
    return {title: links(README, table) for title, table in tables}


def gather() -> None:
    """Copy the README, and all that can be reached from it."""
    files = [README]
    for file in files:  # which grows
        (PAGES / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / file, PAGES / file)
        if file.suffix == ".md":
            linked = links(file, (ROOT / file).read_text(encoding="utf-8"))
            files += [path for path in dict.fromkeys(linked) if path not in files]


def write_reference() -> list[Path]:
    """One page for each public module, with the names that no earlier page has."""
    pages, seen, index = [], set(), ["", "## Modules", ""]
    (PAGES / API.with_suffix("")).mkdir()
    for module in (module for package in public_api.load(ROOT) for module in public_api.modules(package)):
        targets = {name: x.canonical_path for name, x in public_api.exports(module).items()}
        own = {name: path for name, path in targets.items() if path.startswith(f"{module.package.name}.")}
        if not (new := [name for name, path in own.items() if path not in seen]):
            continue
        seen.update(own.values())
        summary = module.docstring.value if module.docstring else ""
        parts = [f"# {module.path}", summary]
        if borrowed := [f"[`{name}`][{path}]" for name, path in targets.items() if name not in own]:
            parts.append(f"Also here: {', '.join(borrowed)}.")
        parts += [f"::: {module.path}.{name}" for name in new]
        pages.append(API.with_suffix("") / f"{module.path}.md")
        (PAGES / pages[-1]).write_text("\n\n".join(parts), encoding="utf-8")
        index.append(f"- [`{module.path}`](api/{pages[-1].name}): {summary.partition(chr(10))[0]}")
    with (PAGES / API).open("a", encoding="utf-8") as page:
        page.write("\n".join(index))
    return pages


def main() -> None:
    shutil.rmtree(PAGES, ignore_errors=True)
    gather()
    parts = contents() | {"Modules": write_reference()}
    config = tomllib.loads((ROOT / "docs/zensical.toml").read_text(encoding="utf-8"))["project"]
    config["nav"] = [{"Home": README.name}]
    config["nav"] += [{title: [page.as_posix() for page in pages]} for title, pages in parts.items()]
    sources = [str(path) for path in ROOT.glob("packages/*/src")]
    config["plugins"]["mkdocstrings"]["handlers"]["python"]["paths"] = sources
    (BUILD / "mkdocs.yml").write_text(json.dumps(config), encoding="utf-8")
    command = [sys.executable, "-m", "zensical", "build", "--clean", "--strict"]
    sys.exit(subprocess.run(command, cwd=BUILD).returncode)


if __name__ == "__main__":
    main()
