"""Digests of a lone cell's runs, for each level's present revision.

As a program, this stores those that are missing, and those of the levels that it is given anew.
"""

import hashlib
import json
import sys
from dataclasses import replace
from pathlib import Path

import offloading
from released import CONFIG
from sites import TRACE

from net_core import DelayConfig, NetModule, WifiConfig, presets
from net_core._model.registry import REGISTERED

_NETEM = DelayConfig(median_ms=2, loss=0.3, rate_mbps=(2, 20), correlation_ms=30, burst_ms=10)
_WIFI = WifiConfig(shadowing_db=3, max_transmissions=2)
CONFIGS = {
    "L0": {"lossy": replace(CONFIG, delay=DelayConfig(loss=0.3)), "netem": replace(CONFIG, delay=_NETEM)},
    "L2": {"L2": CONFIG, "lena": presets.lena(), "streams and an edge": offloading.CONFIG},
    "WIFI": {"WIFI": replace(CONFIG, queue_depth=3, wifi=_WIFI)},
    "TRACE": {"TRACE": replace(CONFIG, trace=TRACE)},
}


def path(level):
    return Path(__file__).parent / "data" / f"digests-{level}-{REGISTERED[level].revision}.json"


def digest(level, config, traffic, outputs, fields):
    """Of those outputs and fields, by name, so a new field or another layout changes none."""
    net, source = NetModule(level, 4, 9, "cpu", config, seed=1, messages=True), traffic(4, 9, config.downlink)
    total = hashlib.sha256()
    for _ in range(200):
        for tensors, names in ((net.step(**source()), outputs), (net.state_dict(), fields)):
            for name in sorted(names):
                total.update(name.encode() + tensors[name].numpy().tobytes())
    return total.hexdigest()[:16]


def store(level, traffic, anew):
    entries = json.loads(path(level).read_text()) if path(level).exists() and not anew else {}
    for name, config in CONFIGS[level].items():
        if name not in entries:
            net = NetModule(level, 4, 9, "cpu", config, messages=True)
            names = {"outputs": sorted(net.engine.outputs), "fields": sorted(net.engine._schema.fields)}
            entries[name] = {"digest": digest(level, config, traffic, **names), **names}
            path(level).write_text(json.dumps(entries, indent=1) + "\n")
            print("wrote", name, "into", path(level))


if __name__ == "__main__":
    from conftest import Traffic

    if unknown := set(sys.argv[1:]) - CONFIGS.keys():
        sys.exit(f"{', '.join(sorted(unknown))} has no stored digests; expected any of {', '.join(CONFIGS)}")
    for level in CONFIGS:
        store(level, Traffic, anew=level in sys.argv[1:])
