import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import net_core
from net_core import NetModule, NRConfig
from net_mjx import NetModuleMJX, Network, Recording, replay
from net_wire import ProtocolError, Version

E, R, T = 5, 3, 12
GPU = jax.default_backend() == "gpu"
BACKENDS = ["triton", "graph", "reference"] if GPU else ["numba", "reference"]
CONFIG = NRConfig(control_step_ms=20, msg_sizes=(400, 3000))


def traffic(steps=T, envs=E):
    rng = np.random.default_rng(0)
    return {
        "poses": rng.uniform(0, 80, (steps, envs, R, 2)).astype(np.float32),
        "send": rng.integers(0, 3, (steps, envs, R), np.int32),
        "tag": rng.integers(-1, 2, (steps, envs, R), np.int32),
        "cur_tag": rng.integers(-1, 2, (steps, envs), np.int32),
        "reset": rng.random((steps, envs)) < 0.1,
    }


def first_state(net, envs=E):
    return jax.vmap(lambda env_id: net.init(7, env_id))(jnp.arange(envs))


def rollout(net, state, inputs):
    return jax.lax.scan(lambda state, x: jax.vmap(net.step)(state, **x), state, inputs)


def direct(level, inputs, config=CONFIG):
    net = NetModule(level, E, R, "cpu", config, seed=7)
    steps = [net.step(**{name: torch.tensor(x[t]) for name, x in inputs.items()}) for t in range(T)]
    return {name: torch.stack([step[name] for step in steps]).numpy() for name in steps[0]}


def assert_same_bits(got, expected):
    assert got.keys() == expected.keys()
    for name in got:
        assert got[name].dtype == expected[name].dtype, name
        assert np.asarray(got[name]).tobytes() == np.asarray(expected[name]).tobytes(), name


@pytest.fixture(scope="module")
def net():
    return Network("L2-legacy", R, CONFIG)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("level", ["off", "L0", "L1", "L2-legacy"])
def test_a_jitted_rollout_equals_torch_and_its_replay(level, backend):
    net, inputs = Network(level, R, CONFIG, backend=backend), traffic()
    state = first_state(net)
    _, outputs = jax.jit(lambda state: rollout(net, state, inputs))(state)
    assert outputs["delivered"].any() == (level != "off")
    assert_same_bits(outputs, direct(level, inputs))
    assert_same_bits(outputs, replay(Recording(level, CONFIG, state, inputs), "auto"))


@pytest.mark.parametrize("record", [False, True])
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_stateful_form_equals_torch_and_its_replay(backend, record):
    net, inputs = NetModuleMJX("L2-legacy", E, R, None, CONFIG, backend, seed=7, record=record), traffic()
    step = jax.vmap(net)
    _, outputs = jax.jit(lambda xs: jax.lax.scan(lambda _, x: (None, step(*x)), None, xs))(
        tuple(inputs.values())
    )
    assert_same_bits(outputs, direct("L2-legacy", inputs))
    if record:
        assert_same_bits(outputs, replay(net.recording(), "auto"))


