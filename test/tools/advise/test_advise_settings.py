"""What people turn on besides a layout, and what the report says of the job that it understood."""

import json
from itertools import pairwise
from pathlib import Path

import pytest
from advising import ask, refusal, say
from running import Json

GIB = 2**30
DENSE = "advise llama-3-8b --cluster h100 --gpus 8 --tp 2 --seq 4096 --mbs 2 --gbs 64"
EXPERTS = "advise qwen3-30b-a3b --cluster h100 --gpus 32 --ep 16 --seq 4096 --mbs 4 --gbs 2048"
LATENT = "advise deepseek-v2-lite --cluster h100 --gpus 8 --ep 8 --seq 4096 --mbs 4 --gbs 64"
DECODE = "--cluster l40s --gpus 1 --mode decode --seq 4096 --mbs 1"
QWEN = {"model_type": "qwen3", "hidden_size": 5120, "intermediate_size": 25600}
QWEN |= {"num_hidden_layers": 64, "num_attention_heads": 64, "num_key_value_heads": 8}
QWEN |= {"head_dim": 128, "vocab_size": 151936}


def step(command: str, *more: object) -> Json:
    return ask(f"{command} --step-only", *more)


def saved(folder: Path, config: Json, name: str = "config.json") -> Path:
    (folder / name).write_text(json.dumps(config))
    return folder / name


def test_the_report_opens_with_the_job() -> None:
    lines = say(f"{DENSE} --lora-rank 8 --recompute full").split("\n\n")[0].splitlines()
    assert lines[:3] == [
        "Model:   llama-3-8b, 8,030,261,248 parameters, 32 layers of width 4,096, 32 heads (8 KV), "
        "vocabulary 128,256",
        "Job:     train on 8 x h100-sxm with the stack megatron, global batch 64 x 4,096 tokens, "
        "bf16, f32 gradients, LoRA of rank 8",
        "Layout:  tp 2, pp 1, cp 1, dp 4, micro-batch 2, sharding zero1, recompute full, "
        "TP overlap off",
    ]
    assumptions = step(f"{DENSE} --lora-rank 8 --recompute full")["assumptions"]
    assert lines[3:] == [f"Assumed: {each}" for each in assumptions] != []


def test_a_misspelt_key_is_ignored_and_its_default_is_named(tmp_path: Path) -> None:
    config = {key.replace("key_value", "kv"): value for key, value in QWEN.items()}
    answer = step(f"advise {DECODE}", saved(tmp_path, config))
    assert answer["sizes"]["kv_heads"] == 32
    assert (
        '"num_key_value_heads" is 32, the default, as the config lacks it' in answer["assumptions"]
    )


def test_an_unknown_key_of_the_rope_scaling_changes_no_plan(tmp_path: Path) -> None:
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
    plans = []
    for scaling in (yarn, yarn | {"attn_factor": 0.878}):
        config = saved(tmp_path, QWEN | {"rope_scaling": scaling})
        say("compile --tp 2 --layers 1 --strategy serial -o", tmp_path / "plan.json", config)
        plans.append((tmp_path / "plan.json").read_text())
    assert plans[0] == plans[1]


def test_a_quantized_checkpoint_takes_its_own_bytes_and_decodes_as_much_faster(
    tmp_path: Path,
) -> None:
    plain = step(f"advise {DECODE}", saved(tmp_path, QWEN))
    ends = 2 * 151936 * 5120
    for keys, size in [({"quant_method": "fp8"}, 1), ({"quant_method": "mxfp4"}, 17 / 32)]:
        answer = step(f"advise {DECODE}", saved(tmp_path, QWEN | {"quantization_config": keys}))
        weights = (size * (answer["parameters"] - ends) + 2 * ends) / GIB
        assert answer["memory_gib"]["weights"] == pytest.approx(weights, rel=1e-3)
        assert answer["step_ms"] / plain["step_ms"] == pytest.approx(size / 2, abs=0.08)
        assert (answer["fits"], plain["fits"]) == (True, False)


def test_only_a_gpu_with_fp4_prefills_faster_in_it() -> None:
    def speedup(cluster: str) -> float:
        job = f"advise qwen3-32b --cluster {cluster} --gpus 1 --mode prefill --seq 8192 --mbs 1"
        wide, narrow = (step(f"{job} --weights {each}") for each in ("bf16", "nvfp4"))
        return float(wide["time_ms"]["gemm"] / narrow["time_ms"]["gemm"])

    assert speedup("h200") == pytest.approx(1, abs=0.01)
    assert speedup("b200") > 2.5


