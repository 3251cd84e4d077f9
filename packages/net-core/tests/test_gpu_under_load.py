"""The GPU kernel gives numba's bits in large, loaded fleets, for which the reference would take too long."""

from pathlib import Path

import pytest

from net_core import EdgeConfig, NetModule, NRConfig, StreamConfig, WifiConfig, load_config, presets

OFFLOADING = {
    "streams": (
        StreamConfig("camera", size_bytes=6000, rate_hz=15, queue_policy="keep_newest"),
        StreamConfig("joints", size_bytes=200, rate_hz=100, priority=0),
        StreamConfig("commands", direction="downlink", size_bytes=1000),
    ),
    "edge": EdgeConfig(request="camera", reply="commands", latency_ms=20, batch_size=8),
}
HIDDEN = NRConfig(downlink=True, wifi=WifiConfig(tx_power_dbm=26, ap_power_dbm=26))
CASES = {
    "wifi": ("WIFI", 16, HIDDEN),
    "wifi-100": ("WIFI", 100, HIDDEN),
    "wifi-site": ("WIFI", 16, presets.wifi_warehouse(**OFFLOADING)),
    "offloading-100": ("L2", 100, NRConfig(**OFFLOADING)),
    "warehouse-60": ("L2", 60, load_config(Path(__file__).parents[3] / "examples" / "warehouse.toml")),
}


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_triton_gives_numbas_bits(traffic, assert_same_bits, case):
    level, robots, config = CASES[case]
    gpu, cpu = (NetModule(level, 9, robots, x, config, seed=3, messages=True) for x in ("cuda", "cpu"))
    assert (gpu.backend, cpu.backend) == ("triton", "numba")
    source, delivered = traffic(9, robots, config.downlink), 0
    for t in range(40):
        inputs = source()
        outputs = cpu.step(**inputs)
        assert_same_bits(gpu.step(**{name: x.cuda() for name, x in inputs.items()}), outputs, f"in step {t}")
        assert_same_bits(gpu.state, cpu.state, f"in step {t}")
        delivered += sum(x.sum() for name, x in outputs.items() if name.split("/")[-1] == "delivered")
    assert delivered > 100
