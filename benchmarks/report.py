"""Prints the results of benchmarks/gpu as tables."""

from collections.abc import Iterable, Sequence

from figures import (
    STRATEGIES,
    Results,
    Row,
    has_honest_baseline,
    hidden_share,
    mode_of,
    tokens_per_second,
)
from verdicts import floors, targets

STRATEGY_HEADER = ",".join(STRATEGIES)
LINK_NOTE = "link GB/s is the rate of one rank's link, each way"


def format_cell(cell: object) -> str:
    if cell is None:
        return "-"
    return f"{cell:.0f}" if isinstance(cell, float) else str(cell)


def format_ratio(numerator: float | None, denominator: float | None) -> str | None:
    return f"{numerator / denominator:.3f}" if numerator and denominator else None


def print_table(title: str, header: str, rows: Iterable[Sequence[object]]) -> None:
    cells = [list(map(format_cell, row)) for row in rows]
    if not cells:
        return
    cells.insert(0, header.split(","))
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print(f"\n{title}")
    for line in cells:
        print("  ".join(c.ljust(width) for c, width in zip(line, widths, strict=True)).rstrip())


def region_cells(row: Row) -> Sequence[object]:
    return (
        *(row[key] for key in ("model", "tp", "tokens", "link_gb_per_s", "compute_us")),
        *(row["measured_us"][strategy] for strategy in STRATEGIES),
        row["predicted_us"]["auto"],
        f"{hidden_share(row):.0%}{'' if has_honest_baseline(row) else '*'}",
        row["schedule"]["auto"],
    )


def whole_layer_cells(row: Row) -> Sequence[object]:
    return (
        *(row[key] for key in ("model", "tp", "mode", "tokens", "link", "compute_us")),
        *(row["measured_us"][strategy] for strategy in ("serial", "auto")),
        min(row["measured_us"].values()),
        row["predicted_us"]["auto"],
        row["host_us"],
        f"{hidden_share(row):.0%}{'' if has_honest_baseline(row) else '*'}",
        row["schedule"]["auto"],
    )


def decode_step_cells(row: Row) -> Sequence[object]:
    times = (row[key] and f"{row[key]:.1f}" for key in ("tpo_us", "harsh_us", "pytorch_us"))
    return (row["model"], row["tokens"], *times, format_ratio(row["pytorch_us"], row["tpo_us"]))


def operator_cells(row: Row) -> Sequence[object]:
    return (
        *(row[key] for key in ("operator", "tokens", "link_gb_per_s", "gemm_us")),
        *(row["measured_us"][strategy] for strategy in STRATEGIES),
        row["predicted_us"]["auto"],
        row["schedule"]["auto"],
    )


def trial_cells(row: Row) -> Sequence[object]:
    return (
        *(row[key] for key in ("machine", "tokens", "serial_us", "best_us", "chosen_us", "chosen")),
        *(f"{row[key]:.1f} s" for key in ("start_up_s", "cached_start_up_s")),
    )


def gemm_cells(row: Row) -> Sequence[object]:
    return (
        *(row[key] for key in ("m", "n", "k", "cublaslt_us", "fused_us", "pytorch_us")),
        format_ratio(row["fused_us"], row["cublaslt_us"]),
        format_ratio(row["pytorch_us"], row["fused_us"]),
    )


def layer_cells(row: Row) -> Sequence[object]:
    pytorch = row["pytorch"]["us"] if row["pytorch"] else None
    keys = ("model", "tokens", "length", "us")
    return (*(row[key] for key in keys), pytorch, format_ratio(row["us"], pytorch))


def decode_cells(row: Row) -> Sequence[object]:
    times = (f"{row[key]:.1f}" for key in ("read_us", "us", "interrupted_us"))
    ratio = format_ratio(row["us"], row["read_us"])
    return (row["model"], row["tokens"], row["weight_mb"], *times, ratio)


def lengths_cells(row: Row) -> Sequence[object]:
    batches = sum(each["batches"] for each in row["classes"])
    return (row["file"], row["model"], row["capacity"], batches, *tokens_per_second(row))


def print_verdicts(results: Results) -> None:
    kinds = {"targets": list(targets(results)), "floors": list(floors(results))}
    counts = (
        f"{sum(v.is_met for v in all_)} of {len(all_)} {kind}" for kind, all_ in kinds.items()
    )
    place = f" on {results['gpu']}" if "gpu" in results else ""
    print(f"{' and '.join(counts)} met{place}")
    for failure in results["failures"]:
        print(f"FAILED, so not judged: {failure}")
    for note in results["notes"]:
        print(f"note: {note}")
    for kind, found in kinds.items():
        print_table(
            f"{kind.capitalize()} (* the baseline is off, so the figure does not count)",
            "what,figure,limit,",
            ((*verdict[:3], "met" if verdict.is_met else "MISSED") for verdict in found),
        )


