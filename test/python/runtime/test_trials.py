"""A plan's trial, as Python shows it."""

import os
import warnings

import pytest
import ranks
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


def find_links_and_grow():
    os.environ["NCCL_HOSTID"] = f"rank{torch.distributed.get_rank()}"
    with tpo.Group(device="cuda", transport="nccl") as group:
        assert "nccl" in group.links
        for max_tokens in (64, 4096):
            layer = tpo.nn.ParallelMLP(64, 128, group=group, max_tokens=max_tokens)
            rows = torch.ones(8, 64, device="cuda", dtype=torch.bfloat16)
            assert layer.to("cuda", torch.bfloat16)(rows).isfinite().all()


@pytest.mark.gpu
def test_a_group_joins_nccl_only_once(tmp_path):
    logging = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": f"{tmp_path}/%p.log"}
    with ranks.Pool(2, environment=logging) as pool:
        pool.run(find_links_and_grow)
    logs = [path.read_text().splitlines() for path in tmp_path.glob("*.log")]
    joins = [sum("ncclCommInitRank" in x and "Init COMPLETE" in x for x in log) for log in logs]
    assert joins == [1, 1]


def test_an_unknown_mode_is_refused():
    with pytest.raises(tpo.ArgumentError, match="trial is True; use 'auto', 'on' or 'off'"):
        tpo.Group(tpo.Ranks(0, 1, lambda mine: [mine]), device="cpu", trial=True)
