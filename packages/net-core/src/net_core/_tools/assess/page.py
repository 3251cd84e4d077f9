"""A report as one page, which has no script and loads nothing."""

from collections.abc import Callable, Iterable, Iterator
from html import escape
from importlib.resources import files

from net_core._tools.assess import charts, wording
from net_core._tools.assess.evidence import QUANTILES
from net_core._tools.assess.wording import CAUSES, NONE, Row, figure, percent, shown

_HEAD = (
    '<!doctype html><html lang="en"><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_SHADES = [
    "none late",
    f"under {100 * charts.LATE_SHARES[0]:g}%",
    *(f"from {100 * x:g}%" for x in charts.LATE_SHARES),
]
_NOTES = {
    "Share on time": "With 95% intervals. The dashed line is the target, and better shares lie on the top "
    "edge. Lost, refused and expired messages count as late.",
    "Tails": "The share of all messages that take longer than each delay. To meet its target, a curve passes "
    "below the ring.",
    "What late messages waited for": "A random sample of them was followed through the model. Each counts "
    "for its longest wait.",
    "Where messages were late": "The late share by the place of capture. Triangles are base stations. "
    "Nothing was sent from a blank tile.",
    "All figures": "Delays are in ms: “never” falls among messages that did not arrive, and a dash has too "
    "few messages. The worst robot is each fleet's own, on average. A run is of misses in a row, and an "
    "outage is one that outlasts the survival time. Outages and Mbit/s are each robot's. Air is the "
    "direction's, over all cells.",
    "What is validated": "These are a model's results. The intervals cover its chance, and not its distance "
    "from a real network.",
}
_COLUMNS: dict[str, Callable[[Row], str]] = {
    "Robots": lambda row: str(row["robots"]),
    "Stream": lambda row: row["stream"],
    "Target": lambda row: row["verdict"] or NONE,
    "On time": lambda row: percent(row["on_time"]),
    "95% interval": wording.interval,
    **{name[:-3]: lambda row, name=name: wording.quantile(row, name) for name in QUANTILES},
    "Worst robot": lambda row: percent(row["worst_robot_on_time"]),
    "Worst route": lambda row: row["worst_robot"] if isinstance(row["worst_robot"], str) else NONE,
    "Longest run": lambda row: shown(row["longest_miss_run"], ","),
    "Outages an hour": lambda row: figure(row["outages_per_robot_hour"]),
    "Mbit/s": lambda row: figure(row["goodput_mbps"]),
    "Air": lambda row: shown(row["air_use"], ".0%"),
    "Edge": lambda row: shown(row["edge_use"], ".0%"),
    "Messages": lambda row: f"{row['messages']:,}",
}


class Html(str):
    """Markup. Any other string that goes into an element is text."""


def _element(tag: str, *children: str, css: str = "", style: str = "") -> Html:
    attributes = "".join(f' {name}="{escape(x)}"' for name, x in (("class", css), ("style", style)) if x)
    inside = "".join(child if isinstance(child, Html) else escape(child) for child in children)
    return Html(f"<{tag}{attributes}>{inside}</{tag}>")


def _legend(labels: Iterable[tuple[int, str]], palette: str = "s") -> Html:
    keys = (_element("span", _element("i", css=f"{palette}{n % 8}"), label) for n, label in labels)
    return _element("div", *keys, css="legend")


def _card(title: str, aside: str, *parts: str) -> Html:
    return _element("figure", _element("figcaption", f"{title} ", _element("small", aside)), *parts)


def _section(title: str, *parts: Html) -> Html:
    head = _element("h2", title), _element("p", _NOTES[title], css="note")
    return _element("section", *head, *parts) if parts else Html()


def _cards(figures: Iterable[Html]) -> list[Html]:
    figures = list(figures)
    return [_element("div", *figures, css="cards")] if figures else []


def page(report: Row) -> str:
    configs, style = report["configs"], files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    body = _element(
        "main",
        _element("h1", "Will the fleet work on this network?"),
        _element("p", wording.method(report), css="note"),
        _element("div", *(_verdict(report, config) for config in configs), css="cards verdicts"),
        _section("Share on time", *_cards(_on_time(report))),
        _section("Tails", *_cards(_tails(report))),
        _section("What late messages waited for", *_cards(_causes(report))),
        _section("Where messages were late", *_maps(report)),
        _section("All figures", *(part for config in configs for part in _table(report, config))),
        _section("What is validated", *_validation(configs)),
        _element("p", _element("small", f"net-core {report['version']}")),
    )
    title = _element("title", f"{', '.join(config['name'] for config in configs)}: network assessment")
    return f"{_HEAD}{title}<style>{style}</style>{body}</html>\n"