@pytest.mark.parametrize("form", ["step_batched", "vmap inside", "vmap outside", "grad", "straight line"])
def test_the_stateful_form_keeps_program_order(form):
    net, poses, send = NetModuleMJX("NOCOMM", E, R), jnp.ones((8, E, R, 2)), jnp.ones((E, R), jnp.int32)

    def scan(step, poses, send):
        return jax.lax.scan(lambda _, at: (None, step(at, send)["aoi_s"].max()), None, poses, unroll=4)[1]

    def straight_line(poses):  # earlier steps wait longer for their inputs
        late = [jax.lax.fori_loop(0, 999 * (7 - t), lambda _, x: jnp.cos(x), poses[t]) for t in range(8)]
        return jnp.stack([net.step_batched(at, send)["aoi_s"].max() for at in late])

    def weighted(weights, poses):
        return weights @ scan(net.step_batched, poses * weights[0], send)

    programs = {
        "step_batched": lambda poses: scan(net.step_batched, poses, send),
        "vmap inside": lambda poses: scan(jax.vmap(net), poses, send),
        "vmap outside": lambda poses: jax.vmap(lambda poses: scan(net, poses, send[0]), 1)(poses)[0],
        "grad": lambda poses: jax.grad(weighted)(jnp.ones(8), poses),
        "straight line": straight_line,
    }
    np.testing.assert_allclose(jax.jit(programs[form])(poses), 0.1 * np.arange(1, 9), rtol=1e-6)
    # A CPU may keep the order by chance, so each step must also stand between its two callbacks
    calls = re.findall(r"(io|buffer)_callback\[", str(jax.make_jaxpr(programs[form])(poses)))
    assert calls == ["io", "buffer", "io"] * max(1, len(calls) // 3)


def test_the_stateful_form_without_order_makes_no_other_call_to_the_host():
    net, poses = NetModuleMJX("NOCOMM", E, R, ordered=False), jnp.ones((E, R, 2))
    assert "io_callback" not in str(jax.make_jaxpr(net.step_batched)(poses))
    assert [net.step_batched(poses)["aoi_s"].max() for _ in range(2)] == pytest.approx([0.1, 0.2])


def test_64_bit_inputs_give_the_same_bits(net):
    inputs = traffic()
    wide = {name: x.astype(x.dtype.name.replace("32", "64")) for name, x in inputs.items()}
    with jax.enable_x64():
        state = first_state(net)
        _, outputs = jax.jit(lambda state, inputs: rollout(net, state, inputs))(state, wide)
    assert_same_bits(outputs, direct("L2-legacy", inputs))
    assert_same_bits(outputs, replay(Recording("L2-legacy", CONFIG, state, wide), "auto"))


def test_a_level_may_be_in_any_letter_case():
    net = Network("OFF", R)
    assert net.level == "off"
    assert_same_bits(net.step(net.init(0), jnp.ones((R, 2)))[1], net.blank_outputs())


def test_the_stateful_form_steps_even_if_nobody_reads_its_outputs():
    net, inputs = NetModuleMJX("NOCOMM", E, R), traffic()

    @jax.jit
    def step(poses):
        net.step_batched(poses, jnp.ones((E, R), jnp.int32))
        return poses + 1

    for poses in inputs["poses"][:3]:
        step(poses).block_until_ready()
    jax.effects_barrier()
    assert (net.module.counters()["offered"] == 3).all()


def test_the_stateful_form_refuses_another_batch():
    net = NetModuleMJX("NOCOMM", E, R)
    with pytest.raises(Exception, match=r"serves 5 environments .* but got 2"):
        jax.block_until_ready(jax.vmap(net)(jnp.zeros((2, R, 2))))
    jax._src.dispatch.runtime_tokens.clear()  # or later barriers may report the failure again


def test_the_engine_gets_xlas_own_buffers_and_stream_for_the_whole_batch(monkeypatch):
    net, seen, launch = Network("L1", R, CONFIG), [], net_core.Engine.launch

    def spy(engine, state, inputs, outputs):
        stream = torch.cuda.current_stream() if GPU else None
        seen.append((len(state["env"]), state["robot"].data_ptr(), inputs["poses"].data_ptr(), stream))
        launch(engine, state, inputs, outputs)

    monkeypatch.setattr(net_core.Engine, "launch", spy)
    state, poses = jax.tree.map(jnp.copy, first_state(net)), jnp.ones((E, R, 3))
    donated = state["robot"].unsafe_buffer_pointer()
    after, _ = jax.block_until_ready(jax.jit(jax.vmap(net.step), donate_argnums=0)(state, poses))
    assert {call[:3] for call in seen} == {(E, donated, poses.unsafe_buffer_pointer())}
    assert after["robot"].unsafe_buffer_pointer() == donated
    assert not GPU or seen[0][3] != torch.cuda.default_stream()


@pytest.mark.gpu
def test_python_does_not_run_in_every_step_on_a_gpu(monkeypatch):
    net, calls, launch = Network("L2-legacy", R, CONFIG), [], net_core.Engine.launch
    monkeypatch.setattr(net_core.Engine, "launch", lambda *args: calls.append(launch(*args)))
    inputs = traffic(400)
    _, outputs = jax.jit(lambda state: rollout(net, state, inputs))(first_state(net))
    assert outputs["delivered"][-50:].any()
    assert len(calls) < 10


def test_a_plain_loop_nested_vmaps_and_explicit_batches_agree(net):
    inputs, state = traffic(4, 6), first_state(net, 6)
    _, expected = rollout(net, state, inputs)
    one = net.init(7, 4)
    nested = jax.tree.map(lambda x: x.reshape(2, 3, *x.shape[1:]), state)
    for t in range(4):
        now = {name: x[t] for name, x in inputs.items()}
        one, outputs = net.step(one, **{name: x[4] for name, x in now.items()})
        assert_same_bits(outputs, {name: x[t, 4] for name, x in expected.items()})
        state, outputs = net.step(state, **now)
        assert_same_bits(outputs, {name: x[t] for name, x in expected.items()})
        folded = {name: x.reshape(2, 3, *x.shape[1:]) for name, x in now.items()}
        nested, outputs = jax.vmap(jax.vmap(net.step))(nested, **folded)
        assert_same_bits(outputs, {name: x[t] for name, x in expected.items()})


def test_stepping_twice_from_one_state_gives_the_same_and_leaves_it_whole(net):
    run = jax.jit(lambda state: rollout(net, state, traffic()))
    state, _ = run(first_state(net))
    before = jax.tree.map(np.array, state)
    (state_a, outputs_a), (state_b, outputs_b) = run(state), run(state)
    assert_same_bits(state_a, state_b)
    assert_same_bits(outputs_a, outputs_b)
    assert_same_bits(state, before)


def test_keys_decide_the_channel(net):
    def snr(key):
        return net.step(net.init(key), jnp.full((R, 2), 30.0))[1]["sinr_db"]

    assert (snr(jax.random.key(1)) == snr(jax.random.PRNGKey(1))).all()
    assert (snr(jax.random.key(1)) != snr(jax.random.key(2))).all()


@pytest.mark.parametrize("wrap", [lambda f: f, jax.checkpoint], ids=["grad", "checkpoint"])
def test_gradients_pass_around_the_network(net, wrap):
    poses = jnp.asarray(traffic()["poses"])

    def losses(scale):
        def body(state, at):
            state, outputs = jax.vmap(net.step)(state, at * scale)
            return state, outputs["sinr_db"].sum() * scale

        return jax.lax.scan(wrap(body), first_state(net), poses)[1].sum()

    value, gradient = jax.jit(jax.value_and_grad(losses))(1.0)
    np.testing.assert_allclose(gradient, value, rtol=1e-5)


def test_a_bad_value_raises_eagerly_on_the_cpu_and_is_a_fault_under_jit(net):
    poses = jnp.ones((R, 2)).at[1, 0].set(jnp.nan)
    state, outputs = jax.jit(net.step)(net.init(0), poses, jnp.ones(R, jnp.int32))
    assert outputs["fault"].tolist() == [False, True, False]
    assert net.counters(state)["offered"].tolist() == [1, 0, 1]
    if not GPU:
        with pytest.raises(ValueError, match=r"poses\[1, 0\] is nan"):
            net.step(net.init(0), poses)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"poses": jnp.ones((R, 4))}, r"poses has shape \[3, 4\], expected \[3, 2\] or \[3, 3\]"),
        ({"send": jnp.ones(R)}, "send has dtype float32, expected int32"),
        ({"snr_db": jnp.ones(R)}, "either poses or snr_db, got both"),
        ({"dl_send": jnp.ones(R, jnp.int32)}, "needs a downlink"),
        ({"state": Network("L0", R).init(0)}, "of another level"),
    ],
)
def test_bad_arguments_are_named(net, change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        net.step(**{"state": net.init(0), "poses": jnp.ones((R, 2))} | change)


def test_an_engine_of_another_protocol_is_refused(monkeypatch):
    monkeypatch.setattr(net_core.Engine, "protocol", Version(2, 0))
    with pytest.raises(ProtocolError, match=r"net-core speaks 2\.0\. Upgrade net-mjx"):
        Network("off", R)


TWO_DEVICES = """
import jax, jax.numpy as jnp, numpy as np
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
from net_core import NRConfig
from net_mjx import Network

net = Network("L2-legacy", 3, NRConfig(control_step_ms=5, msg_sizes=(200,)))
start = lambda: jax.vmap(net.init)(jax.random.split(jax.random.key(0), 4))

def run(state):
    step = jax.vmap(lambda state: net.step(state, jnp.full((3, 2), 40.0), jnp.ones(3, jnp.int32))[0])
    return jax.lax.scan(lambda state, _: (step(state), None), state, length=10)[0]

mesh = jax.sharding.Mesh(np.array(jax.devices()), ("envs",))
mapped = jax.jit(jax.shard_map(run, mesh=mesh, in_specs=jax.P("envs"), out_specs=jax.P("envs")))
alone, donating = jax.jit(run), jax.pmap(run, donate_argnums=0)
one, shards, halves = start(), start(), jax.tree.map(lambda x: x.reshape(2, 2, *x.shape[1:]), start())
for _ in range(200):
    one, shards, halves = jax.block_until_ready((alone(one), mapped(shards), donating(halves)))
assert (net.counters(one)["offered"] == 2000).all()
for name in one:
    assert np.array_equal(one[name], shards[name])
    assert np.array_equal(np.ravel(one[name]), np.ravel(halves[name]))
"""

EXIT = """
import sys, jax, jax.numpy as jnp
from net_core import NRConfig
from net_mjx import NetModuleMJX, Network

config, poses = NRConfig(control_step_ms=5), jnp.ones((2, 3, 2))
for backend in sys.argv[1:]:
    net, stateful = Network("L1", 3, config, backend=backend), NetModuleMJX("L1", 2, 3, None, config, backend)
    jax.vmap(net.step)(jax.vmap(net.init)(jax.random.split(jax.random.key(0))), poses)
    jax.vmap(stateful)(poses)  # still in flight at exit
"""


@pytest.mark.parametrize("script", [TWO_DEVICES, EXIT], ids=["pmap and shard_map soak", "exit"])
def test_a_whole_program_ends_cleanly(script):
    done = subprocess.run(
        [sys.executable, "-c", script, *BACKENDS], capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr


def replayed(path):
    steps = [outputs for _, outputs in net_core.Playback(path)]
    return {name: torch.stack([step[name] for step in steps]).numpy() for name in steps[0]}


def test_a_compiled_rollout_streams_to_a_recording(tmp_path):
    net, inputs = Network("L2-legacy", R, CONFIG), traffic()
    run, first = jax.jit(lambda state, inputs: rollout(net, state, inputs)), first_state(net)
    state, _ = run(first, inputs)  # compiled before the recording, and perhaps still running
    with net.record(tmp_path / "run", E) as recorder:
        state, one = run(state, inputs)
        run(first_state(net, 2), traffic(envs=2))  # an evaluation
        restored = jax.tree.map(lambda now, then: now.at[1].set(then[1]), state, first)  # as by an autoreset
        state, two = run(restored, inputs)
    run(state, inputs)[1]["feats"].block_until_ready()
    assert recorder.steps == 2 * T
    assert_same_bits(replayed(tmp_path / "run"), jax.tree.map(lambda *parts: np.concatenate(parts), one, two))
    with pytest.warns(UserWarning, match="has no steps"), net.record(tmp_path / "none", E + 1):
        run(first, inputs)


def test_the_stateful_form_streams_to_a_recording(tmp_path):
    net, inputs = NetModuleMJX("L2-legacy", E, R, config=CONFIG, seed=7), traffic()
    with net.record(tmp_path / "run"):
        jax.lax.scan(lambda _, x: (None, net.step_batched(x.pop("poses"), **x)), None, inputs)
    assert_same_bits(replayed(tmp_path / "run"), direct("L2-legacy", inputs))


def test_a_site_gives_the_bits_and_the_cells_of_torch():
    golden = Path(__file__).parents[2] / "net-wire" / "tests" / "data" / "config-1.1.toml"
    config, inputs = net_core.load_config(golden), traffic()
    net, stateful = Network("L2", R, config), NetModuleMJX("L2", E, R, config=config, seed=7)
    state, outputs = rollout(net, first_state(net), inputs)
    assert_same_bits(outputs, direct("L2", inputs, config))
    assert_same_bits(
        outputs,
        jax.lax.scan(lambda _, x: (None, stateful.step_batched(x.pop("poses"), **x)), None, inputs)[1],
    )
    assert_same_bits(outputs, replay(Recording("L2", config, first_state(net), inputs), "auto"))
    assert outputs["handovers"].any() and (net.cell_counters(state)["robots"].sum(1) == R).all()
    assert net.cell_counters(state)["offered"].tolist() == stateful.module.cell_counters()["offered"].tolist()


def test_a_checkpoint_moves_between_jax_and_torch(tmp_path):
    net, inputs, path = Network("L2-legacy", R, CONFIG), traffic(), tmp_path / "net"
    state, _ = rollout(net, first_state(net), inputs)
    net.save(path, state)
    module = NetModule.from_checkpoint(path, "cpu")
    for t in range(T):
        module.step(**{name: torch.tensor(x[t]) for name, x in inputs.items()})
    module.save(path)
    assert_same_bits(net.load(path), rollout(net, state, inputs)[0])
    for shaped in (net.init(3), jax.tree.map(lambda x: x[:4].reshape(2, 2, *x.shape[1:]), state)):
        net.save(path, shaped)
        assert_same_bits(net.load(path), shaped)
    with pytest.raises(ValueError, match="the saved num_robots is 3, expected 4"):
        Network("L2-legacy", 4, CONFIG).load(path)


@pytest.mark.gpu
def test_recordings_and_checkpoints_from_a_gpu_go_on_on_a_cpu(tmp_path):
    """There, a program that was compiled before the recording has the launch in XLA's CUDA graph."""
    assert GPU
    test_a_compiled_rollout_streams_to_a_recording(tmp_path)
    test_a_checkpoint_moves_between_jax_and_torch(tmp_path)
