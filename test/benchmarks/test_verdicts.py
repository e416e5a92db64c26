"""The arithmetic behind the report of benchmarks/gpu, on rows whose answers are known."""

from typing import Any

import pytest

from figures import carry_over, hidden_share, prediction_error, tokens_per_second
from report import print_report
from suite import LISTS
from verdicts import floors, targets


def results(**rows: list[Any]) -> dict[str, Any]:
    return {key: rows.get(key, []) for key in LISTS.split()}


def region(auto: float, **changes: object) -> dict[str, Any]:
    """Its transfers take 100 us, on top of 100 us of compute."""
    times = {"serial": 200.0, "chunked": 150.0, "pipelined": 130.0, "fused": 110.0, "direct": 140.0}
    times["auto"] = auto
    return {
        "model": "m",
        "tp": 8,
        "tokens": 4096,
        "link": "paced",
        "link_scale": 1.0,
        "compute_us": 100.0,
        "plain_compute_us": 100.0,
        "transfer_us": 100.0,
        "measured_us": times,
        "predicted_us": times,
        "schedule": {"auto": "fused"},
        "link_gb_per_s": 350.0,
        **changes,
    }


def gemm(m: int, fused: float | None, pytorch: float | None) -> dict[str, Any]:
    return {"m": m, "n": 8, "k": 8, "cublaslt_us": 100.0, "fused_us": fused, "pytorch_us": pytorch}


def outcomes(verdicts: Any) -> dict[str, tuple[str, bool]]:
    return {verdict.what: (verdict.figure, verdict.is_met) for verdict in verdicts}


def test_a_multi_gemm_kernel_gets_no_credit_for_its_epilogue() -> None:
    row = region(130) | {"epilogue_us": 10.0}
    assert hidden_share(row | {"schedule": {"auto": "fused 1:2:1"}}) == pytest.approx(0.6)
    assert hidden_share(row | {"schedule": {"auto": "pipelined 1:2:1"}}) == pytest.approx(0.7)


def test_a_share_can_hold_its_floor_and_miss_its_target() -> None:
    found = results(regions=[region(130)])
    assert hidden_share(found["regions"][0]) == pytest.approx(0.7)
    assert outcomes(floors(found))["hidden share, m, 4096 tokens"] == ("70.0%", True)
    assert outcomes(targets(found))["hidden share, m, 4096 tokens"] == ("70.0%", False)


@pytest.mark.parametrize("flaw", [{"transfer_us": 80.0}, {"plain_compute_us": 90.0}])
def test_a_slow_baseline_does_not_count(flaw: dict[str, float]) -> None:
    found = outcomes(targets(results(regions=[region(110, **flaw)])))
    assert found["hidden share, m, 4096 tokens"] == ("90.0%*", False)


def test_training_has_targets_of_its_own() -> None:
    found = results(regions=[region(122), region(122, mode="train")])
    assert outcomes(targets(found))["hidden share, m, 4096 tokens"] == ("78.0%", False)
    assert outcomes(targets(found))["hidden share, m, 4096 tokens, training"] == ("78.0%", True)


def test_a_layer_is_judged_only_where_pytorch_ran() -> None:
    layer = {"model": "m", "tokens": 8, "us": 101.0, "pytorch": {"us": 100.0}}
    found = results(layers=[layer, {**layer, "tokens": 16, "pytorch": None}])
    assert outcomes(targets(found)) == {"layer / torch.compile, m, 8 tokens": ("1.010", False)}


def test_the_host_is_judged_by_its_worst_row() -> None:
    rows = [("serial", 8, 90), ("serial", 4096, 160), ("auto", 8, 900), ("auto", 4096, 400)]
    hosts = [{"strategy": s, "tokens": t, "host_us": us, "gpu_us": 1000} for s, t, us in rows]
    assert outcomes(targets(results(hosts=hosts))) == {
        "host time of a layer, serial, us": ("160.000", False),
        "host time / GPU time of a layer, auto, from 4096 tokens": ("0.400", True),
    }


def test_decoding_is_judged_by_the_worst_row_of_each_model() -> None:
    rows = [("a", 1, 48), ("a", 64, 54), ("b", 8, 50), ("b", 65, 90)]
    decodes = [{"model": m, "tokens": t, "us": us, "read_us": 40} for m, t, us in rows]
    assert outcomes(targets(results(decodes=decodes))) == {
        "worst decode layer / reading its weights, a": ("1.350", False),
        "worst decode layer / reading its weights, b": ("1.250", True),
    }


def test_auto_is_compared_with_fused_too() -> None:
    found = results(regions=[region(110), region(114.4)])
    assert outcomes(floors(found))["worst auto / best strategy"] == ("1.040", True)
    assert outcomes(targets(found))["worst auto / best strategy"] == ("1.040", False)


