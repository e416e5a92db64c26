"""Transformer Engine's parameter names. A function without `test_` runs on every rank."""

import pytest
import ranks

pytest.importorskip("megatron.core", reason="megatron-core is not installed")

from megatron_gpt import Trainer
from megatron_twins import QWEN, build, build_twins, draw_step, expect_alike, tiny, use_layout

ranks.preload(__name__)

NAMES = {"names": "transformer_engine"}


def qwen_layer():
    use_layout(2)
    layer = build(tiny(**QWEN), **NAMES).decoder.layers[0]
    return [(name, tuple(each.shape)) for name, each in layer.named_parameters()]


def test_a_layer_has_the_names_that_the_converters_of_slime_and_verl_look_for(two):
    assert two.run(qwen_layer)[0] == [
        ("self_attention.linear_proj.weight", (64, 64)),
        ("self_attention.linear_qkv.layer_norm_weight", (64,)),
        ("self_attention.linear_qkv.weight", (128, 64)),
        ("self_attention.linear_qkv.bias", (128,)),
        ("self_attention.q_layernorm.weight", (16,)),
        ("self_attention.k_layernorm.weight", (16,)),
        ("mlp.linear_fc1.layer_norm_weight", (64,)),
        ("mlp.linear_fc1.weight", (96, 64)),
        ("mlp.linear_fc2.weight", (64, 48)),
    ]


def one_step(settings):
    use_layout(2)
    models = build_twins(tiny(**settings), **NAMES)
    for model in models:
        for name, each in model.decoder.layers[0].named_parameters():
            each.requires_grad_(not name.endswith(("layernorm.weight", "layer_norm_weight")))
    expect_alike(*map(Trainer, models), draw_step(1, longest=24))


@pytest.mark.parametrize(
    "settings", [QWEN, {"normalization": "LayerNorm", "add_bias_linear": True}], ids=["qwen", "gpt"]
)
def test_gradients_match(two, settings):
    two.run(one_step, settings)