def print_report(results: Results) -> None:
    print_verdicts(results)
    print_table(
        "Paced links, emulated: one layer of a deep model, attention included, in us",
        "model,tp,mode,tokens,link,compute,serial,auto,best,predicted,host,hidden,auto is",
        map(whole_layer_cells, results["whole_layers"]),
    )
    print_table(
        "The same with LoRA on all linears, and the layer in full fine-tuning, in us",
        "model,tp,mode,tokens,link,compute,serial,auto,best,predicted,host,hidden,auto is,full",
        ([*whole_layer_cells(row), row["full_us"]] for row in results.get("lora_layers", [])),
    )
    print_table(
        "Paced links, emulated: a replayed decode layer at TP8 with its two all-reduces, in us",
        "model,tokens,tpo,tpo on harsh,torch.compile + NCCL,speed-up",
        map(decode_step_cells, results["decode_steps"]),
    )
    for *kind, title in (
        ("paced", "infer", False, "Paced link, emulated"),
        ("paced", "train", False, "Paced link, emulated, forward + backward"),
        ("paced", "infer", True, "Paced link, emulated, on models that no profile was fitted to"),
        ("pcie", "infer", False, "PCIe link, measured"),
    ):
        print_table(
            f"{title}: one region, in us ({LINK_NOTE})",
            f"model,tp,tokens,link GB/s,compute,{STRATEGY_HEADER},predicted,hidden,auto is",
            (
                region_cells(row)
                for row in results["regions"]
                if [row["link"], mode_of(row), row.get("held_out", False)] == kind
            ),
        )
    print_table(
        "PCIe link, measured: the persistent kernel with its exchanges' loads crossing it, in us",
        "model,tp,transfer,direct,with the peers' rows in device memory,ratio",
        (
            (
                row["model"],
                row["tp"],
                row["transfer_us"],
                beside,
                alone,
                format_ratio(beside, alone),
            )
            for row in results["regions"]
            if (alone := row.get("direct_without_link_us"))
            and (beside := row["measured_us"]["direct"])
        ),
    )
    print_table(
        f"Paced link, emulated: one operator at TP8, in us ({LINK_NOTE})",
        f"operator,tokens,link GB/s,bare GEMM,{STRATEGY_HEADER},predicted,auto is",
        map(operator_cells, results["operators"]),
    )
    print_table(
        "Paced link, emulated: real tokens a second through one region at TP8",
        "lengths,model,capacity,batches,packed,padded",
        map(lengths_cells, results["lengths"]),
    )
    print_table(
        "One rank's layer at TP8 with no transfers, forward + backward, measured, in us",
        "model,tokens,sequence length,tpo,torch.compile,tpo/torch.compile",
        map(layer_cells, results["layers"]),
    )
    print_table(
        "One rank's decode layer at TP8, replayed, with no attention or transfers, measured, in us",
        "model,tokens,weights MB,reading them,layer,interrupted,layer/reading",
        map(decode_cells, results["decodes"]),
    )
    print_table(
        "A training step through tpo.shard at TP1, forward + backward, measured",
        "model,tokens,tpo ms,GiB,with log-probs ms,GiB,PyTorch ms,GiB,with a compiled loss ms,GiB",
        (
            [row["model"], row["tokens"]]
            + [
                f"{row[f'{e}_{u}']:.1f}"
                for e in ("tpo", "log_probs", "pytorch", "compiled_loss")
                for u in ("ms", "gib")
            ]
            for row in results["steps"]
        ),
    )
    print_table(
        "A trial's choice for two layers at TP8, emulated, in us; and the whole model's start-up",
        "machine,tokens,serial,best,chosen,which,first start,later start",
        map(trial_cells, results.get("trials", [])),
    )
    print_table(
        "Enqueuing one layer at TP8, at a token count not seen before, on the paced link, in us",
        "model,strategy,tokens,host,GPU",
        (
            [row[key] for key in ("model", "strategy", "tokens", "host_us", "gpu_us")]
            for row in results["hosts"]
        ),
    )
    print_table(
        "GEMMs with their data ready, measured, in us (PyTorch's is scaled by cuBLASLt / torch.mm)",
        "m,n,k,cuBLASLt,fused,PyTorch async-input,fused/cuBLASLt,PyTorch/fused",
        map(gemm_cells, results["gemms"]),
    )
    keys = ("model", "kernel", "tokens", "us", "gb_per_s", "copy_gb_per_s")
    print_table(
        "Row kernels, measured (GB/s counts the bytes read and written)",
        "model,kernel,tokens,us,GB/s,copy GB/s",
        ([row[key] for key in keys] for row in results["row_kernels"] if row["tokens"] == 16384),
    )
