import gc
import os
from importlib.util import find_spec

import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leaves GPU memory for torch
gc.set_threshold(700, 10, 1000)  # fewer full collections, which walk all that JAX and torch have imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (
        find_spec("torch") and __import__("torch").cuda.is_available()
    ):
        pytest.skip("needs a CUDA device")
