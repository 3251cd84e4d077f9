import os
from importlib.util import find_spec

import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leaves GPU memory for torch


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (
        find_spec("torch") and __import__("torch").cuda.is_available()
    ):
        pytest.skip("needs a CUDA device")
