"""The manual's examples run, its links lead somewhere, and its tables are those of the code."""

import re
from dataclasses import fields
from pathlib import Path

import build_docs
import field_tables
import pytest

import net_core

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("packages/*/README.md"))]
NEEDS_ISAAC_LAB = ROOT / "docs" / "isaac-lab.md"  # whose own suite runs it


def text(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", text(page), re.M | re.S)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page) and page != NEEDS_ISAAC_LAB], ids=name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, name(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_each_page_is_in_one_part_of_the_manual():
    listed = [ROOT / page for pages in build_docs.contents().values() for page in pages]
    assert sorted(listed) == sorted(ROOT.glob("docs/**/*.md"))


def test_the_quoted_level_is_the_examples():
    (quoted,) = re.findall(r"^```py\n(.*?)^```", text(ROOT / "docs/tutorials/level.md"), re.M | re.S)
    assert quoted in text(ROOT / "examples/own_level.py")


def test_the_site_reads_the_same_in_toml(tmp_path):
    page, namespace = ROOT / "docs" / "site.md", {}
    exec(next(example for example in examples(page) if "InF-DH" in example), namespace)
    (tmp_path / "site.toml").write_text(re.search(r"^```toml\n(.*?)^```", text(page), re.M | re.S)[1])
    assert net_core.load_config(tmp_path / "site.toml") == namespace["config"]


def test_the_field_tables_are_current():
    page = text(field_tables.PAGE)
    assert "| `dl_aoi_s` |" in page and field_tables.updated(page) == page, "run tools/field_tables.py"


def test_every_setting_is_documented():
    manual = "".join(
        text(ROOT / "docs" / page)
        for page in ("engine.md", "levels.md", "streams.md", "l2.md", "site.md", "trace.md", "wifi.md")
    )
    names = [name for name in net_core.__all__ if name.endswith("Config")]
    groups = [getattr(net_core, name) for name in (*names, "Box", "RadioMap", "Trace")]
    assert not [spec.name for group in groups for spec in fields(group) if f"`{spec.name}`" not in manual]
