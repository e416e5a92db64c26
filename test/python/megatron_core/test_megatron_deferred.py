"""The spec for `--spec`, handed to `GPTModel`. A function without `test_` runs on every rank."""

import argparse
import sys
from unittest import mock

import pytest
import ranks

pytest.importorskip("megatron.core", reason="megatron-core is not installed")

from megatron.core.transformer.spec_utils import import_module
from megatron.core.transformer.transformer_block import TransformerBlock
from megatron_gpt import Trainer
from megatron_twins import (
    PIPELINE,
    ROPE,
    build,
    build_twins,
    config_of,
    draw_step,
    expect_alike,
    tiny,
    use_layout,
)

import tpo.megatron
from tpo.megatron import DeferredSpec, SettingError

ranks.preload(__name__)


def with_arguments(**others):
    """Not every release's wheel has Megatron-LM's own package."""
    job = argparse.Namespace(seq_length=48, micro_batch_size=4, **others)
    return mock.patch.dict(sys.modules, {"megatron.training": mock.Mock(get_args=lambda: job)})


def uneven_stages():
    use_layout(2, 2, 2)
    settings = tiny(
        **PIPELINE,
        num_layers=4,
        pipeline_model_parallel_layout="Et|tt||tL",
        overlap_p2p_comm=True,
        batch_p2p_comm=False,
    )
    settings["pipeline_dtype"] = settings["params_dtype"]
    spec, positions = import_module(("tpo.megatron", "spec")), {**ROPE, "rotary_percent": 0.5}
    with with_arguments():
        twins = [build_twins(settings, positions, spec=spec, vp_stage=each) for each in (0, 1)]
    trainers = (Trainer(*models) for models in zip(*twins, strict=True))
    expect_alike(*trainers, draw_step(0, longest=24, microbatches=4))
    assert twins[0][1].decoder.layers[-1].executable.plan.max_tokens == 192
    return [len(ours.decoder.layers) for _, ours in twins]


def test_the_spec_takes_positions_and_stages_from_the_model(four):
    assert four.run(uneven_stages) == [[1, 0], [1, 0], [2, 1], [2, 1]]


def options_and_refusals():
    use_layout(2)

    def norm_of(spec, **settings):
        layer = build(tiny(**settings), spec=spec).decoder.layers[0]
        return next(name for name, _ in layer.named_parameters() if "norm" in name)

    sized = DeferredSpec(max_tokens=256, strategy="serial")
    assert norm_of(sized) == "self_attention.linear_qkv.layer_norm_weight"
    assert norm_of(sized, transformer_impl="local") == "input_layernorm.weight"
    assert norm_of(DeferredSpec(**sized.options, names="local")) == "input_layernorm.weight"
    assert not callable(sized)  # slime and Megatron-LM would call it, with different arguments.

    with pytest.raises(SettingError, match=r"use tpo.megatron.DeferredSpec\(max_tokens=...\)"):
        norm_of(tpo.megatron.spec)
    with pytest.raises(SettingError, match=r"hidden_dropout=0\.1: set it to 0"):
        norm_of(sized, hidden_dropout=0.1)
    with with_arguments(use_torch_fsdp2=True), pytest.raises(SettingError, match="use_torch_fsdp2"):
        norm_of(sized)
    with pytest.raises(SettingError, match="outside GPTModel's decoder"):
        TransformerBlock(config_of(tiny()), sized)
    with pytest.raises(tpo.Error, match="rotary_base follows from the GPTModel"):
        DeferredSpec(rotary_base=1)


def test_options_reach_block_spec_and_what_is_missing_is_named(two):
    two.run(options_and_refusals)