def test_a_second_file_may_hold_the_quantization(tmp_path: Path) -> None:
    named = step(f"advise {DECODE} --weights nvfp4", saved(tmp_path, QWEN))
    saved(tmp_path, {"quantization": {"quant_algo": "NVFP4"}}, "hf_quant_config.json")
    assert step(f"advise {DECODE}", tmp_path)["peak_memory_gib"] == named["peak_memory_gib"] < 24
    assert "quantization" in refusal("compile --tp 2 -o", tmp_path / "plan.json", tmp_path)


@pytest.mark.parametrize(
    ("name", "keys"),
    [("config.json", {"quantization_config": {"quant_method": "aqlm"}}), ("Qwen3-FP8.json", {})],
)
def test_the_verdict_cannot_tell_where_the_weights_are_unknown(
    tmp_path: Path, name: str, keys: Json
) -> None:
    config = saved(tmp_path, QWEN | keys, name)
    answer = ask(f"advise {DECODE} --measured-step-ms 30", config)
    (setting,) = answer["not_modelled"]
    assert answer["cannot_tell"] == {"fits": [setting], "step_ms": [setting]}
    assert (answer["fits"], answer["measured_verdict"]) == (None, "cannot-tell")
    text = say(f"advise {DECODE}", config)
    assert f"Cannot tell whether the job fits: {setting} is not modelled, and could save" in text
    assert "does not fit" not in text
    assert "Cannot tell which layouts fit" in say(f"search {DECODE} --gbs 1", config)
    # Less memory cannot overturn a job that fits already.
    assert step(f"advise {DECODE} --cluster h200", config)["fits"]
    assert step(f"advise {DECODE} --weights bf16", config)["cannot_tell"] == {}


def test_a_layout_that_fits_leaves_room_for_cuda_and_nccl() -> None:
    job = "llama-3-70b --cluster h100 --gpus 32 --seq 8192 --gbs 64"
    fullest = max(ask(f"search {job}")["layouts"], key=lambda layout: layout["peak_memory_gib"])
    answer = step(f"advise {job} {fullest['flags']}")
    assert 70 < answer["reserved_memory_gib"] + 2 < answer["needed_memory_gib"] <= 80


def test_lora_trains_only_its_adapters() -> None:
    job = f"{DENSE} --tp 1 --sharding none"
    full, lora = step(job), step(f"{job} --lora-rank 16")
    attention = (4096 + 6144) + (4096 + 4096)
    adapters = 32 * 16 * (attention + (4096 + 2 * 14336) + (14336 + 4096))
    assert lora["memory_gib"]["optimizer"] == pytest.approx(12 * adapters / GIB)
    assert lora["memory_gib"]["weights"] == pytest.approx(2 * (full["parameters"] + adapters) / GIB)
    sent = [each["bytes_per_gpu"]["dp"]["intra_node"] for each in (lora, full)]
    assert sent[0] / sent[1] == pytest.approx(adapters / full["parameters"])
    assert 2 / 3 < lora["time_ms"]["gemm"] / full["time_ms"]["gemm"] < 0.9
    narrow = step(f"{job} --lora-rank 16 --lora-targets attention --weights int4")["memory_gib"]
    assert narrow["optimizer"] == pytest.approx(12 * 32 * 16 * attention / GIB)
    assert narrow["weights"] < 0.4 * lora["memory_gib"]["weights"]
    assert narrow["activations"] < lora["memory_gib"]["activations"]


def test_offload_trades_the_optimizers_memory_for_time() -> None:
    flags = ("", "--optimizer-offload=0.5", "--optimizer-offload")
    none, half, whole = (step(f"{DENSE} {each}") for each in flags)
    assert whole["memory_gib"]["optimizer"] == 0
    assert half["memory_gib"]["optimizer"] == none["memory_gib"]["optimizer"] / 2
    assert whole["time_ms"]["optimizer"] > 10 * none["time_ms"]["optimizer"]
    assert half["step_ms"] == pytest.approx((none["step_ms"] + whole["step_ms"]) / 2)


