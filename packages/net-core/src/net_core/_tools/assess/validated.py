"""Which parts of the model behind a report are validated. The manual's page on validation has the figures."""

from collections.abc import Iterator

from net_core._config.config import NRConfig

VALIDATED, FITTED, UNCHECKED, EXACT = "validated", "fitted", "not validated", "by definition"
Part = tuple[str, str, str]  # its name, its status, and the grounds

_NO_DATA = "Tests check the mechanism, but no outside data does."
_DRAWN = (
    "Delay and loss",
    EXACT,
    "They are drawn from the config's own numbers, whatever the fleet or the floor.",
)
_UPLINK_ONLY = (
    "The uplink",
    VALIDATED,
    "Against the statistics of isaac-net's model of the same name, not a real network.",
)
_LEVELS: dict[str, list[Part]] = {
    "ORACLE": [("Delay and loss", EXACT, "Every message arrives at once.")],
    "NOCOMM": [("Delay and loss", EXACT, "No message arrives.")],
    "L0": [_DRAWN],
    "L0DR": [_DRAWN],
    "TRACE": [("Delay and loss", EXACT, "They replay the measurement, whatever the fleet or the floor.")],
    "WIFI": [("Level WIFI", UNCHECKED, _NO_DATA)],
    "L1": [_UPLINK_ONLY],
    "L2-legacy": [_UPLINK_ONLY],
}


def validation(level: str, config: NRConfig) -> list[dict[str, str]]:
    parts = [*_nr(config)] if level == "L2" else _LEVELS.get(level, [(f"Level {level}", UNCHECKED, _NO_DATA)])
    if len(config.streams) > 1:
        parts = [*parts, ("Priorities between streams", UNCHECKED, _NO_DATA)]
    if config.edge is not None:
        parts = [*parts, ("The edge server", EXACT, "Its times are the config's own.")]
    return [dict(zip(("part", "status", "grounds"), part, strict=True)) for part in parts]


def _nr(config: NRConfig) -> Iterator[Part]:
    site, channel = config.site, config.site and config.site.channel
    yield "MCS tables, block sizes, effective SINR", VALIDATED, "Against Sionna."
    yield "Error curves", FITTED, "The shipped ones are fitted to Sionna's."
    yield "Frame, HARQ and queues", VALIDATED, "Against ns-3 5G-LENA on a flat channel, without far tails."
    if config.compatibility:
        yield "Requests, scheduler and RLC", VALIDATED, "Against ns-3 5G-LENA, whose rules they follow."
        yield "Link adaptation", FITTED, "Three numbers, to 5G-LENA's results."
    else:
        yield "Requests, buffer reports and RLC", UNCHECKED, _NO_DATA
        grounds = "Compared with Sionna in a saturated downlink only, where some cases differ by over 10%."
        yield "Scheduler and link adaptation", UNCHECKED, grounds
    if config.carrier.fading:
        yield "Fading and antennas", VALIDATED, "Against theory and Sionna."
    if channel and channel.model != "log-distance" and channel.radio_map is None:
        yield "Path loss and shadowing", VALIDATED, "TR 38.901, against Sionna: a typical site, not yours."
    else:
        yield "Path loss", EXACT, "It follows the config's own numbers or map."
    if several := bool(site and len(site.gnb_positions_m) > 1):
        yield "Interference between cells", VALIDATED, "Against Sionna, within 1 dB."
    used = {
        "Handovers": several,
        "Obstacles": channel and (channel.obstacles or channel.robot_loss_db),
        "Configured grants": config.mac.configured_grant_period_ms is not None,
        "FDD": config.carrier.duplex == "fdd",
        "Link failure": config.phy.link_failure_db is not None,
    }
    yield from ((name, UNCHECKED, _NO_DATA) for name, is_used in used.items() if is_used)
    yield "The far tail", UNCHECKED, "Control channels never fail here, and real stacks have longer tails."
