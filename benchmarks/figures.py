"""The figures that are derived from the rows of benchmarks/gpu."""

import re
from statistics import mean
from typing import Any

Results = dict[str, Any]
Row = dict[str, Any]
ALTERNATIVES = ("serial", "chunked", "pipelined", "fused", "direct")
STRATEGIES = (*ALTERNATIVES, "auto")


def mode_of(row: Row) -> str:
    return str(row.get("mode", "infer"))


def hidden_share(row: Row, strategy: str = "auto") -> float:
    """A multi-GEMM kernel fuses the activation, so the baseline gets what that would save it."""
    times = row["measured_us"]
    is_multi_gemm = re.match(
        r"(flowing )?(fused|direct) \d", row.get("schedule", {}).get(strategy, "")
    )
    saved = times["serial"] - times[strategy] - (row.get("epilogue_us", 0) if is_multi_gemm else 0)
    return float(saved / (times["serial"] - row["compute_us"]))


def has_honest_baseline(row: Row) -> bool:
    """A slow serial schedule, or slow kernels, would flatter the hidden share."""
    exposed = row["measured_us"]["serial"] - row["compute_us"]
    return bool(
        abs(exposed / row["transfer_us"] - 1) <= 0.15
        and abs(row["compute_us"] / row["plain_compute_us"] - 1) <= 0.05
    )


def auto_over_best(row: Row) -> float:
    times = row["measured_us"]
    return float(times["auto"] / min(us for name, us in times.items() if name != "auto"))


def prediction_error(rows: list[Row]) -> float:
    """The mean over every strategy of every row."""
    return float(
        mean(
            abs(row["predicted_us"][strategy] / measured - 1)
            for row in rows
            for strategy, measured in row["measured_us"].items()
            if measured
        )
    )


def decode_speedup(row: Row) -> float:
    """PyTorch's time already has NCCL's published times for two all-reduces in it."""
    return float(row["pytorch_us"] / row["tpo_us"])


def carry_over(gemm: Row, pytorch: Row) -> float:
    """PyTorch runs in its own process, at other clocks, so only its ratio to cuBLAS counts."""
    return float(gemm["cublaslt_us"] * pytorch["gated_us"] / pytorch["mm_us"])


def tokens_per_second(row: Row) -> tuple[float, float]:
    """Real tokens through one region: at each batch's own size, and padded to the capacity."""
    classes = row["classes"]
    tokens = sum(each["batches"] * each["tokens"] for each in classes)
    packed_micros = sum(each["batches"] * each["us"] for each in classes)
    padded_micros = sum(each["batches"] for each in classes) * row["capacity_us"]
    return tokens / packed_micros * 1e6, tokens / padded_micros * 1e6
