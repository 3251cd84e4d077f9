"""Digests of a lone cell's run at L2, for its present revision. As a program, this stores them anew."""

import hashlib
import json
from pathlib import Path

from released import CONFIG

from net_core import NetModule, presets
from net_core._model.registry import REGISTERED

PATH = Path(__file__).parent / "data" / f"digests-L2-{REGISTERED['L2'].revision}.json"
CONFIGS = {"L2": CONFIG, "lena": presets.lena()}


def digest(level, config, traffic, outputs, fields):
    """Of those outputs and fields, by name, so a new field or another layout changes none."""
    net, source = NetModule(level, 4, 9, "cpu", config, seed=1, messages=True), traffic(4, 9, config.downlink)
    total = hashlib.sha256()
    for _ in range(200):
        for tensors, names in ((net.step(**source()), outputs), (net.state_dict(), fields)):
            for name in sorted(names):
                total.update(name.encode() + tensors[name].numpy().tobytes())
    return total.hexdigest()[:16]


if __name__ == "__main__":
    from conftest import Traffic

    entries = {}
    for name, config in CONFIGS.items():
        net = NetModule("L2", 4, 9, "cpu", config, messages=True)
        names = {"outputs": sorted(net.engine.outputs), "fields": sorted(net.engine._schema.fields)}
        entries[name] = {"digest": digest("L2", config, Traffic, **names), **names}
    PATH.write_text(json.dumps(entries, indent=1) + "\n")
    print("wrote", PATH)
