"""What tpo.megatron refuses. A function without `test_` runs on every rank."""

import dataclasses

import pytest
import ranks
import torch

pytest.importorskip("megatron.core", reason="megatron-core is not installed")

from megatron.core import parallel_state
from megatron.core.activations import squared_relu
from megatron.core.models.gpt import GPTModel
from megatron_gpt import llama_config, pack
from megatron_twins import (
    ROPE,
    build,
    config_of,
    pad,
    tiny,
    use_layout,
)

import tpo.megatron
from tpo.megatron import SettingError

ranks.preload(__name__)

INTERLEAVED = {"pipeline_model_parallel_size": 2, "virtual_pipeline_model_parallel_size": 2}


@pytest.mark.parametrize(
    "setting",
    [
        {"hidden_dropout": 0.1},
        {"attention_dropout": 0.1},
        {"sequence_parallel": False},
        {"num_query_groups": 1},
        {"context_parallel_size": 2},
        {"num_moe_experts": 4},
        {"fp8": "hybrid"},
        {"tp_comm_overlap": True},
        {"fp32_residual_connection": True},
        {"apply_residual_connection_post_layernorm": True},
        {"layernorm_zero_centered_gamma": True},
        {"multi_latent_attention": True},
        {"attention_output_gate": True},
        {"mtp_num_layers": 1},
        {"softmax_type": "learnable"},
        {"softmax_scale": 1.0},
        {"activation_func": squared_relu},
        {"activation_func_clamp_value": 0.0},
        {"window_size": (8, 8)},
        {"qk_layernorm": True, "normalization": "LayerNorm"},
        {"recompute_modules": ["mlp"], "recompute_granularity": "selective"},
        {"cuda_graph_impl": "local"},
        {"cpu_offloading": True},
        {"overlap_p2p_comm": False, **INTERLEAVED},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_a_setting_that_cannot_be_honoured_is_named(setting):
    config = llama_config(tensor_model_parallel_size=2)
    vars(config).update(setting)
    with pytest.raises(SettingError) as caught:
        tpo.megatron.block_spec(config, max_tokens=64, attention="tpo")
    _, line = str(caught.value).splitlines()
    name, value = next(iter(setting.items()))
    assert line.startswith(f"  {name}={value!r}: ")


def test_the_advice_for_each_setting_can_be_followed():
    settings = {"tp_comm_overlap": True, "softmax_type": "learnable", "attention_dropout": 0.1}
    with pytest.raises(SettingError) as caught:
        tpo.megatron.block_spec(
            llama_config(tensor_model_parallel_size=2, **settings), max_tokens=64, attention="tpo"
        )
    assert str(caught.value).splitlines()[1:] == [
        "  tp_comm_overlap=True: leave it at False",
        "  softmax_type='learnable': leave it at 'vanilla', or give attention='megatron'",
        "  attention_dropout=0.1: set it to 0, or give attention='megatron'",
    ]
    config = llama_config(tensor_model_parallel_size=2, **settings | {"tp_comm_overlap": False})
    spec = tpo.megatron.block_spec(config, max_tokens=64, attention="megatron", pp_rank=0)
    assert len(spec.layer_specs) == config.num_layers


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"position_embedding_type": "mrope"}, "position_embedding_type='mrope'; use 'rope'"),
        ({**ROPE, "rotary_percent": 0.3}, "rotary_percent=0.3, which turns 19 of a head's 64"),
        ({"position_embedding_type": "yarn", "rotary_percent": 0.5}, "with 'yarn'; use 1.0"),
        ({"attention": "flash"}, "attention is 'flash'; give 'auto'"),
        ({"names": "te"}, "names is 'te'; give 'local' or 'transformer_engine'"),
        ({**ROPE, "rope_scaling": True, "seq_len_interpolation_factor": 2}, "use one of them"),
        ({"dtype": "f16"}, "dtype follows from"),
        ({"sequence_parallel": False}, "sequence_parallel follows from the config"),
        ({"layers_per_call": 0}, "layers_per_call is 0"),
    ],
)
def test_bad_arguments(arguments, message):
    config = llama_config(tensor_model_parallel_size=2)
    with pytest.raises(tpo.Error, match=message):
        tpo.megatron.block_spec(config, max_tokens=64, **{"attention": "tpo", **arguments})


def bad_calls():
    use_layout(2)
    model, documents = build(tiny()), [torch.arange(8), torch.arange(6)]
    good = pack(documents, 2)
    expected = model(**good)

    def refuse(message, caller=model, **changes):
        with pytest.raises(tpo.Error, match=message):
            caller(**{**good, **changes})

    def packed(**changes):
        return {"packed_seq_params": dataclasses.replace(good["packed_seq_params"], **changes)}

    def offsets(*values):
        return packed(cu_seqlens_q=torch.tensor(values), cu_seqlens_kv=None)

    causal = torch.ones(1, 1, 12, 12, dtype=torch.bool).triu(1).cuda()
    refuse("attention_mask that is not causal", attention_mask=torch.zeros_like(causal))
    refuse("attention_bias", extra_block_kwargs={"attention_bias": causal})
    members = parallel_state.get_tensor_model_parallel_group()
    refuse("local_cp_size", **packed(local_cp_size=2, cp_group=members))
    refuse("qkv_format='sbhd'", **packed(qkv_format="sbhd"))
    refuse("differs from the keys' offsets", **packed(cu_seqlens_kv=torch.tensor([0, 12])))
    refuse(r"is \[0, 7, 13\], but must rise from 0 to at most 12", **offsets(0, 7, 13))
    refuse("must rise from 0", **offsets(0, 7, 5))
    refuse("must rise from 0", **offsets(7, 12))
    refuse("b = 1, not 2", **pad(documents, 2))
    refuse("258 tokens, but the plan was compiled for 256", **pack([torch.arange(259)], 2))
    for positions, message in [({**ROPE, "rotary_base": 501}, "rotary_base"), ({}, "has no")]:
        spec = tpo.megatron.block_spec(model.config, max_tokens=256, strategy="serial", **ROPE)
        refuse(message, GPTModel(config_of(tiny()), spec, 512, 64, **positions).cuda())

    hidden = torch.zeros(6, 1, 64, dtype=model.config.params_dtype).cuda()
    angles = model.rotary_pos_emb(12)
    for name in (
        *("rotary_pos_cos", "rotary_pos_sin", "rotary_pos_cos_sin", "sequence_len_offset"),
        *("inference_context", "inference_params"),
    ):
        with pytest.raises(SettingError, match=f"cannot honour {name};"):
            model.decoder.layers[0](hidden, rotary_pos_emb=angles, **{name: angles})
    for table, message in [
        (model.rotary_pos_emb(12, offset=3), "angles differ"),
        (torch.cat([angles[:11], angles[:1]]), "angles differ"),
        ((angles, angles), "is not one tensor"),
        (angles.clone().requires_grad_(), "is learned"),
    ]:
        with pytest.raises(SettingError, match=message):
            model.decoder(hidden, None, rotary_pos_emb=table)

    assert torch.equal(model(**{**good, "attention_mask": causal}), expected)


def test_a_bad_call_is_refused_and_leaves_the_model_usable(two):
    two.run(bad_calls)
