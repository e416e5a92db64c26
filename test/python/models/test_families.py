"""Families that tpo knows nothing of, and real checkpoints, compiled from their code."""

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
from oracle import Example
from ranks import Pool, preload

import tpo

preload("tpo.models", "transformers.modeling_utils")

#: For each, the lines of its code that stay PyTorch's.
FAMILIES = {
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text", "phi3"], 0),
    **dict.fromkeys(["granite", "olmo2", "olmo3", "smollm3", "glm4", "seed_oss", "cohere"], 0),
    "ministral3": 1,
    "qwen3_5_text": 5,
}
CHANGES = {
    # So that its scale of queries grows within the batch's lengths.
    "ministral3": {
        "rope_parameters": {
            **transformers.Ministral3Config().rope_parameters,
            "original_max_position_embeddings": 16,
        }
    },
}
TEXT = (
    "A compiler for tensor parallelism cuts the rows of a batch into blocks, so that one block can "
    "travel while another is multiplied. It must still give the numbers that the model gave."
)


def family_model(name, **sizes):
    return small_model(small_config(name, **CHANGES.get(name, {}), **sizes))


def expect_within(actual, expected, tolerance):
    errors = errors_of(actual, expected)
    wrong = {name: each for name, each in errors.items() if not each <= tolerance}
    assert not wrong, wrong


def check_family(name, cluster):
    original, examples = family_model(name), ragged_examples()
    options = {"max_tokens": 128, "cluster": cluster, "strategy": "pipelined"}
    model = tpo.shard(original, group_on("cpu"), **options)
    expect_within(run_packed(model, examples), run_alone(original, examples), 1e-4)
    report = tpo.report(model, tokens=100)
    assert len(report.calls) == FAMILIES[name], str(report)
    assert all(each.splits_by_heads for each, _ in report.calls)
    assert any(each.is_overlapped for each in report.choices)
    for parameter_name, parameter in model.named_parameters():
        if parameter_name.endswith(("o_proj.weight", "out_proj.weight", "down_proj.weight")):
            assert parameter.placements[0].is_shard(1), parameter_name


@pytest.mark.parametrize("ranks", ["two_ranks", "four_ranks"])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_matches_transformers(request, slow_cluster, ranks, name):
    request.getfixturevalue(ranks).run(check_family, name, slow_cluster)


def check_bfloat16(name, device):
    original = family_model(name, head_dim=32).to(device)
    examples = ragged_examples((200, 1, 183))
    exact, narrow = run_alone(original, examples), copy.deepcopy(original)
    for each in narrow.parameters():
        each.data = each.data.bfloat16()
    model = tpo.shard(narrow, group_on(device), max_tokens=384)
    return expect_as_exact(run_packed(model, examples), run_alone(narrow, examples), exact)


@pytest.mark.gpu
@pytest.mark.parametrize("name", FAMILIES)
def test_bfloat16_is_as_exact_as_in_transformers(two_ranks, name):
    print(name, two_ranks.run(check_bfloat16, name, "cuda")[0])


def test_custom_calls_run_in_bfloat16_on_the_cpu(two_ranks):
    two_ranks.run(check_bfloat16, "qwen3_5_text", "cpu")


def check_checkpoint(name):
    original = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT).input_ids
    examples = [Example(each, each) for each in (ids[:23], ids[23:24], ids[24:])]
    model = tpo.shard(original, group_on("cpu"), max_tokens=64)
    actual = run_packed(model, examples)
    prompt = {"input_ids": torch.tensor([ids[:9]]), "max_new_tokens": 12, "do_sample": False}
    tokens = model.generate(**prompt)
    if torch.distributed.get_rank() == 0:
        assert torch.equal(tokens, original.generate(**prompt))
        expect_within(actual, run_alone(original, examples), 1e-3)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("openai-community/gpt2", 2),
        ("openai-community/gpt2", 4),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", 3),
    ],
)
def test_a_real_checkpoint_matches_transformers(name, count):
    with Pool(count) as pool:
        pool.run(check_checkpoint, name)


def check_refusals():
    with pytest.raises(tpo.CompileError, match="heads"):
        tpo.shard(
            small_model(
                small_config("llama", hidden_size=48, num_attention_heads=3, num_key_value_heads=3)
            ),
            group_on("cpu"),
        )
    with pytest.raises(tpo.Error, match="most of its block's weights"):
        tpo.shard(small_model(small_config("gpt_oss", num_local_experts=8)), group_on("cpu"))


def test_what_would_stay_unsharded_is_refused(two_ranks):
    two_ranks.run(check_refusals)


def check_length_logic():
    """Dynamic scaling changes the rotary table once a sequence is longer than 32."""
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
    config = small_config("llama", rope_parameters=rope, max_position_embeddings=32)
    original, examples = small_model(config), ragged_examples()
    model = tpo.shard(original, group_on("cpu"), max_tokens=128)
    expect_within(run_packed(model, examples), run_alone(original, examples), 1e-4)
    assert "on each sequence, split by heads" in str(tpo.report(model))


def test_code_that_branches_on_the_length_runs_for_each_sequence(two_ranks):
    two_ranks.run(check_length_logic)
