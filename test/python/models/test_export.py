"""tpo.export gives a graph that the programs take, with the kernels that a config gives."""

import inspect
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import torch
import transformers
from running import tiny_config
from torch import nn

import tpo
from tpo._import import importing


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(32))
        self.both, self.down = nn.Linear(32, 128, bias=False), nn.Linear(64, 32, bias=False)

    def forward(self, x):
        normed = x / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt() * self.scale
        gate, up = self.both(normed).chunk(2, -1)
        return x + self.down(up * nn.functional.silu(gate)).sin()


def test_a_module_becomes_input_for_tpo_opt():
    graph = tpo.export(Gated().bfloat16(), (torch.empty(3, 32, dtype=torch.bfloat16),))
    line = inspect.getsourcelines(Gated.forward)[1] + 1
    assert f'loc("Gated"("{__file__}":{line}:0))' in graph.text
    assert 'tpo.parameter "down.weight" : tensor<32x64xbf16>' in graph.text
    command = [Path(os.environ["TPO_BIN_DIR"], "tpo-opt"), "--tpo-raise"]
    raised = subprocess.run(command, input=graph.text, text=True, capture_output=True, check=True)
    for op in ("tpo.rms_norm", "tpo.activate silu", "tpo.map"):
        assert raised.stdout.count(op) == 1
    assert tpo.compile(graph, tp=4, mode="train").is_training


def count_steps(plan):
    return Counter(re.findall(rb'"op": ?"(\w+)"', plan.text))


def on_meta(config):
    with torch.device("meta"):
        config = transformers.AutoConfig.for_model(**config)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_the_code_gives_the_plan_of_the_config(family):
    config = tiny_config(family, hidden_size=1024, head_dim=128, intermediate_size=4096)
    options = {"tp": 4, "mode": "train", "max_tokens": 4096}
    ours = tpo.compile(tpo.export(on_meta(config), loss=True), **options)
    theirs = tpo.compile(config, dtype="bf16", **options)
    assert count_steps(ours)[b"gemm"]
    assert count_steps(ours) == count_steps(theirs)
    assert ours.summary["predicted_gain"] == theirs.summary["predicted_gain"]


def test_a_trace_is_read_from_the_cache_unless_the_model_differs(monkeypatch):
    model = on_meta(tiny_config(num_hidden_layers=5))
    graph = tpo.export(model)
    assert graph.text.count("func.func private") == 4  # With the norm and the head.
    importing._programs.clear()
    monkeypatch.setattr(importing, "trace", None)
    assert tpo.export(model) == graph
    model.model.layers[3].input_layernorm.variance_epsilon = 0.5
    with pytest.raises(TypeError, match="not callable"):
        tpo.export(model)


def test_code_of_the_users_own_is_traced_again_in_each_process(monkeypatch):
    class Scaled(Gated):
        def forward(self, x):
            return super().forward(x) * float(os.environ["SCALE"])

    for scale in ("2.5", "3.5"):
        monkeypatch.setenv("SCALE", scale)
        importing._programs.clear()
        assert f"tpo.splat {scale}" in tpo.export(Scaled(), torch.empty(3, 32)).text


class Looping(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        return self.linear(x) if x.sum() > 0 else x


def test_what_cannot_be_exported_is_refused_with_its_line():
    line = inspect.getsourcelines(Looping.forward)[1] + 1
    with pytest.raises(tpo.Error, match=rf"test_export.py:{line}\).*into a function"):
        tpo.export(Looping(), torch.empty(4, 8))
