"""A robot in the simulators that have physics: a sphere."""

import math

RADIUS_M, MASS_KG = 0.3, 1.0
SUBSTEP_MS = 20.0  # at most
IMPLS = ("jax", "warp")  # MJX's; here so that the command line can offer them without importing JAX


def substeps(control_step_ms: float) -> tuple[int, float]:
    """How many steps of the physics make one of control, and their length in seconds."""
    count = math.ceil(control_step_ms / SUBSTEP_MS - 1e-9)
    return count, control_step_ms / count / 1000
