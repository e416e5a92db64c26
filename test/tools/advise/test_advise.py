"""What `tpo advise`, `tpo search` and `tpo operator` answer."""

import json
import re
from pathlib import Path

import pytest
from advising import ask, say, verdict

METHODS = {"userbuffers", "async-tp", "tpo"}
BATCH = "--seq 8192 --mbs 1 --gbs 64"
LLAMA = f"advise llama-3-70b --cluster h100 --gpus 64 --tp 8 --pp 2 {BATCH}"


def test_the_keys_agree_with_each_other() -> None:
    off = ask(LLAMA)
    assert off["parameters"] == 70_553_706_496
    assert off["tokens_per_s_per_gpu"] == pytest.approx(8192 / off["step_ms"] * 1e3)
    assert sum(off["time_ms"].values()) == pytest.approx(off["step_ms"])
    assert sum(off["memory_gib"].values()) == pytest.approx(off["peak_memory_gib"])
    assert off["tpo_executable"]
    assert "tpo_gain_caveat" not in off
    assert set(off["overlap_gain"]) == METHODS
    for method, gain in off["overlap_gain"].items():
        on = ask(f"{LLAMA} --overlap {method}")
        assert off["step_ms"] / on["step_ms"] - 1 == pytest.approx(gain)
        assert 0 < 1 - on["step_ms"] / off["step_ms"] <= off["tp_comm_share"]
        assert on["tp_comm_share"] == off["tp_comm_share"]


def test_a_layer_costs_what_it_does_in_a_compiled_plan(tmp_path: Path) -> None:
    advised, compiled = [], []
    for layers in (2, 3):
        sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32}
        config = tmp_path / "config.json"
        config.write_text(json.dumps({"model_type": "llama", "num_hidden_layers": layers} | sizes))
        job = "--mode prefill --cluster h100 --gpus 4 --tp 4 --seq 4096 --mbs 2"
        advised.append(ask(f"advise {job}", config)["step_ms"] * 1e3)
        plan = tmp_path / "plan.json"
        flags = f"--tp 4 --layers {layers} --max-tokens 8192 --strategy serial"
        ask(f"compile {flags} -o", plan, config)
        compiled.append(ask("simulate --tokens 8192", plan)["results"][0]["total_us"])
    assert advised[1] - advised[0] == pytest.approx(compiled[1] - compiled[0], rel=1e-3)


def test_one_rank_has_nothing_to_overlap() -> None:
    job = f"advise llama-3-8b --cluster h100 --gpus 8 {BATCH} --overlap userbuffers"
    answer = ask(job)
    assert answer["tp_comm_share"] == 0
    assert answer["overlap_gain"] == dict.fromkeys(METHODS, 0)
    assert "At tp=1 there is no TP communication, so there is nothing to overlap." in say(job)
    assert answer["notes"] == [
        "Overlap by userbuffers stays off: at tp=1 there is nothing to overlap."
    ]


@pytest.mark.parametrize(
    ("flags", "unavailable"),
    [
        ("--cluster l40s", {"async-tp": "it needs NVLink"}),
        (
            "--cluster 4090",
            dict.fromkeys(METHODS - {"tpo"}, "it needs peer access between the GPUs"),
        ),
        (
            "--cluster h100 --gpus-per-node 4",
            dict.fromkeys(METHODS - {"tpo"}, "it needs the TP group in one node"),
        ),
        (
            "--cluster h100 --sequence-parallel off",
            dict.fromkeys(METHODS, "it needs sequence parallelism"),
        ),
    ],
)
def test_only_methods_that_the_job_can_use_count(flags: str, unavailable: dict[str, str]) -> None:
    answer = ask(f"advise llama-3-8b --gpus 8 --tp 8 {BATCH} {flags}")
    assert answer["overlap_unavailable"] == unavailable
    assert {method for method, gain in answer["overlap_gain"].items() if gain == 0} == set(
        unavailable
    )


