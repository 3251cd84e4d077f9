"""L2's SINR in loaded cells, and its default scheduler and link adaptation, against Sionna SYS."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import probes
import torch
from sionna import sys as sionna_sys
from sionna.phy import config as sionna_config
from sionna.phy.channel import tr38901
from sionna.phy.nr.utils import decode_mcs_index
from validate_fading import FREQUENCY_HZ, PRB_HZ, effective_db, linear, sionna_response

from net_core import (
    CarrierConfig,
    ChannelConfig,
    MacConfig,
    NetModule,
    NRConfig,
    RadioConfig,
    SiteConfig,
    StackConfig,
)

# Seven loaded cells.

PERCENTILES = 5, 25, 50, 75, 95
CELLS, ROBOTS, DROPS = 7, 70, 400
N_PRB, GRANTS = 48, 4  # each cell's, in a slot
RESPONSES = 10_000  # of the channel, from which the oracle's links draw
ROBOT_DBM, NOISE_FIGURE_DB, P0_DBM, ALPHA = 23.0, 7.0, -80.0, 0.8


class Layout(NamedTuple):
    """One cell amid six."""

    model: str
    spacing_m: float
    height_m: float
    gnb_power_dbm: float

    def gnbs_m(self) -> np.ndarray:
        places = np.append(0, self.spacing_m * np.exp(2j * np.pi * np.arange(6) / 6))
        return np.stack([places.real, places.imag, np.full(CELLS, self.height_m)], 1)

    def robots_m(self) -> np.ndarray:
        """[drops, robots, 3]: ten around each base station, evenly from a tenth to half of the spacing."""
        generator, shape = np.random.default_rng(0), (DROPS, ROBOTS)
        places = self.spacing_m * np.sqrt(generator.uniform(0.1**2, 0.5**2, shape))
        places = places * np.exp(2j * np.pi * generator.random(shape))
        around = np.stack([places.real, places.imag, np.full(shape, 1.5 - self.height_m)], 2)
        return around + np.tile(self.gnbs_m(), (ROBOTS // CELLS, 1))


LAYOUTS = Layout("InF-SH", 50, 8, 24), Layout("UMi", 200, 10, 44)


def our_blocks(layout: Layout, fading: bool) -> dict[str, dict[str, np.ndarray]]:
    """Every robot saturates both directions, and they take turns. The first 10 ms are left out."""
    config = NRConfig(
        control_step_ms=15,
        downlink=True,
        radio=RadioConfig(gnb_power_dbm=layout.gnb_power_dbm, noise_figure_db=NOISE_FIGURE_DB),
        carrier=CarrierConfig(n_prb=N_PRB, rbg_prb=N_PRB // GRANTS, duplex="fdd", fading=fading),
        mac=MacConfig(
            scheduler="round_robin",
            slot_sharing="equal",
            max_grants_per_slot=GRANTS,
            max_transmissions=1,
            request_period_ms=0.5,
            request_delay_ms=0.5,
            buffer_report_delay_ms=0.5,
        ),
        site=SiteConfig(
            gnb_positions_m=layout.gnbs_m().tolist(),
            channel=ChannelConfig(model=layout.model),
            p0_dbm=P0_DBM,
            path_loss_compensation=ALPHA,
        ),
    )
    sizes = torch.full((DROPS, ROBOTS), 10**6)
    step = {"poses": torch.tensor(layout.robots_m()).float(), "send_bytes": sizes, "dl_send_bytes": sizes}
    found = probes.blocks(NetModule("L2", DROPS, ROBOTS, "cpu", config, "reference"), [step])
    return {
        direction: {name: column[blocks["time_us"] >= 10_000] for name, column in blocks.items()}
        for direction, blocks in found.items()
    }


def scenario(
    model: str, frequency_hz: float, robots_m: np.ndarray, gnbs_m: np.ndarray, in_sight: bool | None = None
) -> tr38901.SystemLevelScenario:
    """Sionna's, for positions of [drops, N, 3]."""
    kind, _, variant = model.partition("-")
    panel = tr38901.PanelArray(1, 1, "single", "V", "omni", frequency_hz, device="cpu")
    found = getattr(tr38901, f"{kind}Scenario")(
        frequency_hz, variant.lower() or "low", panel, panel, "uplink", device="cpu"
    )
    robots, gnbs = torch.tensor(robots_m).float(), torch.tensor(gnbs_m).float()
    indoors = torch.full(robots.shape[:2], kind.startswith("In"))
    found.set_topology(robots, gnbs, 0 * robots, 0 * gnbs, 0 * robots, indoors, in_sight)
    return found


