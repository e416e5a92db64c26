"""Megatron's attention module between plans. A function without `test_` runs on every rank."""

import pytest
import ranks
import torch
import torch.distributed as dist

pytest.importorskip("megatron.core", reason="megatron-core is not installed")

from megatron.core import parallel_state, tensor_parallel
from megatron.core.extensions import transformer_engine
from megatron.core.transformer.dot_product_attention import DotProductAttention
from megatron_gpt import Trainer, llama_config, pack
from megatron_twins import (
    PIPELINE,
    QWEN,
    ROPE,
    build,
    build_twins,
    draw_step,
    expect_alike,
    gradients_of,
    pad,
    tiny,
    tolerance,
    use_layout,
    worst_error,
)

import tpo.megatron
from tpo.megatron import SettingError

ranks.preload(__name__)

KEPT = {"attention": "megatron"}
RECOMPUTE = {"recompute_granularity": "full", "recompute_num_layers": 2, "num_layers": 4}
#: Without `KEPT`, the settings themselves call for Megatron's attention.
CASES = {
    "one KV head": ({**QWEN, "num_query_groups": 1}, ROPE, {}),
    "partial rotary": ({"add_bias_linear": True}, {**ROPE, "rotary_percent": 0.5}, KEPT),
    "gate": ({"attention_output_gate": True, "softmax_type": "learnable"}, ROPE, {}),
    "scale": ({"softmax_scale": 0.5, "qk_l2_norm": True}, ROPE, {"strategy": "pipelined"}),
    "layer norms": (
        {"qk_layernorm": True, "normalization": "LayerNorm"},
        ROPE,
        {"names": "transformer_engine", "regather": True},
    ),
    "window": ({"window_size": (5, 2)}, ROPE, {}),
    "dropout": ({"attention_dropout": 0.3}, ROPE, {}),
    "selective": ({"recompute_granularity": "selective"}, {}, {**KEPT, "recompute": "selective"}),
    "uniform": ({**RECOMPUTE, "recompute_method": "uniform"}, ROPE, KEPT),
    "block": ({**RECOMPUTE, "recompute_method": "block"}, ROPE, KEPT),
}


def count_calls(model):
    calls = []
    for layer in model.decoder.layers:
        layer.self_attention.core_attention.register_forward_hook(lambda *_: calls.append(None))
    return calls


def one_step(case):
    use_layout(2)
    settings, positions, options = CASES[case]
    models = build_twins(tiny(**settings), positions, **options)
    calls, results = list(map(count_calls, models)), []
    for model in models:
        tensor_parallel.model_parallel_cuda_manual_seed(4)
        loss = Trainer(model).accumulate(draw_step(1, longest=24, ours=pad)[1])
        results.append((loss, gradients_of(model)))
    (expected, theirs), (found, mine) = results
    assert found == pytest.approx(expected, rel=tolerance() / 10)
    assert 0 < worst_error(mine, theirs)[0] <= tolerance()
    assert len(calls[1]) == len(calls[0]) > 0


@pytest.mark.parametrize("case", CASES)
def test_gradients_match(two, case):
    two.run(one_step, case)


class GatheringAttention(torch.nn.Module):
    """Has the packing and the context parallelism that stock has only with Transformer Engine."""

    def __init__(self, *, pg_collection, **_):
        super().__init__()
        self.group = pg_collection.cp

    def forward(self, query, key, value, _, *, packed_seq_params, **__):
        size, rank = self.group.size(), self.group.rank()
        if packed_seq_params:
            query, key, value = (each.unsqueeze(1) for each in (query, key, value))
        every = torch.arange(len(query) * size, device=query.device)
        places = [share_of(every, 0, each, size) for each in range(size)]
        key, value = (
            tensor_parallel.gather_from_sequence_parallel_region(each, group=self.group)
            for each in (key, value)
        )
        mine, theirs = places[rank][:, None], torch.cat(places)
        sees = theirs <= mine
        if packed_seq_params:
            for offset in packed_seq_params.cu_seqlens_q.tolist():
                sees &= (theirs >= offset) | (mine < offset)
        heads = torch.nn.functional.scaled_dot_product_attention(
            *(each.permute(1, 2, 0, 3) for each in (query, key, value)), sees, enable_gqa=True
        )
        return heads.permute(2, 0, 1, 3).flatten(2)


def share_of(tensor, dimension, rank, size):
    """Megatron gives each rank one piece from either end."""
    pieces = tensor.tensor_split(2 * size, dimension)
    return torch.cat([pieces[rank], pieces[-1 - rank]], dimension)


