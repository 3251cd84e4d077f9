"""A robot in the simulators that have physics: a sphere."""

RADIUS_M, MASS_KG = 0.3, 1.0
SUBSTEP_MS = 20.0
IMPLS = ("jax", "warp")  # MJX's; here so that the command line can offer them without importing JAX
