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
    "L1": [_UPLINK_ONLY],
    "L2-legacy": [_UPLINK_ONLY],
}


def validation(level: str, config: NRConfig) -> list[dict[str, str]]:
    parts = _LEVELS.get(level, [(f"Level {level}", UNCHECKED, _NO_DATA)])
    if level in ("L2", "WIFI"):
        parts = [*(_nr if level == "L2" else _wifi)(config)]
    if len(config.streams) > 1 and level in ("L1", "L2-legacy", "L2"):
        parts = [*parts, ("Priorities between streams", UNCHECKED, _NO_DATA)]
    if config.edge is not None:
        parts = [*parts, ("The edge server", EXACT, "Its times are the config's own.")]
    return [dict(zip(("part", "status", "grounds"), part, strict=True)) for part in parts]


def _nr(config: NRConfig) -> Iterator[Part]:
    site = config.site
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
    yield from _channel(config)
    if several := bool(site and len(site.gnb_positions_m) > 1):
        yield "Interference between cells", VALIDATED, "Against Sionna, within 1 dB."
    used = {
        "Handovers": several,
        "Configured grants": config.mac.configured_grant_period_ms is not None,
        "FDD": config.carrier.duplex == "fdd",
        "Link failure": config.phy.link_failure_db is not None,
    }
    yield from ((name, UNCHECKED, _NO_DATA) for name, is_used in used.items() if is_used)
    yield "The far tail", UNCHECKED, "Control channels never fail here, and real stacks have longer tails."


def _wifi(config: NRConfig) -> Iterator[Part]:
    grounds = "Against ns-3 and Bianchi's model, with one access point and no fading."
    yield "Contention, priorities, aggregation, rate adaptation", VALIDATED, grounds
    yield from _channel(config)
    if config.wifi.fading or (config.site and config.wifi.fading is None):
        yield "Wi-Fi under fading", UNCHECKED, _NO_DATA
    if config.site and len(config.site.gnb_positions_m) > 1:
        yield "Several access points, and roaming", UNCHECKED, _NO_DATA
    yield (
        "The far tail",
        UNCHECKED,
        "Compared up to p99, which near capacity can differ by a factor of two or more.",
    )


def _channel(config: NRConfig) -> Iterator[Part]:
    channel = config.site and config.site.channel
    if channel and channel.model != "log-distance" and channel.radio_map is None:
        yield "Path loss and shadowing", VALIDATED, "TR 38.901, against Sionna: a typical site, not yours."
    else:
        yield "Path loss", EXACT, "It follows the config's own numbers or map."
    if channel and (channel.obstacles or channel.robot_loss_db):
        yield "Obstacles", UNCHECKED, _NO_DATA
