"""Judges the results of benchmarks/gpu. A floor must always hold; a target is what tpo aims at."""

from collections.abc import Iterator
from statistics import geometric_mean, mean
from typing import NamedTuple

from figures import (
    Results,
    Row,
    auto_over_best,
    decode_speedup,
    has_honest_baseline,
    hidden_share,
    mode_of,
    prediction_error,
    tokens_per_second,
)

HIDDEN_SHARE_FLOORS = {4096: 0.55, 16384: 0.80}
HIDDEN_SHARE_TARGETS = {2048: 0.60, 4096: 0.80, 5003: 0.80, 16384: 0.94}
TRAIN_HIDDEN_SHARE_TARGETS = {4096: 0.75, 16384: 0.90}

# By mode and tokens: at TP8 on the nominal link, on the harsh one, and below TP8 on the nominal.
WHOLE_LAYER_TARGETS = {
    ("infer", 1024): (0.65, 0.45, 0.75),
    ("infer", 2048): (0.80, 0.65, 0.88),
    ("infer", 4096): (0.92, 0.80, 0.95),
    ("infer", 5003): (0.92, 0.80, 0.95),
    ("infer", 16384): (1.00, 0.97, None),
    ("train", 4096): (0.90, 0.80, 0.93),
}


class Verdict(NamedTuple):
    what: str
    figure: str
    target: str
    is_met: bool


def at_most(what: str, figure: float, limit: float) -> Verdict:
    return Verdict(what, f"{figure:.3f}", f"<= {limit}", figure <= limit)


def nominal_rows(results: Results, mode: str = "infer") -> dict[tuple[str, int], Row]:
    """The main models on the paced link at its full speed."""
    return {
        (row["model"], row["tokens"]): row
        for row in results["regions"]
        if (row["link"], row["link_scale"], mode_of(row)) == ("paced", 1, mode)
        and not row.get("held_out")
    }


def hidden_shares(
    results: Results, limits: dict[int, float], mode: str = "infer"
) -> Iterator[Verdict]:
    for (model, tokens), row in nominal_rows(results, mode).items():
        if limit := limits.get(tokens):
            share, counts = hidden_share(row), has_honest_baseline(row)
            yield Verdict(
                f"hidden share, {model}, {tokens} tokens{', training' if mode == 'train' else ''}",
                f"{share:.1%}{'' if counts else '*'}",
                f">= {limit:.0%}",
                counts and share >= limit,
            )


def odd_sizes(results: Results) -> Iterator[Verdict]:
    rows = nominal_rows(results)
    for (model, tokens), row in rows.items():
        if tokens == 5003 and (even := rows.get((model, 5120))):
            gap = hidden_share(row) - hidden_share(even)
            counts = has_honest_baseline(row) and has_honest_baseline(even)
            yield Verdict(
                f"hidden share, {model}, 5003 tokens, less 5120's",
                f"{gap * 100:+.1f} points{'' if counts else '*'}",
                "within 5",
                counts and abs(gap) <= 0.05,
            )


def floors(results: Results) -> Iterator[Verdict]:
    regions = results["regions"]
    yield from hidden_shares(results, HIDDEN_SHARE_FLOORS)
    yield from odd_sizes(results)
    for row in regions:
        if row["link"] == "pcie":
            ratio = row["measured_us"]["auto"] / max(row["compute_us"], row["transfer_us"])
            what = f"PCIe, {row['model']}, TP{row['tp']}: auto / max(compute, transfer)"
            yield at_most(what, ratio, 1.15)
    if regions:
        times = [row["measured_us"] for row in regions]
        yield at_most("worst auto / serial", max(t["auto"] / t["serial"] for t in times), 1.02)
        yield at_most("worst auto / best strategy", max(map(auto_over_best, regions)), 1.05)
        yield at_most("mean error of the prediction", prediction_error(regions), 0.08)
    if kernels := [row for row in results["row_kernels"] if row["tokens"] == 16384]:
        share = min(row["gb_per_s"] / row["copy_gb_per_s"] for row in kernels)
        yield Verdict("slowest row kernel / copy", f"{share:.1%}", ">= 75%", share >= 0.75)
        for row in kernels:
            if row["kernel"] == "map":
                share = row["gb_per_s"] / row["copy_gb_per_s"]
                what = f"generated map / copy, {row['model']}"
                yield Verdict(what, f"{share:.1%}", ">= 85%", share >= 0.85)
    for row in results["compiles"]:
        is_training = mode_of(row) == "train"
        what = f"compiling {row['model']}{' for training' if is_training else ''}"
        yield at_most(f"{what}, seconds", row["seconds"], 6 if is_training else 3)
        yield at_most(f"{what}, MB", row["peak_mb"], 500)
        if row["model"] == "qwen3-32b" and not is_training:
            yield at_most("communication workspace, qwen3-32b, GiB", row["shared_gib"], 0.6)


