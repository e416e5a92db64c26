"""What the package's tests hold a rank's results to."""

import functools

import torch

import tpo

TOLERANCE = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 2e-2}


def dtype_for(device):
    """The most exact type that the device runs."""
    return torch.float32 if device == "cpu" else torch.float16


@functools.cache
def group_on(device):
    """One for all tests on this rank, since a group is slow to start on a GPU."""
    return tpo.Group(device=device, deadline_s=120)


def expect_close(actual, expected, dtype, name=""):
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    assert actual.shape == expected.shape, (name, actual.shape, expected.shape)
    error, size = (actual - expected).norm(), expected.norm()
    assert error <= TOLERANCE[dtype] * size, f"{name}: off by {error} in {size}"


def expect_all_close(actual, expected, dtype, case=""):
    assert actual.keys() == expected.keys(), actual.keys() ^ expected.keys()
    for name in expected:
        expect_close(actual[name], expected[name], dtype, f"{name} {case}".strip())


def gradients_of(model):
    return {name: each.grad for name, each in model.named_parameters() if each.grad is not None}
