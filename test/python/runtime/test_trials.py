"""A plan's trial, as Python shows it."""

import warnings

import pytest
import torch
from small_model import compile_plan

import tpo


def check_trial(device):
    with tpo.Group(device=device, trial="on") as group, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "tpo: the ranks are on one machine")
        layer = tpo.nn.ParallelMLP(64, 128, group=group, max_tokens=64, strategy="pipelined")
        layer.to(device, torch.bfloat16)
        rows = torch.ones(8, 64, device=device, dtype=torch.bfloat16, requires_grad=True)
        result = layer(rows)
        line = "tried here at 1-64 tokens: as planned, with the results of serial; not timed."
        assert line in str(tpo.report(layer))

        # The ranks move their executables to a larger group in any order.
        tpo.Executable(compile_plan(group, max_tokens=4096), group)
        result.sum().backward()
        assert line in str(tpo.report(layer))
        assert torch.equal(layer(rows), result)


def test_the_verdict_is_reported_and_outlasts_a_move(two_ranks, device):
    two_ranks.run(check_trial, device.name)


def test_an_unknown_mode_is_refused():
    with pytest.raises(tpo.ArgumentError, match="trial is True; use 'auto', 'on' or 'off'"):
        tpo.Group(tpo.Ranks(0, 1, lambda mine: [mine]), device="cpu", trial=True)
