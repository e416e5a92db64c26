"""Fixtures that choose a device. GPU cases are marked `gpu`, so `-m gpu` picks them."""

import ctypes
import functools
import os

import pytest

pytest.register_assert_rewrite("engine", "oracle", "running")

from running import BIN_DIR, Device  # noqa: E402

os.environ["TPO_BIN_DIR"] = str(BIN_DIR)


@functools.cache
def has_gpu() -> bool:
    """Asks the driver and not tpo-run, so that a broken tpo-run cannot skip its own tests."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return not driver.cuInit(0) and not driver.cuDeviceGetCount(ctypes.byref(count)) and bool(count)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") and not has_gpu():
        if os.environ.get("TPO_REQUIRE_GPU") == "1":
            pytest.fail("TPO_REQUIRE_GPU=1, but this machine has no CUDA GPU", pytrace=False)
        pytest.skip("this machine has no CUDA GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request: pytest.FixtureRequest) -> Device:
    return Device(request.param)