def _verdict(report: Row, config: Row) -> Html:
    chips = (
        _element("span", f"{x['robots']}: {x['verdict']}", css=f"chip {x['verdict']}")
        for x in config["sizes"]
    )
    return _element(
        "article",
        _element("h3", f"{config['name']} ", _element("small", wording.at_level(config))),
        _element("p", wording.headline(config), css="headline"),
        _element("div", *chips),
        _element("p", " ".join(wording.findings(report, config))),
        *(_element("p", f"Assumed: {text}", css="note") for text in config["assumed"]),
    )


def _by_stream(report: Row) -> Iterator[tuple[str, list[tuple[Row, Row]]]]:
    """A title for each stream of each config, with its rows and their details, by size."""
    groups: dict[tuple[str, str], list[tuple[Row, Row]]] = {}
    for row, detail in zip(report["results"], report["details"], strict=True):
        groups.setdefault((row["config"], row["stream"]), []).append((row, detail))
    for (config, stream), cases in groups.items():
        yield f"{config}: {stream}" if len(report["configs"]) > 1 else stream, cases


def _on_time(report: Row) -> Iterator[Html]:
    names = [config["name"] for config in report["configs"]]
    streams: dict[str, dict[int, list[Row]]] = {}
    for row in (row for row in report["results"] if row["on_time"] is not None):
        streams.setdefault(row["stream"], {}).setdefault(names.index(row["config"]), []).append(row)
    for stream, series in streams.items():
        targets = " or ".join(dict.fromkeys(wording.target(rows[0]) for rows in series.values()))
        legend = _legend((index, names[index]) for index in series if len(names) > 1)
        yield _card(stream, targets, Html(charts.on_time_chart(series)), legend)


def _tails(report: Row) -> Iterator[Html]:
    for title, cases in _by_stream(report):
        if tails := {n: detail["tail"] for n, (_, detail) in enumerate(cases) if detail["tail"]["delay_ms"]}:
            legend = _legend((n, wording.robots([cases[n][0]["robots"]])) for n in tails)
            yield _card(title, "", Html(charts.tail_chart(tails, cases[0][0])), legend)


def _causes(report: Row) -> Iterator[Html]:
    for title, cases in _by_stream(report):
        parts: list[Html] = []
        seen: dict[int, str] = {}
        for row in (row for row, _ in cases if row["causes"]):
            shares = [(n, name, row["causes"]["share"].get(name, 0)) for n, name in enumerate(CAUSES)]
            seen |= {n: CAUSES[name] for n, name, share in shares if share}
            bar = (_element("i", css=f"s{n}", style=f"width:{share:.1%}") for n, _, share in shares if share)
            parts.append(
                _element(
                    "div", f"{wording.robots([row['robots']])} ", _element("small", wording.waited_for(row))
                )
            )
            parts.append(_element("div", *bar, css="bar"))
        if parts:
            yield _card(title, "", *parts, _legend(sorted(seen.items())))


def _maps(report: Row) -> list[Html]:
    """Each stream's first size that misses its target, or else its largest. The rest fold away."""
    configs = {config["name"]: config for config in report["configs"]}
    chosen: list[Html] = []
    rest: list[Html] = []
    for title, cases in _by_stream(report):
        mapped = [(row, detail["map"]) for row, detail in cases if detail["map"]]
        missed = [row["robots"] for row, _ in mapped if row["verdict"] == "missed"]
        for row, tiles in mapped:
            picture = Html(charts.map_chart(tiles, configs[row["config"]]))
            shows = row["robots"] == (missed[0] if missed else mapped[-1][0]["robots"])
            (chosen if shows else rest).append(_card(title, wording.robots([row["robots"]]), picture))
    more = [_element("details", _element("summary", "The other fleet sizes"), *_cards(rest))] if rest else []
    return [_legend(enumerate(_SHADES), "t"), *_cards(chosen), *more] if chosen else []


def _table(report: Row, config: Row) -> Iterator[Html]:
    rows = wording.rows_of(report, config)
    columns = {
        name: cell for n, (name, cell) in enumerate(_COLUMNS.items()) if n < 3 or {*map(cell, rows)} != {NONE}
    }
    lines = [_element("tr", *(_element("th", name) for name in columns))]
    for row in rows:
        css = {"Target": row["verdict"] or ""}
        lines.append(
            _element("tr", *(_element("td", cell(row), css=css.get(x, "")) for x, cell in columns.items()))
        )
    yield _element("h3", config["name"])
    yield _element("div", _element("table", *lines, css="figures"), css="scroll")


def _validation(configs: list[Row]) -> Iterator[Html]:
    """Configs that rest on the same parts share a table."""
    groups: dict[tuple[tuple[str, ...], ...], list[str]] = {}
    for config in configs:
        groups.setdefault(tuple(tuple(x.values()) for x in config["validation"]), []).append(config["name"])
    colours = {"validated": "met", "not validated": "undecided"}
    for parts, names in groups.items():
        lines = (
            _element(
                "tr",
                _element("td", part),
                _element("td", status, css=colours.get(status, "")),
                _element("td", grounds),
            )
            for part, status, grounds in parts
        )
        yield _element("h3", ", ".join(names))
        yield _element("table", *lines, css="parts")