@pytest.mark.parametrize(
    ("job", "lacking"),
    [
        ("llama-3-70b --precision fp8", "FP8"),
        ("llama-3-70b --cp 2", "context parallelism"),
        ("mixtral-8x7b --ep 8", "experts"),
        ("gpt2", "dropout"),
        ("deepseek-v3 --ep 8", "latent attention"),
    ],
)
def test_a_gain_that_the_runtime_cannot_deliver_is_marked_and_never_ranked_on(
    job: str, lacking: str
) -> None:
    flags = f"{job} --cluster h200 --gpus 512 --tp 4 --pp 8 --seq 8192 --gbs 512"
    answer = ask(f"advise {flags} --mbs 1")
    assert not answer["tpo_executable"]
    assert lacking in answer["tpo_gain_caveat"]
    assert all(change["overlap"] != "tpo" for change in answer["changes"])
    assert "not yet: " + answer["tpo_gain_caveat"] in say(f"advise {flags} --mbs 1")
    layouts = ask(f"search {flags} --overlap tpo")["layouts"]
    assert {layout["overlap"] for layout in layouts} == {"off"}


MIXTRAL = "advise mixtral-8x7b --cluster h100 --gpus 32 --tp 8 --seq 4k --mbs 4 --gbs 64"
HOST_BOUND = "advise llama-3-8b --cluster h100 --gpus 8 --tp 4 --seq 4k --mbs 1 --gbs 16"


@pytest.mark.parametrize(
    "job", [HOST_BOUND, MIXTRAL, LLAMA, LLAMA.replace("--pp 2", "--pp 8 --mode prefill")]
)
def test_there_is_one_share_of_tp_communication(job: str) -> None:
    answer, text = ask(job), say(job)
    share = answer["tp_comm_share"]
    assert share == pytest.approx(answer["time_ms"]["tp_comm"] / answer["step_ms"])
    assert set(re.findall(r"TP communication.*?([\d.]+%)", text)) == {f"{share:.1%}"}
    limit = answer["overlap_gain_limit"]
    assert max(answer["overlap_gain"].values()) - 1e-9 <= limit <= share / (1 - share) + 1e-9
    assert "-0.0%" not in text


def test_the_host_is_named_where_it_limits_the_gain() -> None:
    answer, text = ask(HOST_BOUND), say(HOST_BOUND)
    assert answer["tp_comm_share"] > 0.1 > 0.01 > answer["overlap_gain_limit"]
    assert "since the GPU would then wait longer for the host." in text
    assert "arithmetic over its link" not in text
    assert "arithmetic over its link" in say(LLAMA)


def test_a_promised_gain_is_marked_wherever_it_shows(tmp_path: Path) -> None:
    job, trace = f"{MIXTRAL} --overlap tpo", tmp_path / "trace.json"
    answer, off = ask(job), ask(MIXTRAL)
    caveat = answer["tpo_gain_caveat"]
    text = verdict(f"{job} --sweep --trace", trace)
    assert text.startswith("If tpo could run this job, a step would take ")
    assert f"but {caveat}. With overlap off a step takes {off['step_ms'] / 1e3:.2f} s" in text
    assert f"tpo's gain cannot be had today: {caveat}." in text.split("Gain on one layer")[1]
    assert caveat in trace.read_text()
    assert ask(f"{job} --step-only")["tpo_gain_caveat"] == caveat
    assert off["changes"]
    for key in ("step_ms", "gain", "overlap"):
        assert [each[key] for each in answer["changes"]] == [each[key] for each in off["changes"]]


def test_the_runtime_trains_only_with_sequence_parallelism() -> None:
    job = f"{HOST_BOUND} --sequence-parallel off --step-only"
    assert ask(job)["tpo_gain_caveat"].endswith("training without sequence parallelism")
    assert not ask(job)["tpo_executable"]
    assert ask(f"{job} --mode prefill")["tpo_executable"]


@pytest.mark.parametrize(
    ("job", "layout"),
    [
        ("llama-3-8b --cluster rtx-4090", "--tp 8 --mbs 2"),
        ("qwen3-32b --cluster h20", "--tp 8 --mbs 8 --recompute full"),
    ],
)
def test_less_tp_is_proposed_with_whatever_suits_it(job: str, layout: str) -> None:
    job += " --gpus 8 --seq 4k --gbs 16"
    given = f"advise {job} {layout}"
    best, fastest = ask(given)["changes"][0], ask(f"search {job}")["layouts"][0]
    assert best["tp"] < 8
    assert best["step_ms"] == pytest.approx(fastest["step_ms"], rel=0.02)
    assert "tokens a second; tpo search tries every layout." in say(given)


