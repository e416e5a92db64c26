#!/usr/bin/env python3
"""Compares `tpo network` and `tpo calibrate` with published NCCL timings.

FOLDER holds nccl-tests logs (*.txt) and aiconfigurator's tables (aic_*.csv). docs/network.md names
the sources and explains the method.
"""

import argparse
import csv
import json
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import programs

MIB = 1 << 20
PROGRAMS = {
    "all-reduce": "all_reduce",
    "all-gather": "all_gather",
    "reduce-scatter": "reduce_scatter",
    "all-to-all": "alltoall",
    "send-recv": "sendrecv",
}
ELEMENT_BYTES = {"half": 2, "int8": 1}
BUILTINS = {"a100": "a100-sxm", "h100": "h100-sxm", "b200": "b200"}


class Test(NamedTuple):
    op: str
    ranks: int
    nodes: int


Table = dict[Test, list[tuple[int, float]]]


class Tpo:
    def __init__(self, program: Path) -> None:
        self.program = program

    def ask(self, *arguments: object) -> Any:
        command = [str(each) for each in (self.program, *arguments, "--json")]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    def errors(self, cluster: object, table: Table, least_bytes: int) -> list[float]:
        """|predicted - measured| / measured, for the time of each size from `least_bytes` up."""
        errors = []
        for (op, ranks, nodes), points in table.items():
            group = ("--op", op, "--ranks", ranks, "--nodes", nodes, "--cluster", cluster)
            for size, micros in points:
                # nccl-tests rounds a size down to a multiple of the ranks.
                if size >= 0.999 * least_bytes:
                    predicted = self.ask("network", *group, "--bytes", size)["expected_us"]
                    errors.append(abs(predicted / micros - 1))
        return errors


def read_tables(tpo: Tpo, path: Path) -> dict[str, Table]:
    """One table for a log, and one for each element type of a CSV file."""
    tables: dict[str, Table] = defaultdict(lambda: defaultdict(list))
    if path.suffix == ".txt":
        for test in tpo.ask("calibrate", path)["tests"]:
            tables[""][Test(test["op"], test["ranks"], test["nodes"])] = [
                (int(point["bytes"]), point["measured_us"]) for point in test["points"]
            ]
        return tables
    ops = {program: op for op, program in PROGRAMS.items()}
    for row in csv.DictReader(path.read_text().splitlines()):
        size = int(row["message_size"]) * ELEMENT_BYTES[row["nccl_dtype"]]
        key = Test(ops[row["op_name"]], int(row["num_gpus"]), 1)
        tables[row["nccl_dtype"]][key].append((size, float(row["latency"]) * 1e3))
    return tables


def as_log(table: Table) -> str:
    lines = []
    for (op, ranks, nodes), points in table.items():
        lines.append(f"# Collective test starting: {PROGRAMS[op]}_perf")
        lines += [f"# Rank {rank} Pid 1 on node{rank * nodes // ranks}" for rank in range(ranks)]
        factor = {"all-reduce": 2 - 2 / ranks, "send-recv": 1}.get(op, 1 - 1 / ranks)
        for size, micros in points:
            half = f"{micros} {size / micros / 1e3} {factor * size / micros / 1e3} 0"
            lines.append(f"{size} {size} int8 sum -1 {half} {half}")
    return "\n".join(lines)


def held_out_errors(tpo: Tpo, table: Table, first: int) -> list[float]:
    """Fits every other size, starting with the one at index `first`, and predicts the rest."""
    with tempfile.TemporaryDirectory() as folder:
        log, profile = Path(folder, "log.txt"), Path(folder, "fitted.yaml")
        log.write_text(as_log({test: points[first::2] for test, points in table.items()}))
        tpo.ask("calibrate", log, "-o", profile)
        rest = {test: points[1 - first :: 2] for test, points in table.items()}
        return tpo.errors(profile, rest, MIB)


def report(what: str, errors: list[float]) -> None:
    mean = statistics.mean(errors)
    print(f"  {what:52} {len(errors):4} sizes   mean {mean:6.1%}   worst {max(errors):6.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--tpo", type=Path, default=programs.PROGRAMS / "tpo")
    options = parser.parse_args()
    tpo = Tpo(options.tpo)
    paths = sorted([*options.folder.glob("*.txt"), *options.folder.glob("aic_*.csv")])
    if not paths:
        parser.error(f"{options.folder} has no *.txt or aic_*.csv; name the folder of the timings")
    files = {path.name: read_tables(tpo, path) for path in paths}

    print("Fitted on every other size; the rest from 1 MiB up")
    for name, tables in files.items():
        for first in (0, 1):
            errors = [e for table in tables.values() for e in held_out_errors(tpo, table, first)]
            report(f"{name}, from size {first + 1}", errors)

    print("Built-in profiles: within a node from 1 MiB up, and between nodes from 256 MiB up")
    for name, tables in files.items():
        cluster = next((profile for gpu, profile in BUILTINS.items() if gpu in name), None)
        for dtype, table in tables.items() if cluster else ():
            if dtype:
                report(f"{name}, {dtype}", tpo.errors(cluster, table, MIB))
                continue
            for test, points in table.items():
                least_bytes = MIB if test.nodes == 1 else 256 * MIB
                report(f"{name}, {test.op}", tpo.errors(cluster, {test: points}, least_bytes))


if __name__ == "__main__":
    main()
