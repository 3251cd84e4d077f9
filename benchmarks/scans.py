"""Steps of a batched JAX environment, in a jitted scan."""

from concurrent.futures import Executor
from typing import Any

from measure import Run

# isort: split
import jax


def rollouts(env: Any, envs: int, scan_steps: int, compiler: Executor) -> Run:
    """Each of the result's steps is a scan of `scan_steps` control steps with random actions."""

    def body(state: Any, key: jax.Array) -> tuple[Any, None]:
        return env.step(state, jax.random.uniform(key, (envs, env.action_size), minval=-1.0)), None

    def scan(state: Any, key: jax.Array) -> Any:
        return jax.lax.scan(body, state, jax.random.split(key, scan_steps))[0]

    key, state = jax.random.PRNGKey(0), None
    keys = jax.random.split(key, envs)
    reset = jax.jit(env.reset).lower(keys)
    programs = [compiler.submit(x.compile) for x in (reset, jax.jit(scan).lower(reset.out_info, key))]

    def run(scans: int) -> None:
        nonlocal state
        state = programs[0].result()(keys) if state is None else state
        for _ in range(scans):
            state = programs[1].result()(state, key)
        jax.block_until_ready(state)

    return run
