"""What one more robot costs where a fleet outgrows a warp, and how long a kernel takes to compile."""

import os
import subprocess
import sys
import tempfile

from measure import Report, interleave

# isort: split
from module_cases import LOADS, ours, traffic

ENVS = {"cuda": 4096, "cpu": 64}
_COMPILE = """
import sys, time, torch
from net_core import MacConfig, NetModule, NRConfig, PhyConfig
torch.zeros(1, device=sys.argv[1])
other = NRConfig(control_step_ms=20, phy=PhyConfig(target_bler=0.01), mac=MacConfig(max_grants_per_slot=4))
for config in (NRConfig(), other):
    start = time.perf_counter()
    NetModule("L2", 256, 16, sys.argv[1], config)
    print(time.perf_counter() - start)
"""


def run_scaling_cases(report: Report, device: str) -> None:
    for robots in (32, 64):
        for load in LOADS:
            sizes = {str(count): traffic(ENVS[device], count, device, load) for count in (robots, robots + 1)}
            ms, more_ms = interleave({name: ours("L2", x, device) for name, x in sizes.items()}).values()
            row = {"work": "L2", "envs": ENVS[device], "robots": robots, "load": load, "ms": ms}
            report.add(**row, one_more_ms=more_ms, ratio=more_ms / ms)

    with tempfile.TemporaryDirectory() as empty:  # in a new process, without the compilers' caches
        variables = {
            "TRITON_CACHE_DIR": empty,
            "NUMBA_CACHE_DIR": empty,
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        times = subprocess.check_output([sys.executable, "-c", _COMPILE, device], env=os.environ | variables)
    first_s, other_s = map(float, times.split())
    report.add(work="build L2", first_s=first_s, other_numbers_s=other_s)