@pytest.mark.parametrize(
    "job",
    [
        "llama-3-70b --cluster h100 --gpus 32 --tp 16 --mbs 8",
        "qwen3-32b --cluster h20 --gpus 8 --tp 2 --mbs 4 --sharding fsdp",
    ],
)
def test_tpo_loses_only_to_the_frameworks_own_overlap_and_says_so(tmp_path: Path, job: str) -> None:
    job = f"advise {job} --seq 4k --gbs 16 --recompute full"
    answer = ask(job)
    loss = -answer["overlap_gain"]["tpo"]
    assert ("tpo_loss_reason" in answer) == (loss > 0.0005)
    assert (f"tpo loses {loss:.1%}: with overlap off, megatron" in say(job)) == (loss > 0.0005)
    stack = tmp_path / "serial.yaml"
    stack.write_text("version: 1\nbase: megatron\nhides_backward_sums: false\n")
    assert ask(job, "--stack", stack)["overlap_gain"]["tpo"] >= 0


def test_the_allocators_share_is_named_where_it_decides() -> None:
    job = "llama-3-8b --cluster rtx-4090 --gpus 8 --seq 4k --gbs 16"
    text = say(f"search {job}")
    more = r"with the allocator's 5% and (\S+) GiB for CUDA and NCCL"
    found = re.search(rf"(needs (\S+) GiB, or (\S+) GiB {more}): (.*)\)", text)
    assert found
    peak, needed, outside = map(float, found.group(2, 3, 4))
    assert peak < 24 < needed == pytest.approx(1.05 * peak + outside, abs=0.16)
    assert found[1] in say(f"advise {job} {found[5]}")


def test_a_job_that_does_not_fit_is_an_answer_with_a_way_out() -> None:
    job = "advise qwen3-32b --cluster h20 --gpus 8 --tp 8 --seq 4096 --mbs 8 --gbs 16"
    assert verdict(job).startswith("The job does not fit: it needs ")
    changes = ask(job)["changes"]
    assert "--recompute full" in [change["flags"] for change in changes]
    assert all(change["peak_memory_gib"] < 96 for change in changes)


def test_the_best_change_gives_what_it_promises() -> None:
    before = ask(f"{LLAMA} --recompute full")
    change = before["changes"][0]
    assert change["flags"] == "--recompute none"
    assert ask(LLAMA)["step_ms"] == change["step_ms"] < before["step_ms"]


def test_overlap_pays_in_the_sweep_from_the_token_count_that_is_given() -> None:
    answer = ask(f"{LLAMA} --sweep")
    assert {point["tp"] for point in answer["sweep"]} == {2, 4, 8}
    for method in ("userbuffers", "async-tp"):
        for point in (point for point in answer["sweep"] if point["tp"] == 8):
            pays = point["overlap_gain"][method] > 0.005
            assert pays == (point["tokens"] >= answer["break_even_tokens"][method]), point


@pytest.mark.parametrize(
    ("factor", "pace"),
    [(0.5, "faster"), (1.1, "as-expected"), (1.3, "slower"), (3, "far-slower")],
)
def test_a_measured_step_is_judged(factor: float, pace: str) -> None:
    measured = factor * ask(LLAMA)["step_ms"]
    assert ask(f"{LLAMA} --measured-step-ms {measured}")["measured_verdict"] == pace


def test_short_documents_make_packed_steps_faster_and_padded_ones_emptier(tmp_path: Path) -> None:
    lengths = tmp_path / "lengths.txt"
    lengths.write_text("tokens\n" + "512\n" * 15 + "100000\n")
    whole, packed, padded = (
        ask(LLAMA),
        ask(f"{LLAMA} --lengths-file", lengths),
        ask(f"{LLAMA} --packing padded --lengths-file", lengths),
    )
    assert packed["time_ms"]["attention"] < 0.7 * whole["time_ms"]["attention"]
    assert packed["notes"] == ["1 of the 16 documents are longer than --seq, and were cut to it."]
    filled = (15 * 512 + 8192) / (16 * 8192)
    assert padded["tokens_per_s_per_gpu"] == pytest.approx(filled * whole["tokens_per_s_per_gpu"])


