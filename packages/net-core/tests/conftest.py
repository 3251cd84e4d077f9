import pytest
import torch

from net_core import LEVELS

torch.set_num_threads(2)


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


@pytest.fixture(params=LEVELS[1:])
def level(request):
    return request.param
