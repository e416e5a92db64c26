"""PEFT's LoRA on a sharded model, against PEFT on the unsharded one."""

import json
import re

import peft
import pytest
import torch
import torch.distributed as dist
import transformers
from comparing import dtype_for, expect_all_close, expect_close, gradients_of
from oracle import random_model
from peft.utils import hotswap
from sharding import AWKWARD, GPT2, LLAMA, QWEN, ddp, fsdp, mesh_of, shard, shard_on
from torch.distributed.tensor import DTensor
from tuning import adapted, lora, objective, padded_batch, plain_scores, with_lora

import tpo

QWEN2 = QWEN | {"model_type": "qwen2"}


def expect_same_step(model, original, dtype=torch.float32):
    batch = padded_batch()
    output, expected = model(**batch, return_log_probs=True), plain_scores(original, batch)
    for name in ("log_probs", "entropy"):
        expect_close(output[name], expected[name], dtype, name)
    for scores in (output, expected):
        objective(scores).backward()
    expect_all_close(tpo.full_state_dict(model, gradients=True), gradients_of(original), dtype)
    for each in (model, original):
        each.zero_grad()


def count_collectives(model):
    regions = [each for plan in model.current_plans() for each in plan.summary["regions"]]
    return sum(len(each["collectives"]) * each["calls"] for each in regions)


def check_adapters(device, config, adapters, is_after, options):
    original = adapted(config, adapters)
    if is_after:
        model = with_lora(shard(random_model(config), device, **options), adapters)
    else:
        model = shard(original, device, **options)
    assert type(model) is type(original)
    assert all(isinstance(each, DTensor) for each in model.parameters())
    expect_same_step(model, original, dtype_for(device))
    assert not tpo.report(model).calls


@pytest.mark.parametrize(
    ("config", "adapters", "is_after", "options"),
    [
        (QWEN, lora(), False, {"strategy": "pipelined"}),
        (LLAMA, lora(r=8), True, {"strategy": "direct"}),
        (QWEN2, lora(use_rslora=True, bias="all"), True, {"recompute": "full"}),
        (GPT2, lora(fan_in_fan_out=True), True, {"strategy": "chunked"}),
        (
            LLAMA,
            lora(
                target_modules=["q_proj", "v_proj", "lm_head"],
                modules_to_save=["norm"],
                rank_pattern={"v_proj": 3},
            ),
            True,
            {"layers_per_call": 1, "recompute": "selective", "regather": True},
        ),
    ],
    ids=["qwen3", "direct", "biases", "gpt2", "some-linears"],
)
def test_gradients(two_ranks, device, slow_cluster, config, adapters, is_after, options):
    options = {"cluster": slow_cluster, **options}
    two_ranks.run(check_adapters, device.name, config, adapters, is_after, options)


def check_replicas(wrap):
    mesh, original = mesh_of(2), adapted(AWKWARD, lora())
    model = with_lora(shard_on(mesh, random_model(AWKWARD)), lora())
    trained = ddp(model, mesh) if wrap is ddp else fsdp(model.get_base_model(), mesh)
    objective(
        trained(**padded_batch(mesh["dp"].get_local_rank()), return_log_probs=True)
    ).backward()
    for replica in range(2):
        (objective(plain_scores(original, padded_batch(replica))) / 2).backward()
    gradients = tpo.full_state_dict(model, gradients=True)
    expect_all_close(gradients, gradients_of(original), torch.float32)


@pytest.mark.parametrize("wrap", [ddp, fsdp], ids=["ddp", "fsdp"])
def test_gradients_with_data_parallelism(four_ranks, wrap):
    four_ranks.run(check_replicas, wrap)