def gemm_targets(gemms: list[Row]) -> Iterator[Verdict]:
    fused = [row for row in gemms if row["fused_us"]]
    if ratios := [row["fused_us"] / row["cublaslt_us"] for row in fused]:
        what = f"fused GEMM / cuBLASLt, geometric mean of {len(ratios)}"
        yield at_most(what, geometric_mean(ratios), 1.03)
    if ratios := [row["fused_us"] / row["cublaslt_us"] for row in fused if row["m"] >= 4096]:
        yield at_most("worst fused GEMM / cuBLASLt, from 4096 tokens", max(ratios), 1.10)
    if ratios := [row["pytorch_us"] / row["fused_us"] for row in fused if row["pytorch_us"]]:
        ratio = geometric_mean(ratios)
        what = f"PyTorch's async-input GEMM / fused GEMM, geometric mean of {len(ratios)}"
        yield Verdict(what, f"{ratio:.3f}", ">= 1.2", ratio >= 1.2)


def layer_targets(results: Results) -> Iterator[Verdict]:
    for row in results["layers"]:
        if row["pytorch"]:
            what = f"layer / torch.compile, {row['model']}, {row['tokens']} tokens"
            yield at_most(what, row["us"] / row["pytorch"]["us"], 1)
    if serial := [row["host_us"] for row in results["hosts"] if row["strategy"] == "serial"]:
        yield at_most("host time of a layer, serial, us", max(serial), 150)
    large = [row for row in results["hosts"] if row["strategy"] == "auto" and row["tokens"] >= 4096]
    if shares := [row["host_us"] / row["gpu_us"] for row in large]:
        yield at_most("host time / GPU time of a layer, auto, from 4096 tokens", max(shares), 0.5)


def step_targets(steps: list[Row]) -> Iterator[Verdict]:
    limits = {2048: (1, 1.15), 16384: (1 / 1.2, 1.1)}
    for row in steps:
        (time, memory), size = limits[row["tokens"]], f"{row['tokens']} tokens"
        yield at_most(f"step / PyTorch's, {size}", row["tpo_ms"] / row["pytorch_ms"], time)
        yield at_most(
            f"its memory / PyTorch's, {size}", row["tpo_gib"] / row["pytorch_gib"], memory
        )
        ratio = row["log_probs_gib"] / row["tpo_gib"]
        yield at_most(f"memory with log-probabilities / with the loss, {size}", ratio, 1.1)


def lora_targets(layers: list[Row]) -> Iterator[Verdict]:
    for row in (each for each in layers if each["link"] == "nominal"):
        share, counts = hidden_share(row), has_honest_baseline(row)
        where = f"{row['model']}, TP{row['tp']}, {row['tokens']} tokens"
        shown = f"{share:.1%}{'' if counts else '*'}"
        yield Verdict(f"hidden share with LoRA, {where}", shown, ">= 80%", counts and share >= 0.8)
        ratio = row["measured_us"]["auto"] / row["full_us"]
        yield at_most(f"LoRA's layer / full fine-tuning's, {where}", ratio, 1)


def decode_targets(decodes: list[Row]) -> Iterator[Verdict]:
    rows = [row for row in decodes if row["tokens"] <= 64]
    for model in dict.fromkeys(row["model"] for row in rows):
        worst = max(row["us"] / row["read_us"] for row in rows if row["model"] == model)
        yield at_most(f"worst decode layer / reading its weights, {model}", worst, 1.3)


