"""The worked examples of docs/advise.md and docs/network.md."""

import pytest
from advising import ask, say

QWEN = "advise qwen3-32b --gpus 8 --recompute full"
H20 = f"{QWEN} --cluster h20 --tp 8"
GPT_OSS = "gpt-oss-20b --cluster b200 --gpus 8 --seq 4096"
REPORTED = f"advise {GPT_OSS} --ep 2"
ETHERNET = (
    "advise qwen3-0.6b --cluster rtx-4090 --gpus 7 --gpus-per-node 1 --link 2.5Gbit/s "
    "--sharding none --seq 2048 --mbs 2"
)


# Measured by a user: https://github.com/NVIDIA/Megatron-LM/issues/2662
@pytest.mark.parametrize(
    ("batch", "off_ms", "on_ms"),
    [("--seq 4096 --mbs 8 --gbs 16", 19310, 19148), ("--seq 2048 --mbs 16 --gbs 32", 18992, 18385)],
)
def test_qwen_on_h20_gains_little(batch: str, off_ms: float, on_ms: float) -> None:
    off, on = ask(f"{H20} {batch}"), ask(f"{H20} {batch} --overlap userbuffers")
    assert off["step_ms"] == pytest.approx(off_ms, rel=0.1)
    assert on["step_ms"] == pytest.approx(on_ms, rel=0.1)
    assert off["overlap_gain"]["userbuffers"] == pytest.approx(off_ms / on_ms - 1, abs=0.03)
    assert "Overlap can gain little" in say(f"{H20} {batch}")
    assert on["fits"]
    for recompute in ("none", "selective"):
        assert not ask(f"{H20} {batch}".replace("full", recompute))["fits"]


def test_the_share_of_communication_grows_with_tp_and_with_arithmetic_over_the_link() -> None:
    def share(flags: str) -> float:
        return float(ask(f"{QWEN} --seq 4096 --mbs 4 --gbs 16 {flags}")["tp_comm_share"])

    by_tp = [share(f"--cluster h20 --tp {tp}") for tp in (2, 4, 8)]
    by_gpu = [share(f"--cluster {gpu} --tp 8") for gpu in ("h20", "h100", "h800")]
    assert 0 < by_tp[0] < by_tp[1] < by_tp[2] < 0.1
    assert 2 * by_gpu[0] < by_gpu[1] < by_gpu[2]


def test_memory_follows_the_micro_batch_and_not_the_global_batch() -> None:
    def peak(batch: str) -> float:
        return float(ask(f"{REPORTED} {batch}")["peak_memory_gib"])

    assert peak("--mbs 1 --gbs 16") == peak("--mbs 1 --gbs 1024")
    assert peak("--mbs 2 --gbs 16") > peak("--mbs 1 --gbs 16") + 5


def test_the_reported_gpt_oss_run_is_far_below_its_hardware() -> None:
    job = f"{REPORTED} --mbs 1 --gbs 16 --measured-step-ms {16 * 4096 / 8 / 2600 * 1e3}"
    answer = ask(job)
    assert answer["fits"]
    assert answer["measured_verdict"] == "far-slower"
    assert answer["tokens_per_s_per_gpu"] > 3 * 2600
    assert "far slower than this hardware explains" in say(job)


def test_more_tp_does_not_help_gpt_oss_even_with_a_larger_micro_batch() -> None:
    steps = [
        ask(f"{REPORTED} --gbs 256 --tp {tp} --mbs {2 * tp} --step-only")["step_ms"]
        for tp in (1, 2, 4)
    ]
    assert steps == sorted(steps)


def test_the_best_gpt_oss_layout_has_no_tp_and_a_range_of_days() -> None:
    best = ask(f"search {GPT_OSS} --gbs 16 --total-tokens 25B")["layouts"][0]
    assert (best["tp"], best["pp"]) == (1, 1)
    least, most = best["days_range"]
    assert 1 < least < best["days"] < most < 4
    assert best["days"] == pytest.approx(25e9 / (8 * best["tokens_per_s_per_gpu"]) / 86400)


def test_accumulation_spreads_one_all_reduce_over_ethernet_across_more_tokens() -> None:
    once, many = ask(f"{ETHERNET} --gbs 14"), ask(f"{ETHERNET} --gbs {14 * 64}")
    gradient_bytes = 4 * once["parameters"]
    alone = ask(
        f"network --op all-reduce --ranks 7 --nodes 7 --link 2.5Gbit/s --bytes {gradient_bytes}"
    )
    wire_ms = gradient_bytes / alone["expected_algbw_gb_per_s"] / 1e6
    for answer in (once, many):
        assert answer["bytes_per_gpu"]["dp"] == {
            "intra_node": 0,
            "inter_node": pytest.approx(alone["inter_node_bytes_per_rank"]),
        }
        assert answer["time_ms"]["dp_comm"] == pytest.approx(wire_ms, rel=0.03)
    assert many["tokens_per_s_per_gpu"] > 20 * once["tokens_per_s_per_gpu"]
    assert once["changes"][0]["flags"] == "--gbs 56"