def check_life_cycle(folder):
    original, batch = adapted(LLAMA, lora()), padded_batch()
    plain = shard(random_model(LLAMA), "cpu")
    plain(**batch)
    expected = count_collectives(plain)
    torch.manual_seed(1 + dist.get_rank())  # All ranks take the first one's adapters.
    model = peft.get_peft_model(plain, lora())
    model(**batch)
    assert 0 < count_collectives(model) <= expected
    text = model.current_plans()[0].text.decode()
    assert re.search(r'"adapted_gemm"[^}]*"up2"[^}]*"transposes_weight"', text)
    assert '"addend"' not in text

    def expect_same_loss(ours, theirs):
        with torch.no_grad():
            expect_close(ours(**batch).loss, theirs(**batch).loss, torch.float32)

    with model.disable_adapter():
        expect_same_loss(model, random_model(LLAMA))
    model.merge_adapter()
    expect_same_loss(model, original)
    with model.disable_adapter():
        expect_same_loss(model, random_model(LLAMA))
    expect_same_step(model, original)
    given = {"input_ids": batch["input_ids"][:1], "max_new_tokens": 4}
    assert torch.equal(model.generate(**given), original.generate(**given))

    model.save_pretrained(folder / "adapter")
    assert json.loads((folder / "adapter/adapter_config.json").read_text())["r"] == 4
    expect_same_loss(
        peft.PeftModel.from_pretrained(random_model(LLAMA), folder / "adapter"), original
    )
    loaded = peft.PeftModel.from_pretrained(shard(random_model(LLAMA), "cpu"), folder / "adapter")
    expect_same_loss(loaded, original)

    for each in (loaded, original):
        torch.manual_seed(2)
        each.add_adapter("other", lora(r=2, target_modules=["up_proj", "down_proj"]))
        each.base_model.set_adapter(["default", "other"])
    expect_same_step(loaded, original)

    merged = model.merge_and_unload()
    merged.save_pretrained(folder / "merged")
    for each in (merged, transformers.AutoModelForCausalLM.from_pretrained(folder / "merged")):
        expect_same_loss(each, adapted(LLAMA, lora()))


def test_adapters_are_disabled_saved_loaded_added_and_merged(two_ranks, tmp_path):
    two_ranks.run(check_life_cycle, tmp_path)


def check_refusals(folder):
    refused = {
        "not IA3": peft.IA3Config(target_modules=["k_proj"], feedforward_modules=[]),
        "not PROMPT_TUNING": peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
        "use_dora": lora(use_dora=True),
        "velora_config": lora(velora_config=peft.VeloraConfig()),
        "lora_dropout is 0.1": lora(lora_dropout=0.1),
        "target_parameters": lora(target_modules=[], target_parameters=["q_proj.weight"]),
        "model.embed_tokens is an embedding": lora(target_modules=["embed_tokens"]),
    }
    plain = shard(random_model(LLAMA), "cpu")
    for message, config in refused.items():
        with pytest.raises(tpo.ArgumentError, match=message):
            shard(adapted(LLAMA, config), "cpu")
        with pytest.raises(tpo.ArgumentError, match=message):
            with_lora(plain, config)
    with pytest.raises(tpo.ArgumentError, match="use_dora"):
        shard(peft.inject_adapter_in_model(lora(use_dora=True), random_model(LLAMA)), "cpu")
    with pytest.raises(tpo.ArgumentError, match="'pissa' needs whole weights"):
        with_lora(plain, lora(init_lora_weights="pissa"))

    # None of those has changed the model.
    model, ids = with_lora(plain, lora()).eval(), torch.arange(4)[None]
    expect_same_step(model, adapted(LLAMA, lora()))
    calls = {
        "adapter_names": lambda: model(ids, adapter_names=["default"]),
        "combination_type='svd'": lambda: model.add_weighted_adapter(["default"], [1], "new"),
        "hotswap_adapter": lambda: hotswap.hotswap_adapter_from_state_dict(model, {}, "default"),
        "path_initial_model": lambda: model.save_pretrained(
            folder, path_initial_model_for_weight_conversion=folder
        ),
    }
    for message, call in calls.items():
        with pytest.raises(tpo.ArgumentError, match=message):
            call()
    model = shard(adapted(LLAMA, lora(lora_dropout=0.1)), "cpu", no_dropout=True)
    expect_same_step(model.train(), adapted(LLAMA, lora()))


def test_other_methods_are_refused_by_name(two_ranks, tmp_path):
    two_ranks.run(check_refusals, tmp_path)