def whole_layer_shares(rows: list[Row]) -> Iterator[Verdict]:
    for row in rows:
        nominal, harsh, narrow = WHOLE_LAYER_TARGETS.get((row["mode"], row["tokens"]), (None,) * 3)
        limits = {"nominal": nominal, "harsh": harsh} if row["tp"] == 8 else {"nominal": narrow}
        if not row["held_out"] and (limit := limits.get(row["link"])):
            share, counts = hidden_share(row), has_honest_baseline(row)
            where = f"{row['model']}, TP{row['tp']}, {row['tokens']} tokens, {row['link']}"
            yield Verdict(
                f"hidden share of a layer, {where}{', training' if row['mode'] == 'train' else ''}",
                f"{share:.1%}{'' if counts else '*'}",
                f">= {limit:.0%}",
                counts and share >= limit,
            )


def whole_layer_targets(results: Results) -> Iterator[Verdict]:
    if rows := results["whole_layers"]:
        yield from whole_layer_shares(rows)
        times = [row["measured_us"] for row in rows]
        yield at_most(
            "layers: worst auto / serial", max(t["auto"] / t["serial"] for t in times), 1.02
        )
        nominal = [row for row in rows if row["link"] == "nominal"]
        yield at_most("layers: worst auto / best strategy", max(map(auto_over_best, nominal)), 1.03)
        if large := [row for row in nominal if row["tokens"] >= 2048]:
            share = max(row["host_us"] / row["measured_us"]["auto"] for row in large)
            yield at_most("layers: host time / GPU time, from 2048 tokens", share, 0.3)
        errors = [abs(row["predicted_us"]["auto"] / row["measured_us"]["auto"] - 1) for row in rows]
        yield at_most("layers: mean error of the prediction", mean(errors), 0.03)
    steps = [row for row in results["decode_steps"] if row["pytorch_us"] and row["tokens"] <= 32]
    for model in dict.fromkeys(row["model"] for row in steps):
        least = min(decode_speedup(row) for row in steps if row["model"] == model)
        what = f"least speed-up of a decode layer over torch.compile and NCCL, {model}"
        yield Verdict(what, f"{least:.3f}", ">= 1.2", least >= 1.2)


def trial_targets(rows: list[Row]) -> Iterator[Verdict]:
    if not rows:
        return
    for against, limit in (("best", 1.03), ("serial", 1.02)):
        worst = max(row["chosen_us"] / row[f"{against}_us"] for row in rows)
        yield at_most(f"worst choice of a trial / {against} schedule", worst, limit)
    yield at_most("first start-up, seconds", max(row["start_up_s"] for row in rows), 20)
    yield at_most("later start-up, seconds", max(row["cached_start_up_s"] for row in rows), 2)


def targets(results: Results) -> Iterator[Verdict]:
    regions = results["regions"]
    yield from whole_layer_targets(results)
    yield from gemm_targets(results["gemms"])
    yield from hidden_shares(results, HIDDEN_SHARE_TARGETS)
    yield from hidden_shares(results, TRAIN_HIDDEN_SHARE_TARGETS, "train")
    yield from layer_targets(results)
    yield from step_targets(results["steps"])
    yield from lora_targets(results.get("lora_layers", []))
    yield from decode_targets(results["decodes"])
    yield from trial_targets(results.get("trials", []))
    for row in results["operators"]:
        ratio = row["measured_us"]["auto"] / row["gemm_us"]
        yield at_most(f"{row['operator']}: auto / bare GEMM", ratio, 1.10)
    if regions:
        yield at_most("worst auto / best strategy", max(map(auto_over_best, regions)), 1.03)
    if held_out := [row for row in regions if row.get("held_out")]:
        yield at_most("mean error of the prediction, held out", prediction_error(held_out), 0.05)
    for row in results["lengths"]:
        packed, padded = tokens_per_second(row)
        what = f"tokens a second, packed / padded, {row['file']}"
        yield Verdict(what, f"{packed / padded:.3f}", "> 1", packed > padded)
