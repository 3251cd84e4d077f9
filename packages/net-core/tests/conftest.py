import pytest
import torch
from sites import ALL_LEVELS

from net_core import NetModule
from net_core._tools.cli import main

torch.set_num_threads(1)  # on a busy machine, threads wait for each other after every small operation

GPU_BACKENDS = ["triton", "graph", "reference"] * torch.cuda.is_available()
LONE_STEPS = 3  # that the reference takes one by one, skipping the branches that a small batch leaves idle


class Traffic:
    """Seeded inputs for `NetModule.step`: wandering robots, classes, sizes, tags and resets."""

    def __init__(self, envs, robots, downlink=False, reset_share=0.02, seed=0):
        self.shape, self.downlink, self.reset_share = (envs, robots), downlink, reset_share
        self.generator = torch.Generator().manual_seed(seed)
        self.poses = self.uniform(envs, robots, 3) * torch.tensor([90.0, 90.0, 2.0])
        self.busy = self.uniform(envs, 1) ** 2

    def uniform(self, *shape):
        return torch.rand(shape, generator=self.generator)

    def integers(self, low, high, *shape):
        return torch.randint(low, high, shape or self.shape, generator=self.generator)

    def __call__(self):
        self.poses = self.poses + (self.uniform(*self.shape, 3) - 0.5) * 0.05
        envs = self.shape[0]
        inputs = {"poses": self.poses, "cur_tag": self.integers(-1, 3, envs)}
        inputs["reset"] = self.uniform(envs) < self.reset_share
        for prefix in ("", "dl_") if self.downlink else ("",):
            inputs[f"{prefix}send"] = self.integers(1, 3) * (self.uniform(*self.shape) < self.busy)
            inputs[f"{prefix}send_bytes"] = (self.integers(1, 900) * (self.uniform(*self.shape) < 0.05)).int()
            inputs[f"{prefix}tag"] = self.integers(-1, 3).int()
        return inputs


@pytest.fixture
def traffic():
    return Traffic


@pytest.fixture(scope="session")
def assert_same_bits():
    def check(got, expected, note=""):
        assert got.keys() == expected.keys()
        for name, tensor in got.items():
            assert (tensor.dtype, tensor.shape) == (expected[name].dtype, expected[name].shape), name
            same = tensor.numpy(force=True).tobytes() == expected[name].numpy(force=True).tobytes()
            assert same, f"{name} differs {note}:\n{tensor}\n{expected[name]}"

    return check


@pytest.fixture
def replay(tmp_path, monkeypatch, capsys):
    """Runs `net-core replay run` in a temporary folder, and gives its status and its text."""
    monkeypatch.chdir(tmp_path)

    def replay(options=""):
        try:
            status = main(["replay", "run", *options.split()])
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return replay


def awkward(inputs, t, source, config):
    """Now and then: poses in 2-D with two faulty robots, or a link budget in their place."""
    envs, robots = source.shape
    if t % 7 == 3:
        inputs["poses"] = inputs["poses"][..., :2].clone()
        inputs["poses"][t % envs, t % robots, 0] = torch.nan
        inputs["send"][0, 0] = 2**32 + 1
    if t % 11 == 5 and config.site is None:
        del inputs["poses"], inputs["tag"]
        inputs["snr_db"] = source.uniform(envs, robots) * 40
    return inputs


def is_fast(net):
    uncaptured = net.backend == "graph" and net._schema.spec.program.open_ended
    return net.backend != "reference" and not uncaptured


def joined(batches):
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}


@pytest.fixture
def compare(assert_same_bits):
    """`compare(level, config, robots, steps)` holds every backend's outputs and state to the reference's.

    The first backend runs through the steps. The reference takes each of them from the state before it, and
    must reach the state after it: by induction, a run of its own would be the same. Its cost lies in the
    number of torch calls, so it takes all steps whose inputs have one form at once, as one large batch.

    `source` is a `Traffic` of your own, and `others` are (device, backend) pairs. Returns the outputs.
    """

    def run(level, config, robots, steps, envs=5, others=None, source=None):
        def build(device, backend, envs=envs):
            return NetModule(level, envs, robots, device, config, backend, seed=3, messages=True, check=False)

        def on_cpu(tensors):
            return {name: x.to("cpu", copy=True) for name, x in tensors.items()}

        def step(net, inputs):
            return net.step(**{"poses": None} | {name: x.to(net.device) for name, x in inputs.items()})

        others = others or [("cpu", "numba"), *[("cuda", backend) for backend in GPU_BACKENDS]]
        first, *rest = (build(*other) for other in others)
        source = source or Traffic(envs, robots, config.downlink)
        inputs, outputs, states, batches = [], [], [build("cpu", "reference").state], {}
        for t in range(steps):
            inputs.append(on_cpu(awkward(source(), t, source, config)))
            outputs.append(on_cpu(step(first, inputs[t])))
            states.append(on_cpu(first.state))
            form = tuple((name, x.shape) for name, x in inputs[t].items())
            batches.setdefault(t if t < LONE_STEPS else form, []).append(t)
            # Uncaptured, the reference is slow on a GPU. The graph backend replays its very kernels.
            for net in (net for net in rest if t < 3 or is_fast(net)):
                assert_same_bits(step(net, inputs[t]), outputs[t], f"on {net.backend} in step {t}")
                assert_same_bits(net.state, states[t + 1], f"on {net.backend} in step {t}")

        expected = {}
        for times in batches.values():
            reference = build("cpu", "reference", envs * len(times)).engine
            results = reference.step(*(joined([x[t] for t in times]) for x in (states, inputs)), check=False)
            for n, t in enumerate(times):
                expected[t] = [{name: x[n * envs :][:envs] for name, x in part.items()} for part in results]
        for t in range(steps):
            assert_same_bits(outputs[t], expected[t][1], f"on {first.backend} in step {t}")
            assert_same_bits(states[t + 1], expected[t][0], f"on {first.backend} in step {t}")
        assert any(out["delivered"].any() for out in outputs) == (level not in ("off", "NOCOMM"))
        return outputs

    return run


@pytest.fixture(params=ALL_LEVELS[1:])
def level(request):
    return request.param
