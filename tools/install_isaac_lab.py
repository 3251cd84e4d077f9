"""Install Isaac Lab 3.0 into this Python, with just what it needs to run on Newton without Isaac Sim.

The official wheel asks for Python 3.12, its own CUDA build of torch and about 7 GB of dependencies. This
install keeps the torch that is there and also runs on Python 3.11. NVIDIA does not support it.
"""

import subprocess
import sys

PHYSICS = ["newton[sim]==1.6.1", "warp-lang==1.17.0", "usd-exchange==3.0.1", "newton-usd-schemas==0.6.0"]
IMPORTED = ["gymnasium", "lazy-loader", "packaging", "prettytable", "rich", "scipy", "tqdm", "trimesh"]
STOCK_TASKS = ["hydra-core", "pyyaml"]
TRAINING = ["rsl-rl-lib==5.5.1"]
REQUIREMENTS = [*PHYSICS, *IMPORTED, *STOCK_TASKS, *TRAINING]


def pip_install(*arguments: str) -> None:
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", *arguments], check=True
    )


if __name__ == "__main__":
    pip_install(*REQUIREMENTS)
    pip_install("--no-deps", "--ignore-requires-python", "isaaclab==3.0.0")