def test_decoding_reads_the_weights_and_the_cache_once() -> None:
    answer = ask("advise llama-3-8b --mode decode --cluster h100 --gpus 1 --seq 4096 --mbs 16")
    cache = 16 * 4096 * 32 * 2 * 1024 * 2
    assert answer["memory_gib"]["kv_cache"] == cache / 2**30
    assert answer["memory_gib"]["optimizer"] == 0
    at_nominal_bandwidth_ms = (2 * answer["parameters"] + cache) / 3350e6
    assert 1 < answer["step_ms"] / at_nominal_bandwidth_ms < 1.4
    assert answer["tokens_per_s_per_gpu"] == pytest.approx(16 / answer["step_ms"] * 1e3)


def test_search_ranks_layouts_that_advise_confirms_and_accounts_for_the_rest() -> None:
    job = "llama-3-70b --cluster h100 --gpus 64 --seq 8192 --gbs 128"
    answer = ask(f"search {job} --top 20")
    times = [layout["step_ms"] for layout in answer["layouts"]]
    assert len(times) == 20
    assert times == sorted(times)
    for layout in (answer["layouts"][0], answer["layouts"][-1]):
        confirmed = ask(f"advise {job} {layout['flags']}")
        assert (confirmed["step_ms"], confirmed["fits"]) == (layout["step_ms"], True)
    assert sum(group["count"] for group in answer["dropped"]) + 20 == answer["candidates"]
    assert "it does not fit in memory" in [group["reason"] for group in answer["dropped"]]


def test_every_layout_for_inference_or_experts_is_one_that_advise_takes() -> None:
    for job in ("llama-3-70b --mode prefill", "mixtral-8x7b --tp 2 --ep 4 --precision fp8"):
        common = f"{job} --cluster h200 --gpus 8 --seq 4096 --gbs 16"
        layouts = ask(f"search {common}")["layouts"]
        assert len({layout["flags"] for layout in layouts}) == len(layouts)
        plain = common.replace(job, job.split(" --tp")[0])
        for layout in layouts[:2] + layouts[-1:]:
            assert (
                ask(f"advise {plain} {layout['flags']} --step-only")["step_ms"] == layout["step_ms"]
            )
    assert {layout["expert_tp"] for layout in layouts} == {1, 2}


def test_the_verdict_follows_the_gain_and_not_the_share_of_communication() -> None:
    job = "advise llama-3-70b --mode decode --cluster l40s --gpus 8 --tp 8 --seq 4096 --mbs 8"
    answer = ask(job)
    assert answer["tp_comm_share"] > 0.15
    pays_from = min(filter(None, answer["break_even_tokens"].values()))
    assert f"Overlap can gain nothing here: it pays from {pays_from:,} tokens in a" in say(job)


def test_search_offers_no_layout_that_megatron_rejects() -> None:
    job = "search gpt-oss-20b --cluster h200 --gpus 16 --tp 2 --pp 2 --seq 4096 --gbs 64"

    def kinds(stack: str) -> set[tuple[int, bool]]:
        layouts = ask(f"{job} --mbs 4 --pp-overlap off --stack {stack}")["layouts"]
        return {(layout["expert_tp"], layout["vpp"] > 1) for layout in layouts}

    assert kinds("megatron") == {(1, False)}
    assert (2, True) in kinds("torchtitan")


def test_search_says_so_when_nothing_fits() -> None:
    text = verdict("search llama-3-70b --cluster h100 --gpus 2 --seq 4096 --gbs 8")
    assert text.startswith("No layout fits 2 x h100-sxm.")
    assert "it does not fit in memory (the nearest needs " in text


def test_an_operator_loses_with_few_rows_and_wins_with_many() -> None:
    def speedup(rows: int) -> float:
        answer = ask(f"operator --op ag-gemm --tp 8 --rows {rows} --columns 6656 --depth 16384")
        return float(answer["unoverlapped_us"] / answer["overlapped_us"]["async-tp"])

    assert speedup(1024) < 0.6
    assert speedup(16384) > 1.05


def test_fp8_halves_an_all_gather_and_not_a_sum() -> None:
    def comm(op: str, precision: str) -> float:
        sizes = "--tp 8 --rows 32768 --columns 8192 --depth 8192"
        answer = ask(f"operator --op {op} {sizes} --precision {precision}")
        return float(answer["unoverlapped_us"] - answer["gemm_us"])

    assert comm("ag-gemm", "fp8") / comm("ag-gemm", "bf16") == pytest.approx(0.5, abs=0.02)
    assert comm("gemm-rs", "fp8") == pytest.approx(comm("gemm-rs", "bf16"))