def test_held_out_rows_alone_judge_the_prediction() -> None:
    held_out = region(110, held_out=True, model="other")
    held_out["predicted_us"] = {**held_out["measured_us"], "serial": 240.0, "chunked": 120.0}
    assert prediction_error([held_out]) == pytest.approx(0.4 / 6)
    found = outcomes(targets(results(regions=[region(110), held_out])))
    assert found["mean error of the prediction, held out"] == ("0.067", False)
    assert "hidden share, other, 4096 tokens" not in found


def test_gemm_ratios_are_geometric_means_of_the_shapes_that_ran() -> None:
    gemms = [gemm(1024, 125, 250), gemm(4096, 80, 40), gemm(5003, 100, None), gemm(8, None, 1)]
    assert outcomes(targets(results(gemms=gemms))) == {
        "fused GEMM / cuBLASLt, geometric mean of 3": ("1.000", True),
        "worst fused GEMM / cuBLASLt, from 4096 tokens": ("1.000", True),
        "PyTorch's async-input GEMM / fused GEMM, geometric mean of 2": ("1.000", False),
    }


def test_pytorch_keeps_its_ratio_to_its_own_plain_gemm() -> None:
    assert carry_over(gemm(1024, 100, None), {"gated_us": 300, "mm_us": 200}) == 150


def test_an_operator_is_judged_against_the_bare_gemm() -> None:
    found = results(operators=[region(110, operator="ag", gemm_us=88.0)])
    assert outcomes(targets(found)) == {"ag: auto / bare GEMM": ("1.250", False)}


def test_padding_counts_as_time_and_not_as_tokens() -> None:
    classes = [{"batches": 3, "tokens": 50, "us": 10}, {"batches": 1, "tokens": 100, "us": 20}]
    row = {"file": "f", "capacity_us": 20, "classes": classes}
    assert tokens_per_second(row) == pytest.approx((5e6, 3.125e6))
    assert outcomes(targets(results(lengths=[row]))) == {
        "tokens a second, packed / padded, f": ("1.600", True)
    }


def test_the_report_shows_what_is_missing(capsys: pytest.CaptureFixture[str]) -> None:
    gemms = [gemm(5003, 101.0, None)]
    print_report(results(regions=[region(110)], gemms=gemms, notes=["n"], failures=["case: why"]))
    lines = capsys.readouterr().out.splitlines()
    assert lines[:3] == [
        "4 of 4 targets and 4 of 4 floors met",
        "FAILED, so not judged: case: why",
        "note: n",
    ]
    assert lines[-1].split() == ["5003", "8", "8", "100", "101", "-", "1.010", "-"]


def whole_layer(auto: float, **changes: object) -> dict[str, Any]:
    labels = {"mode": "infer", "held_out": False, "link": "nominal", "host_us": 22.0}
    return region(auto, **labels | changes)


def test_a_whole_layer_is_judged_by_its_link_and_its_group() -> None:
    rows = [
        whole_layer(110),
        whole_layer(110, link="harsh"),
        whole_layer(110, tp=4),
        whole_layer(110, tp=4, link="harsh"),
    ]
    found = outcomes(targets(results(whole_layers=rows)))
    assert {what: each for what, each in found.items() if what.startswith("hidden")} == {
        "hidden share of a layer, m, TP8, 4096 tokens, nominal": ("90.0%", False),
        "hidden share of a layer, m, TP8, 4096 tokens, harsh": ("90.0%", True),
        "hidden share of a layer, m, TP4, 4096 tokens, nominal": ("90.0%", False),
    }
    assert found["layers: host time / GPU time, from 2048 tokens"] == ("0.200", True)


def test_auto_must_not_lose_to_serial_on_either_link() -> None:
    found = outcomes(
        targets(results(whole_layers=[whole_layer(110), whole_layer(206, link="harsh")]))
    )
    assert found["layers: worst auto / serial"] == ("1.030", False)
    assert found["layers: worst auto / best strategy"] == ("1.000", True)


def test_a_decode_step_is_judged_by_its_worst_batch_up_to_32_tokens() -> None:
    steps = [
        {"model": "m", "tokens": tokens, "tpo_us": us, "pytorch_us": 100.0}
        for tokens, us in [(1, 50.0), (32, 80.0), (64, 200.0)]
    ]
    assert outcomes(targets(results(decode_steps=steps))) == {
        "least speed-up of a decode layer over torch.compile and NCCL, m": ("1.250", True)
    }


def test_a_trial_is_judged_by_its_worst_row() -> None:
    row = {"serial_us": 100.0, "best_us": 80.0, "start_up_s": 5.0, "cached_start_up_s": 2.5}
    rows = [row | {"chosen_us": 80.0}, row | {"chosen_us": 100.0}]
    assert outcomes(targets(results(trials=rows))) == {
        "worst choice of a trial / best schedule": ("1.250", False),
        "worst choice of a trial / serial schedule": ("1.000", True),
        "first start-up, seconds": ("5.000", True),
        "later start-up, seconds": ("2.500", False),
    }
