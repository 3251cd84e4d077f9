"""What a command tells its user beside its results."""

import sys


def warn(text: str) -> None:
    print(f"fleet-envs: warning: {text}", file=sys.stderr)