def test_fp4_narrows_gemms_weights_and_saved_inputs() -> None:
    job = DENSE.replace("h100", "b200")
    fp8, fp4 = step(f"{job} --fp8-recipe mxfp8"), step(f"{job} --precision fp4")
    assert 0.5 < fp4["time_ms"]["gemm"] / fp8["time_ms"]["gemm"] < 0.9
    assert fp4["memory_gib"]["activations"] < fp8["memory_gib"]["activations"]
    linears = 32 * 4096 * (6144 + 4096 + 3 * 14336) / 2
    saved_gib = fp8["memory_gib"]["weights"] - fp4["memory_gib"]["weights"]
    assert saved_gib == pytest.approx(linears * 2 * (1 - 9 / 16) / GIB)
    assert "has no FP4 GEMMs" in refusal(f"{DENSE} --precision fp4")


def test_offloaded_activations_cost_time_once_the_kernels_cannot_hide_them() -> None:
    kept, norm = step(DENSE), step(f"{DENSE} --offload-modules mlp_norm")
    # One layer's is on its way back.
    assert kept["peak_memory_gib"] - norm["peak_memory_gib"] == pytest.approx(
        31 * 2 * 4096 * 4096 / GIB, rel=0.01
    )
    assert norm["step_ms"] == kept["step_ms"]
    most = step(f"{DENSE} --offload-layers 31")
    assert most["memory_gib"]["activations"] < 0.1 * kept["memory_gib"]["activations"]
    assert most["step_ms"] > 1.5 * kept["step_ms"]
    experts = [
        step(f"{EXPERTS} --offload-modules {modules}")["peak_memory_gib"]
        for modules in ("none", "moe_act", "expert_fc1")
    ]
    routed = 47 * 2 * 8 * 4 * 4096 / GIB
    assert experts[0] - experts[1] == pytest.approx(routed * 2 * 768)
    assert experts[0] - experts[2] == pytest.approx(routed * 2048)


def test_unfused_attention_keeps_its_scores_unless_it_is_recomputed() -> None:
    fused, unfused = step(DENSE), step(f"{DENSE} --attention unfused")
    scores = 5 * 2 * 16 * 4096**2 / GIB
    assert unfused["peak_memory_gib"] - fused["peak_memory_gib"] == pytest.approx(32 * scores)
    assert unfused["time_ms"]["attention"] > 3 * fused["time_ms"]["attention"]
    selective = step(f"{DENSE} --attention unfused --recompute selective")
    assert selective["peak_memory_gib"] - fused["peak_memory_gib"] == pytest.approx(scores)


def test_multi_token_prediction_adds_a_layer_and_a_loss() -> None:
    plain, more = step(DENSE), step(f"{DENSE} --mtp-layers 1")
    assert more["memory_gib"]["logits"] == 2 * plain["memory_gib"]["logits"]
    assert more["time_ms"]["attention"] / plain["time_ms"]["attention"] == pytest.approx(33 / 32)
    flops = more["flops_per_token"] / plain["flops_per_token"]
    assert more["time_ms"]["gemm"] / plain["time_ms"]["gemm"] == pytest.approx(flops, rel=0.02)


def test_expert_traffic_hides_under_another_micro_batch() -> None:
    off, on = step(EXPERTS), step(f"{EXPERTS} --overlap ep")
    assert 0 < on["time_ms"]["ep_comm"] < off["time_ms"]["ep_comm"] / 2
    assert on["bytes_per_gpu"] == off["bytes_per_gpu"]
    alone = f"{EXPERTS} --gbs 128"
    assert step(f"{alone} --overlap ep")["time_ms"]["ep_comm"] == step(alone)["time_ms"]["ep_comm"]
    assert "needs an interleaved pipeline" in refusal(f"{EXPERTS} --overlap ep --pp 2")
    assert "that are not recomputed" in refusal(f"{EXPERTS} --overlap ep --recompute full")


def test_fp8_recipes_differ() -> None:
    recipes = ("delayed", "tensorwise", "blockwise")
    times = [step(f"{DENSE} --mbs 8 --fp8-recipe {each}")["step_ms"] for each in recipes]
    assert times[0] < times[1] < times[2] < step(f"{DENSE} --mbs 8")["step_ms"]
    assert (
        "blockwise" in ask(f"{DENSE} --fp8-recipe blockwise")["overlap_unavailable"]["userbuffers"]
    )


