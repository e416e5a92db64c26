"""`tpo.shard` on mixtures of experts."""

import copy

import pytest
import torch
import transformers
from comparing import group_on
from families import (
    errors_of,
    expect_as_exact,
    ragged_examples,
    run_alone,
    run_packed,
    small_config,
    small_model,
)
from ranks import preload

import tpo

preload("tpo.models", "transformers.modeling_utils")

_QWEN = {"num_experts_per_tok": 3, "moe_intermediate_size": 24, "num_hidden_layers": 2}
#: Two ranks divide each count of experts, and four only Mixtral's.
SIZES = {
    "mixtral": {"num_local_experts": 4, "num_hidden_layers": 2},
    "qwen2_moe": _QWEN | {"num_experts": 6, "shared_expert_intermediate_size": 96},
    "qwen3_moe": _QWEN | {"num_local_experts": 6, "norm_topk_prob": True},
}


def mixture(name, **changes):
    return small_model(small_config(name, **SIZES[name] | changes))


def expect_exact(actual, expected):
    assert {name: e for name, e in errors_of(actual, expected).items() if not e <= 1e-4} == {}


def check_family(name, cluster):
    original, examples = mixture(name), ragged_examples()
    options = {"max_tokens": 128, "cluster": cluster, "strategy": "pipelined"}
    model = tpo.shard(original, group_on("cpu"), **options)
    expect_exact(run_packed(model, examples), run_alone(original, examples))
    report = tpo.report(model, tokens=100)
    assert not report.calls, str(report)
    assert any(each.is_overlapped for each in report.choices)
    for each in model.model.layers[0].mlp.experts.parameters():
        assert each.placements[0].is_shard(0)


@pytest.mark.parametrize(
    ("name", "ranks"),
    [("mixtral", "four_ranks"), ("qwen2_moe", "two_ranks"), ("qwen3_moe", "four_ranks")],
)
def test_a_family_matches_transformers(request, slow_cluster, name, ranks):
    request.getfixturevalue(ranks).run(check_family, name, slow_cluster)


def check_bfloat16():
    """Every token takes every expert, so that rounding cannot change its choice."""
    original = mixture("qwen2_moe", num_experts_per_tok=6, head_dim=32).to("cuda")
    examples = ragged_examples((200, 1, 183))
    exact, narrow = run_alone(original, examples), copy.deepcopy(original)
    for each in narrow.parameters():
        each.data = each.data.bfloat16()
    model = tpo.shard(narrow, group_on("cuda"), max_tokens=384)
    return expect_as_exact(run_packed(model, examples), run_alone(narrow, examples), exact)


@pytest.mark.gpu
def test_bfloat16_is_as_exact_as_in_transformers(two_ranks):
    print(two_ranks.run(check_bfloat16)[0])


def check_habits(folder):
    """A step with frozen routers, checkpointing and autocast; then generation and saving."""
    original, examples = mixture("mixtral", hidden_act="gelu"), ragged_examples()
    for layer in original.model.layers:
        layer.mlp.gate.requires_grad_(False)
    model = tpo.shard(original, group_on("cpu"), max_tokens=128, strategy="serial")
    model.gradient_checkpointing_enable()
    expect_exact(run_packed(model, examples), run_alone(original, examples))
    for each in (model, original):
        torch.optim.SGD(each.parameters(), lr=0.1).step()
    prompt = {"input_ids": torch.tensor([[5, 6, 7]]), "max_new_tokens": 6, "do_sample": False}
    assert torch.equal(model.generate(**prompt), original.generate(**prompt))
    model.save_pretrained(folder)
    torch.distributed.barrier()
    loaded = transformers.AutoModelForCausalLM.from_pretrained(folder)
    torch.testing.assert_close(loaded.state_dict(), original.state_dict())

    with torch.autocast("cpu", torch.bfloat16):
        narrow = run_packed(model, examples)
    name = "model.layers.0.mlp.experts.down_proj"
    # A near tie may choose another expert.
    assert 1e-4 < errors_of(narrow, run_alone(original, examples))[name] < 0.3


def test_training_generation_and_saving(two_ranks, tmp_path):
    two_ranks.run(check_habits, tmp_path)


def check_refusals():
    group, original = group_on("cpu"), mixture("mixtral")
    with pytest.raises(
        tpo.ArgumentError, match="no balancing loss; set output_router_logits=False"
    ):
        tpo.shard(mixture("mixtral", output_router_logits=True), group)
    other = copy.deepcopy(original)
    for layer in other.model.layers:
        layer.mlp.experts.act_fn = torch.nn.Hardswish()
    with pytest.raises(tpo.Error, match="most of its block's weights"):
        tpo.shard(other, group)


def test_what_tpo_would_compute_otherwise_is_refused(two_ranks):
    two_ranks.run(check_refusals)
