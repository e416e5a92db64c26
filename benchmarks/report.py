"""Turns the results of benchmarks/gpu into tables, and judges them against the targets."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import mean
from typing import Any, NamedTuple

Results = dict[str, Any]
Row = dict[str, Any]
RIVALS = ("serial", "chunked", "pipelined")


class Verdict(NamedTuple):
    what: str
    figure: str
    target: str
    is_met: bool


def hidden_share(row: Row, strategy: str = "auto") -> float:
    times = row["measured_us"]
    return float((times["serial"] - times[strategy]) / (times["serial"] - row["compute_us"]))


def has_honest_baseline(row: Row) -> bool:
    """A slow serial schedule, or slow kernels, would flatter the hidden share."""
    exposed = row["measured_us"]["serial"] - row["compute_us"]
    return bool(
        abs(exposed / row["transfer_us"] - 1) <= 0.15
        and abs(row["compute_us"] / row["plain_compute_us"] - 1) <= 0.05
    )


def hidden_share_verdicts(paced: list[Row]) -> Iterator[Verdict]:
    rows = {(row["model"], row["tokens"]): row for row in paced if row["link_scale"] == 1}
    for (model, tokens), row in rows.items():
        share, counts = hidden_share(row), has_honest_baseline(row)
        what = f"hidden share, {model}, {tokens} tokens"
        if floor := {16384: 0.80, 4096: 0.55}.get(tokens):
            yield Verdict(what, f"{share:.1%}", f">= {floor:.0%}", counts and share >= floor)
        if tokens == 5003 and (even := rows.get((model, 5120))):
            gap = share - hidden_share(even)
            is_met = counts and has_honest_baseline(even) and abs(gap) <= 0.05
            yield Verdict(f"{what}, less 5120's", f"{gap * 100:+.1f} points", "within 5", is_met)


def at_most(what: str, figure: float, limit: float) -> Verdict:
    return Verdict(what, f"{figure:.3f}", f"<= {limit}", figure <= limit)


def verdicts(results: Results) -> Iterator[Verdict]:
    regions = results["regions"]
    yield from hidden_share_verdicts([row for row in regions if row["link"] == "paced"])
    for row in regions:
        if row["link"] == "pcie":
            ratio = row["measured_us"]["auto"] / max(row["compute_us"], row["transfer_us"])
            what = f"PCIe, {row['model']}, TP{row['tp']}: auto / max(compute, transfer)"
            yield at_most(what, ratio, 1.15)
    if regions:
        times = [row["measured_us"] for row in regions]
        yield at_most("worst auto / serial", max(t["auto"] / t["serial"] for t in times), 1.02)
        worst = max(t["auto"] / min(t[rival] for rival in RIVALS) for t in times)
        yield at_most("worst auto / best strategy", worst, 1.05)
        error = mean(
            abs(row["predicted_us"][strategy] / row["measured_us"][strategy] - 1)
            for row in regions
            for strategy in (*RIVALS, "auto")
        )
        yield at_most("mean error of the prediction", error, 0.08)
    if kernels := [row for row in results["row_kernels"] if row["tokens"] == 16384]:
        share = min(row["gb_per_s"] / row["copy_gb_per_s"] for row in kernels)
        yield Verdict("slowest row kernel / copy", f"{share:.1%}", ">= 75%", share >= 0.75)
    for row in results["compiles"]:
        yield at_most(f"compiling {row['model']}, seconds", row["seconds"], 3)
        yield at_most(f"compiling {row['model']}, MB", row["peak_mb"], 500)
        if row["model"] == "qwen3-32b":
            yield at_most("communication workspace, qwen3-32b, GiB", row["shared_gib"], 0.6)


def print_table(title: str, header: str, rows: Iterable[Sequence[object]]) -> None:
    cells = [[f"{cell:.0f}" if isinstance(cell, float) else str(cell) for cell in r] for r in rows]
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
        *(row["measured_us"][strategy] for strategy in (*RIVALS, "auto")),
        row["predicted_us"]["auto"],
        f"{hidden_share(row):.0%}{'' if has_honest_baseline(row) else '*'}",
        row["schedule"]["auto"],
    )


def print_report(results: Results) -> None:
    found = list(verdicts(results))
    place = f" on {results['gpu']}" if "gpu" in results else ""
    print(f"{sum(verdict.is_met for verdict in found)} of {len(found)} targets met{place}")
    print_table(
        "Targets",
        "what,figure,target,",
        ((*verdict[:3], "met" if verdict.is_met else "MISSED") for verdict in found),
    )
    for link, title in (("paced", "Paced link, emulated"), ("pcie", "PCIe link, measured")):
        print_table(
            f"{title}: one region, in us (* the baseline is off, so the row does not count)",
            "model,tp,tokens,GB/s,compute,serial,chunked,pipelined,auto,predicted,hidden,auto is",
            (region_cells(row) for row in results["regions"] if row["link"] == link),
        )
    keys = ("model", "kernel", "tokens", "us", "gb_per_s", "copy_gb_per_s")
    print_table(
        "Row kernels, measured",
        "model,kernel,tokens,us,GB/s,copy GB/s",
        ([row[key] for key in keys] for row in results["row_kernels"] if row["tokens"] == 16384),
    )