def context_parallelism():
    """The reference has no context parallelism, and stock's own attention."""
    use_layout(2)
    settings = tiny(**QWEN, num_query_groups=1)
    batch = pad([torch.arange(25), torch.arange(340, 357)], 8)
    stock, _ = build_twins(settings)
    expected = Trainer(stock, use_distributed_optimizer=False).accumulate([batch])

    use_layout(2, cp=2)
    ours = build({**settings, "context_parallel_size": 2}, attention=GatheringAttention)
    ours.load_state_dict(stock.state_dict())
    group = parallel_state.get_context_parallel_group()
    share = {
        name: None if each is None else share_of(each, 1, group.rank(), 2)
        for name, each in batch.items()
    }
    loss = Trainer(ours, use_distributed_optimizer=False).accumulate([share])
    found = loss * share["loss_mask"].sum() / batch["loss_mask"].sum()
    dist.all_reduce(found, group=group)
    assert float(found) == pytest.approx(expected, rel=tolerance() / 10)
    assert 0 < worst_error(gradients_of(ours), gradients_of(stock))[0] <= tolerance()


def test_context_parallelism_matches_stock_without_it(four):
    four.run(context_parallelism)


def packed_sequences():
    use_layout(2)
    stock, _ = build_twins(tiny())
    ours = build(tiny(), attention=GatheringAttention)
    ours.load_state_dict(stock.state_dict())
    # Megatron's rotary embedding takes no rows after the last sequence.
    documents = [torch.arange(8), torch.arange(20, 32), torch.arange(350, 355)]
    expect_alike(Trainer(stock), Trainer(ours), ([pad(documents)], [pack(documents, 2)]))


def test_packed_sequences_reach_the_attention(two):
    two.run(packed_sequences)


def other_parallelism(stages):
    use_layout(2, stages)
    settings, options = tiny(**QWEN, num_layers=4, num_query_groups=1), {}
    if stages > 1:
        settings |= {**PIPELINE, "pipeline_dtype": settings["params_dtype"]}
    else:
        options = {"overlap_grad_reduce": True, "overlap_param_gather": True, "bucket_size": 20000}
    trainers = [Trainer(model, lr=2e-3, **options) for model in build_twins(settings)]
    for step in range(2):
        expect_alike(*trainers, draw_step(step, longest=24, ours=pad))
        for trainer in trainers:
            trainer.optimizer.step()


@pytest.mark.parametrize("stages", [1, 2], ids=["data", "pipeline"])
def test_with_other_parallelism(four, stages):
    four.run(other_parallelism, stages)


def edits():
    use_layout(2)
    stock, ours = build_twins(tiny(**QWEN, num_layers=3), **KEPT)
    batches = draw_step(1, longest=24, ours=pad)
    launches = ours.decoder.layers[0].executable.group.launches
    ours(**batches[1][0])
    assert ours.decoder.layers[0].executable.group.launches - launches == 4

    for model in (stock, ours):
        first, second, third = model.decoder.layers
        first.register_forward_hook(lambda _, __, result: (result[0].tanh(), None))
        second.self_attention.core_attention.register_forward_hook(lambda *call: call[2].sin())
        second.mlp.requires_grad_(False)
        third.self_attention.q_layernorm = torch.nn.Tanh()
    expect_alike(Trainer(stock), Trainer(ours), batches)

    for path in ("self_attention", "self_attention.linear_qkv", "self_attention.linear_proj"):
        with (
            third.get_submodule(path).register_forward_hook(lambda *_: None),
            pytest.raises(SettingError, match=f"cannot honour a hook on {path},"),
        ):
            ours(**batches[1][0])
    with pytest.raises(AssertionError, match="Attention bias is not supported for DotProductAtt"):
        ours(**batches[1][0], extra_block_kwargs={"attention_bias": torch.zeros(1).cuda()})
    with pytest.raises(SettingError, match="a call of a layer's inner module"):
        third.self_attention(torch.ones(4, 1, 64).cuda(), None)


def test_an_edit_inside_the_attention_holds_and_one_around_it_is_refused(two):
    two.run(edits)


def core_attention_of(**settings):
    config = llama_config(sequence_parallel=False, **settings)
    spec = tpo.megatron.block_spec(config, max_tokens=64, pp_rank=0, **KEPT)
    return spec.layer_specs[0].submodules.self_attention.submodules.core_attention


def test_transformer_engines_attention_is_kept_where_stock_would_use_it(monkeypatch):
    monkeypatch.setattr(transformer_engine, "HAVE_TE", False)
    assert core_attention_of() is DotProductAttention
    with pytest.raises(SettingError, match="context_parallel_size=2 with Megatron's local atten"):
        core_attention_of(context_parallel_size=2)

    monkeypatch.setattr(transformer_engine, "HAVE_TE", True)
    monkeypatch.setattr(transformer_engine, "TEDotProductAttention", GatheringAttention)
    assert core_attention_of(context_parallel_size=2) is GatheringAttention
    assert core_attention_of(transformer_impl="local") is DotProductAttention
