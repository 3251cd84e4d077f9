"""The settings that are per-environment data: each is a number, or a range that is redrawn at every reset."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from net_core._config.checks import check_items, check_span
from net_core._config.setting import Settings, Span, setting, span

MAX_COORDINATE_M = 1e6
Position: TypeAlias = tuple[Span, Span, Span]


def check_position(name: str, value: Any) -> Any:
    axes = check_items(name, value, "(x, y, z), each a number or a (low, high) range", 3, 3)
    return tuple(check_span(name, axis, -MAX_COORDINATE_M, MAX_COORDINATE_M) for axis in axes)


@dataclass(frozen=True, kw_only=True)
class RadioConfig(Settings):
    """The link budget: SNR = power - path_loss_1m_db - 10 n log10(distance) - shadowing - noise.

    Attributes:
        tx_power_dbm: A robot's transmit power.
        gnb_power_dbm: The base station's transmit power, over the whole carrier.
        noise_dbm: Noise and interference in 10 PRBs, in both directions.
        noise_figure_db: In place of `noise_dbm`: how far the noise lies above the thermal noise.
        path_loss_1m_db: The loss at 1 m, and nearer.
        path_loss_exponent: n.
        shadowing_db: The standard deviation of the shadowing field.
        gnb_position_m: The base station's (x, y, z) in each environment's own frame.
    """

    tx_power_dbm: Span = setting(23.0, span(-60, 60))
    gnb_power_dbm: Span = setting(40.0, span(-60, 80), downlink=True)
    noise_dbm: Span = setting(-90.0, span(-180, 0))
    noise_figure_db: Span | None = setting(None, span(0, 50))
    path_loss_1m_db: Span = setting(40.0, span(0, 200))
    path_loss_exponent: Span = setting(3.5, span(0, 10))
    shadowing_db: Span = setting(6.0, span(0, 30))
    gnb_position_m: Position = setting((0.0, 0.0, 0.0), check_position)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.noise_figure_db is not None:
            self._unread("with noise_figure_db", "noise_dbm")


@dataclass(frozen=True, kw_only=True)
class DelayConfig(Settings):
    """The delay and loss of L0 and L0DR. None takes the level's own value, or leaves the effect out.

    Attributes:
        median_ms: The median delay; a range is log-uniform. L0: 5. L0DR: (5, 1000).
        log_sigma: The standard deviation of the delay's natural logarithm. L0: 0.5. L0DR: (0.2, 1.2).
        loss: The probability that a message is lost. L0: 0. L0DR: (0, 0.2).
        rate_mbps: The most that each robot sends, and receives. Messages wait for it before their delay.
        correlation_ms: The time in which the correlation of the delays' logarithms falls to 1/e.
        burst_ms: The mean length of the spells in which every message is lost. They fill `loss` of the time.
    """

    median_ms: Span | None = setting(None, span(0.001, 600_000))
    log_sigma: Span | None = setting(None, span(0, 5))
    loss: Span | None = setting(None, span(0, 1))
    rate_mbps: Span | None = setting(None, span(0.001, 10_000))
    correlation_ms: Span | None = setting(None, span(0, 60_000))
    burst_ms: Span | None = setting(None, span(0, 60_000))


def ends(value: Span) -> tuple[float, float]:
    return value if isinstance(value, tuple) else (value, value)
