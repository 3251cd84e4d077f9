"""Stores states as a release's users would have them, in packages/net-core/tests/data/VERSION.

Run it with that release installed, and commit the folder. It writes what is missing: files never change.

| File | Holds |
|---|---|
| NAME.ckpt, NAME.npz | A checkpoint and a `state_dict`, with messages queued and blocks in flight |
| NAME.rec | The steps that follow that moment |
| kind-NAME.ckpt | A checkpoint of another preset or kind of config at L2 |
| mail-LEVEL.npz | A `state_dict` of `Mailboxes`, with payloads in flight on each route |
| mail-LEVEL-after.npz | Their mail after each of the next steps, in which nothing is posted |
"""

from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from net_core import (
    LEVELS,
    BackgroundConfig,
    CarrierConfig,
    DelayConfig,
    MacConfig,
    Mailboxes,
    NetModule,
    NRConfig,
    PhyConfig,
    SiteConfig,
    StackConfig,
    presets,
)

DATA = Path(__file__).parents[1] / "packages" / "net-core" / "tests" / "data"
ENVS, ROBOTS, RECORDED_STEPS, MAIL_STEPS = 2, 3, 12, 30
ROUTES = ("uplink", "downlink", "peer")

# The tests build the same networks.
CONFIG = NRConfig(
    control_step_ms=1000 / 60, msg_sizes=(900, 20_000), timeout_ms=150, queue_depth=4, downlink=True
)
SITE = SiteConfig(
    gnb_positions_m=((10, 10, 8), ((60, 80), 20, 8), (40, 80, 6)),
    background=(
        BackgroundConfig(position_m=((0, 90), (0, 90), 1.5), traffic="video", rate_mbps=0.5, period_ms=20),
        BackgroundConfig(position_m=((0, 90), (0, 90), 1.5), rate_mbps=3, period_ms=7, direction="downlink"),
    ),
    time_to_trigger_ms=10,
)
NETWORKS = {level: (level, CONFIG) for level in LEVELS} | {
    "site": ("L2", replace(CONFIG, carrier=CarrierConfig(n_prb=46, rbg_prb=12), site=SITE)),
    "lena": ("L2", presets.lena()),
    "L0": ("L0", replace(CONFIG, delay=DelayConfig(median_ms=40))),
}
if "WIFI" in LEVELS:  # 0.2.0 has neither that nor TRACE
    from net_core import Trace

    TRACE = Trace(interval_s=0.03, delay_ms=[40, 90, np.inf, 25], rate_mbps=[8, 2, 5, 0])
    NETWORKS["TRACE"] = "TRACE", replace(CONFIG, trace=TRACE)
_ERRORS = replace(CONFIG, phy=PhyConfig(target_bler=0.4), mac=MacConfig(max_transmissions=2))
KINDS = {
    **{name: getattr(presets, name)() for name in ("warehouse", "campus", "factory", "oai", "srsran")},
    "lena-downlink": presets.lena(downlink=True),
    "gaps": replace(_ERRORS, control_step_ms=7.3, carrier=CarrierConfig(tdd_pattern="DDSUU")),
    "configured": replace(CONFIG, mac=MacConfig(configured_grant_period_ms=7.5)),
    "unacknowledged": replace(_ERRORS, stack=StackConfig(rlc="unacknowledged")),
    "newest": replace(CONFIG, queue_policy="keep_newest"),
}


def _busy(net: NetModule) -> bool:
    """Whether each direction has messages queued and, at L2, failed blocks that wait to be sent again."""
    if net.level in ("off", "ORACLE"):  # nothing ever waits
        return True
    state = net.state_dict()
    names: tuple[str, ...] = ("queued", "harq_waiting") if net.level == "L2" else ("queued",)
    directions = ("uplink", "downlink") if net.config.downlink else ("uplink",)
    if net.config == KINDS["gaps"]:
        names += ("rlc_gap_bytes",)
    return all(state[f"{direction}.{name}"][:, -ROBOTS:].any() for direction in directions for name in names)


def _save_arrays(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    np.savez_compressed(path, **{name: tensor.numpy() for name, tensor in tensors.items()})


def store_network(folder: Path, name: str, level: str, config: NRConfig) -> None:
    generator = torch.Generator().manual_seed(0)
    net = NetModule(level, ENVS, ROBOTS, "cpu", config, seed=7, messages=True)
    poses = 90 * torch.rand((ENVS, ROBOTS, 2), generator=generator)

    def step() -> None:
        poses.add_(torch.rand(poses.shape, generator=generator) - 0.5)
        prefixes = ("", "dl_") if config.downlink else ("",)
        sends = {f"{p}send": torch.randint(0, 3, (ENVS, ROBOTS), generator=generator) for p in prefixes}
        if name.startswith("kind-") and config.control_step_ms == 100:  # or no queue would outlast a step
            sends = {f"{key}_bytes": send * 150_000 for key, send in sends.items()}
        net.step(poses, **sends)

    for t in range(12):
        if t == 4:  # so that the environments differ in episode, clock and parameters
            net.reset([1])
            if level in ("L1", "L2-legacy", "L2"):
                net.randomize([1], tx_power_dbm=(10, 20))
        step()
    for _ in range(5000):
        if _busy(net):
            break
        step()
    assert _busy(net), f"{name} never had messages queued and blocks in flight"
    net.save(folder / f"{name}.ckpt")
    if name.startswith("kind-"):
        return
    _save_arrays(folder / f"{name}.npz", net.state_dict())
    with net.record(folder / f"{name}.rec"):
        for _ in range(RECORDED_STEPS):
            step()


def store_mailboxes(folder: Path, level: str) -> None:
    """A payload is (its route's index, the step of its capture)."""
    examples = {route: torch.zeros(2) for route in ROUTES}
    boxes = Mailboxes(level, ENVS, ROBOTS, "cpu", CONFIG, seed=7, **examples)
    poses = 60 * torch.rand((ENVS, ROBOTS, 2), generator=torch.Generator().manual_seed(0))

    def in_flight() -> bool:
        state = boxes.state_dict()
        return _busy(boxes.net) and all((state[f"mail.{route}.cap"] >= 0).any() for route in ROUTES)

    for t in range(500):
        payloads = {r: torch.tensor([n, t]).float().expand(ENVS, ROBOTS, 2) for n, r in enumerate(ROUTES)}
        boxes.step(poses, **payloads, uplink_bytes=6000, downlink_bytes=20_000, peer_bytes=2000)
        if t >= 8 and in_flight():
            break
    assert in_flight(), f"{level} never had payloads in flight on each route"
    _save_arrays(folder / f"mail-{level}.npz", boxes.state_dict())
    mail: dict[str, list[torch.Tensor]] = {}
    for _ in range(MAIL_STEPS):
        boxes.step(poses)
        for route in ROUTES:
            for field, tensor in boxes.read(route)._asdict().items():
                mail.setdefault(f"{route}.{field}", []).append(tensor)
    after = {name: torch.stack(tensors) for name, tensors in mail.items()}
    _save_arrays(folder / f"mail-{level}-after.npz", after | {"poses": poses})


def main() -> None:
    folder = DATA / version("net-core")
    folder.mkdir(exist_ok=True)
    kinds = {f"kind-{name}": ("L2", config) for name, config in KINDS.items()}
    for name, (level, config) in (NETWORKS | kinds).items():
        if not (folder / f"{name}.ckpt").exists():
            store_network(folder, name, level, config)
    for level in ("L2", "L2-legacy"):
        if not (folder / f"mail-{level}.npz").exists():
            store_mailboxes(folder, level)


if __name__ == "__main__":
    main()