@pytest.mark.parametrize(
    "module", ["layernorm", "mla_up_proj", "mlp", "moe_act", "shared_experts", "moe"]
)
def test_each_recomputed_module_saves_some_memory_for_some_time(module: str) -> None:
    flags = ("--recompute none", f"--recompute-modules {module}", "--recompute full")
    none, some, full = (step(f"{LATENT} {each}") for each in flags)
    assert 0 < some["time_ms"]["recompute"] < full["time_ms"]["recompute"]
    # The one dense layer's MLP is alive again while it is recomputed, so the peak stays.
    most = none["peak_memory_gib"] - (0 if module == "mlp" else 0.5)
    assert full["peak_memory_gib"] < some["peak_memory_gib"] <= most


def test_recompute_of_half_the_layers_lies_halfway() -> None:
    flags = ("--recompute none", "--recompute-layers 16", "--recompute full")
    none, half, full = (step(f"{DENSE} {each}") for each in flags)
    assert half["time_ms"]["recompute"] == pytest.approx(full["time_ms"]["recompute"] / 2)
    middle = (none["peak_memory_gib"] + full["peak_memory_gib"]) / 2
    assert half["peak_memory_gib"] == pytest.approx(middle, rel=0.01)


def test_recurrent_layers_keep_a_state_in_the_place_of_a_cache() -> None:
    job = "advise qwen3.5-27b --cluster h200 --gpus 1 --mbs 1"
    cache = step(f"{job} --mode decode --seq 32768")["memory_gib"]["kv_cache"]
    assert cache * GIB == 16 * 32768 * 4 * 256 * 2 * 2 + 48 * 48 * 128 * 128 * 4


def test_sparse_attention_grows_more_slowly_than_dense_attention() -> None:
    def growth(model: str) -> float:
        job = f"advise {model} --cluster h200 --gpus 8 --tp 8 --mode prefill --mbs 1"
        short, long = (step(f"{job} --seq {seq}")["time_ms"]["attention"] for seq in ("16k", "64k"))
        return float(long / short)

    assert 4 < growth("deepseek-v3.2") < 12 < growth("deepseek-v3")


@pytest.mark.parametrize(
    "job",
    [
        "llama-3-70b --mode prefill --gpus 8 --tp 8 --mbs 8",
        "qwen3-14b --gpus 8 --tp 1 --mbs 1 --gbs 32 --sharding none --overlap userbuffers",
        "llama-3-8b --gpus 8 --tp 4 --mbs 2 --gbs 32 --overlap async-tp --sequence-parallel off",
        "llama-3-8b --gpus 8 --tp 2 --mbs 2 --gbs 32 --recompute-layers 8 --attention unfused",
        "mixtral-8x7b --gpus 32 --tp 2 --ep 8 --pp 2 --vpp 2 --mbs 1 --gbs 64 --overlap ep",
    ],
)
def test_each_listed_change_gives_its_time_when_it_is_applied(job: str) -> None:
    job = f"advise {job} --cluster h100 --seq 4096"
    changes = ask(job)["changes"]
    assert changes
    for change in changes:
        applied = step(f"{job} {change['flags']}")
        assert (applied["step_ms"], applied["fits"]) == (change["step_ms"], True), change["flags"]


def test_no_overlap_beats_the_gemm_alone_and_fluxs_sum_is_a_range() -> None:
    sizes = "--tp 8 --rows 16384 --columns 8192 --depth 28672"
    gather, scatter = (ask(f"operator --op {op} {sizes}") for op in ("ag-gemm", "gemm-rs"))
    for answer in (gather, scatter):
        assert min(answer["overlapped_us"].values()) >= answer["gemm_us"]
    assert gather["overlapped_us_range"] == {}
    least, most = scatter["overlapped_us_range"]["flux"]
    assert least < scatter["unoverlapped_us"] < most
    assert "% to -20.0%" in say(f"operator --op gemm-rs {sizes}")


def test_a_faster_link_is_not_slower_where_the_compilers_choice_changes() -> None:
    job = "advise llama-3.1-405b --cluster h200 --gpus 64 --tp 16 --pp 4 --seq 2048 --mbs 1"
    rates = [round(25 * 1.25**power) for power in range(6, 25)]
    steps = [step(f"{job} --gbs 32 --overlap tpo --link {r}Gbit/s")["step_ms"] for r in rates]
    assert max(after / before for before, after in pairwise(steps)) < 1 + 1e-9
    assert steps[-1] < 0.8 * steps[0]