class Oracle:
    """Sionna draws each link's loss, sight and fading, and sets the power. NumPy sums the interference.

    Each robot joins its strongest cell, and meets one robot of each other cell. Interferers fade too.
    """

    def __init__(self, layout: Layout) -> None:
        sionna_config.seed, generator = 0, np.random.default_rng(1)
        drawn = scenario(
            layout.model, FREQUENCY_HZ, layout.robots_m(), np.tile(layout.gnbs_m(), (DROPS, 1, 1))
        )
        shadowing_db = 10 * drawn.lsp_log_std[..., 3].numpy() * generator.normal(size=(DROPS, CELLS, ROBOTS))
        self._layout, self._gains = layout, linear(-drawn.basic_pathloss.numpy() - shadowing_db)
        self._generator = generator
        self._in_sight, self._logs = drawn.los.numpy(), drawn.lsp_log_mean.numpy()

        # [drop, cell, turn]: who sends together. An empty cell is silent.
        members = self._gains.argmax(1)[:, None] == np.arange(CELLS)[:, None]
        order = np.argsort(generator.random(members.shape) - members)
        turns = np.arange(12) % np.maximum(members.sum(2, keepdims=True), 1)
        self._robots, self._busy = np.take_along_axis(order, turns, 2), members.any(2)

    def _faded(self, links: tuple[np.ndarray, ...]) -> np.ndarray:
        """[..., PRBs]. A link has its scenario's median delay spread and mean K-factor."""
        in_sight, logs, prbs = self._in_sight[links], self._logs[links], np.arange(N_PRB // GRANTS)
        gains = np.empty((*in_sight.shape, len(prbs)), np.float32)
        for sight in (False, True):
            some = in_sight == sight
            log_s, log_k = logs[some][0, [0, 4]].tolist()
            response = sionna_response(1e9 * 10**log_s, 10 * log_k if sight else None, prbs, RESPONSES)
            gains[some] = (abs(response) ** 2)[self._generator.integers(RESPONSES, size=some.sum())]
        return gains

    def sinrs(self, direction: str, fading: bool, faded_interferers: bool = True) -> np.ndarray:
        """[blocks, PRBs], linear."""
        drop, own, _, other = np.ix_(*map(range, (*self._robots.shape, CELLS)))
        if direction == "uplink":
            senders = self._robots.swapaxes(1, 2)[:, None]
            links, loss = (drop, own, senders), torch.tensor(1 / self._gains[drop, other, senders])
            subcarriers = torch.full(loss.shape, 12 * N_PRB // GRANTS)
            # Sionna's P0 is for a PRB, and the standard's for 180 kHz.
            power_w = sionna_sys.open_loop_uplink_power_control(
                loss, subcarriers, ALPHA, P0_DBM + 10 * math.log10(PRB_HZ / 180e3), ROBOT_DBM
            )
            prb_mw = power_w.numpy() * 1000 / (N_PRB // GRANTS)
        else:
            links, prb_mw = (drop, other, self._robots[..., None]), linear(self._layout.gnb_power_dbm) / N_PRB
        heard_mw = (prb_mw * self._gains[links] * self._busy[drop, other])[..., None]
        serves = (own == other)[..., None]
        if fading:
            heard_mw = heard_mw * np.where(serves | faded_interferers, self._faded(links), 1)
        noise_mw = linear(-174 + NOISE_FIGURE_DB) * PRB_HZ
        sinrs = (heard_mw * serves).sum(3) / ((heard_mw * ~serves).sum(3) + noise_mw)
        return sinrs[self._busy].reshape(-1, sinrs.shape[-1])


def oracle_percentiles_db(sinrs: np.ndarray, our_mcs: np.ndarray) -> np.ndarray:
    """EESM needs an MCS. The blocks take ours in the order of their SINR, so adaptation plays no part."""
    ranks = np.log(sinrs).mean(1).argsort().argsort()
    return np.percentile(
        effective_db(sinrs, np.sort(our_mcs)[ranks * len(our_mcs) // len(ranks)]), PERCENTILES
    )


class SinrRow(NamedTuple):
    """Percentiles of the effective SINR. `steady_db` is the oracle's if its interferers do not fade."""

    direction: str
    ours_db: np.ndarray
    theirs_db: np.ndarray
    steady_db: np.ndarray


def compare_sinr(layout: Layout, fading: bool) -> list[SinrRow]:
    oracle, rows = Oracle(layout), []
    for direction, blocks in our_blocks(layout, fading).items():
        theirs_db = [
            oracle_percentiles_db(oracle.sinrs(direction, fading, faded), blocks["mcs"])
            for faded in (True, False)
        ]
        rows.append(SinrRow(direction, np.percentile(10 * np.log10(blocks["sinr"]), PERCENTILES), *theirs_db))
    return rows


# One saturated cell under flat fading.

FLEETS, SNRS_DB, SPEEDS_MPS = (1, 4, 16), ((15, 15), (5, 25), (0, 10)), (0.1, 1.0, 3.0)
SETTLING_MS, MEASURED_MS, SLOT_MS = 500, 1000, 0.5
CARRIER_PRBS, MESSAGE_BYTES = 51, 12_000
SIONNA_MCS = range(3, 29)  # for which it has error curves
OLLA_STEP_DB = 0.5  # where ours settles


class Load(NamedTuple):
    """The robots' mean SNRs are spread evenly over a range."""

    robots: int
    snr_range_db: tuple[float, float]
    speed_mps: float

    @property
    def title(self) -> str:
        low_db, high_db = self.snr_range_db
        snr = (
            f"{(low_db + high_db) / 2:g}"
            if self.robots == 1 or low_db == high_db
            else f"{low_db} to {high_db}"
        )
        return f"{self.robots} at {snr} dB, {self.speed_mps:g} m/s"

    def snrs_db(self) -> torch.Tensor:
        low_db, high_db = self.snr_range_db
        return low_db + (high_db - low_db) * (torch.arange(self.robots) + 0.5) / self.robots


def loads_of(robots: int) -> list[Load]:
    """A lone robot lies in the middle of its range, so two of the ranges are the same to it."""
    ranges_db = SNRS_DB[::2] if robots == 1 else SNRS_DB
    return [Load(robots, *rest) for rest in itertools.product(ranges_db, SPEEDS_MPS)]


class Served(NamedTuple):
    """Each robot's throughput, weakest first, and the share of first transmissions that failed."""

    mbps: np.ndarray
    bler: float


def our_throughput(load: Load, max_transmissions: int = 1, links: int = 512) -> Served:
    """The downlink, without headers. Sionna has no HARQ, so RLC resends a failed block at once."""
    config = NRConfig(
        control_step_ms=1,
        timeout_ms=10_000,
        downlink=True,
        carrier=CarrierConfig(duplex="fdd", delay_spread_ns=0, min_speed_mps=load.speed_mps),
        mac=MacConfig(max_transmissions=max_transmissions, block_header_bytes=0),
        stack=StackConfig(rlc_retry_ms=0, packet_header_bytes=0),
    )
    shape = links // load.robots, load.robots
    net, radio = NetModule("L2", *shape, "cpu", config, check=False), config.radio
    above_db = radio.gnb_power_dbm - radio.tx_power_dbm + 10 * math.log10(10 / CARRIER_PRBS)
    snr_db, sizes = (load.snrs_db() - above_db).expand(shape).contiguous(), torch.full(shape, MESSAGE_BYTES)
    counts = []
    for steps in (SETTLING_MS, MEASURED_MS):
        for _ in range(steps):
            net.step(None, snr_db=snr_db, dl_send_bytes=sizes)
        counters = net.counters()
        counts.append(np.array([counters[f"dl_{name}"] for name in ("delivered", "block_errors", "blocks")]))
    delivered, errors, blocks = counts[1] - counts[0]
    return Served(delivered.mean(0) * MESSAGE_BYTES * 8e-3 / MEASURED_MS, errors.sum() / blocks.sum())


def _sionna_sinrs(load: Load, envs: int, slots: int) -> torch.Tensor:
    """[slots, envs, robots]. Without a delay spread, the taps of TDL-C add up to one."""
    model = tr38901.TDL("C", 0.0, FREQUENCY_HZ, num_sinusoids=8, min_speed=load.speed_mps, device="cpu")
    gains = [model(load.robots, slots, 1000 / SLOT_MS)[0].sum(-2).flatten(0, -2).T for _ in range(envs)]
    return torch.stack(gains, 1).abs() ** 2 * 10 ** (load.snrs_db() / 10)


def sionna_throughput(loads: Sequence[Load], our_rules: bool = False, links: int = 128) -> list[Served]:
    """For loads of one fleet size, with our reports, error target and memory.

    Sionna leaves it to its caller what the scheduler and the outer loop are told. Plainly, that is the
    reported SINR's capacity, the decoded bits, and all feedback. With `our_rules`, it is the rate of the MCS
    that would be used, the sent bits, and no feedback that would push the loop past its last MCS.
    """
    defaults, robots, sionna_config.seed = NRConfig(), loads[0].robots, 0
    settling, slots = round(SETTLING_MS / SLOT_MS), round((SETTLING_MS + MEASURED_MS) / SLOT_MS)
    period, delay = (
        round(ms / SLOT_MS) for ms in (defaults.phy.report_period_ms, defaults.phy.report_delay_ms)
    )
    sinrs = torch.cat([_sionna_sinrs(load, links // robots, slots) for load in loads], 1)
    batch = sinrs.shape[1]

    phy, table = sionna_sys.PHYAbstraction(device="cpu"), {"mcs_table_index": 1, "mcs_category": 1}
    scheduler = sionna_sys.PFSchedulerSUMIMO(
        robots, 1, 1, batch, beta=1 - 1 / defaults.mac.average_slots, device="cpu"
    )
    olla = sionna_sys.OuterLoopLinkAdaptation(
        phy, robots, defaults.phy.target_bler, OLLA_STEP_DB, batch, device="cpu"
    )
    elements = CARRIER_PRBS * (13 * 12 - defaults.carrier.dmrs_re_per_prb)
    bits, feedback, totals = torch.zeros(batch, robots), None, torch.zeros(3, batch, robots)
    for slot, sinr in enumerate(sinrs):
        reported = sinrs[max(slot - delay, 0) // period * period]
        mcs = olla(torch.full((batch, robots), elements), feedback, reported, **table)
        rates = torch.log2(1 + reported)
        if our_rules:
            order, code_rate = decode_mcs_index(mcs, is_pusch=False)
            rates = torch.minimum(order * code_rate, torch.log2(1 + reported * 10 ** (-olla.offset / 10)))
        allocated = scheduler(bits, rates[:, None, None]).view(batch, robots) * elements
        bits, feedback, *_ = phy(mcs, sinr_eff=sinr, num_allocated_re=allocated, **table)
        if slot >= settling:
            totals += torch.stack([bits, feedback == 0, feedback >= 0])
        if our_rules:
            too_low = (feedback == 0) & (mcs == SIONNA_MCS[0]) & (olla.offset > 0)
            too_high = (feedback == 1) & (mcs == SIONNA_MCS[-1]) & (olla.offset < 0)
            bits, feedback = allocated * order * code_rate, torch.where(too_low | too_high, -1, feedback)
    return [
        Served(bits.mean(0).numpy() * 1e-3 / MEASURED_MS, (errors.sum() / blocks.sum()).item())
        for bits, errors, blocks in totals.view(3, len(loads), -1, robots).swapaxes(0, 1)
    ]


def report_sinr() -> None:
    print("Seven loaded cells: percentiles of the blocks' effective SINR in dB, and ours less the oracle's")
    print(
        f"{'':<26}" + "".join(f"{f'p{p}':>13}" for p in PERCENTILES) + "   worst  if interferers do not fade"
    )
    for layout, fading in itertools.product(LAYOUTS, (False, True)):
        for direction, ours_db, theirs_db, steady_db in compare_sinr(layout, fading):
            name = f"{layout.model} {direction}, {'fading' if fading else 'no fading'}"
            pairs = "".join(
                f"{db:>7.1f} {db - other:>+5.1f}" for db, other in zip(ours_db, theirs_db, strict=True)
            )
            worst_db, steady_worst_db = (abs(ours_db - db).max() for db in (theirs_db, steady_db))
            print(
                f"{name:<26}{pairs}{worst_db:>8.2f}{steady_worst_db:>6.2f}" + "  missed" * int(worst_db > 1)
            )


def report_throughput() -> None:
    print("One saturated cell under flat fading: our Mbit/s, and how far that lies above Sionna SYS's")
    print(f"{'':<27}{'ours':>27}{'Sionna, told plainly':>36}{'Sionna, by our rules':>36}")
    titles = ["Mbit/s", "BLER", "HARQ on", *["Mbit/s", "BLER", "error", "weakest"] * 2]
    print(f"{'robots':<27}" + "".join(f"{title:>9}" for title in titles))
    for robots in FLEETS:
        loads, weak = loads_of(robots), slice(math.ceil(robots / 4))
        for load, *both in zip(loads, sionna_throughput(loads), sionna_throughput(loads, True), strict=True):
            ours, with_harq = our_throughput(load), our_throughput(load, MacConfig().max_transmissions)
            line = f"{load.title:<27}{ours.mbps.sum():>9.1f}{ours.bler:>9.3f}{with_harq.mbps.sum():>9.1f}"
            for theirs in both:
                errors = (ours.mbps[some].sum() / theirs.mbps[some].sum() - 1 for some in (slice(None), weak))
                line += f"{theirs.mbps.sum():>9.1f}{theirs.bler:>9.3f}" + "".join(
                    f"{x:>+9.1%}" for x in errors
                )
            print(line)


def report() -> None:
    report_sinr()
    print()
    report_throughput()


if __name__ == "__main__":
    report()
