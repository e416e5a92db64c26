"""The cases of benchmarks/gpu."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from figures import STRATEGIES, Results, carry_over
from programs import CaseError, find, run

HERE = Path(__file__).parent
MODELS = ("qwen3-32b", "llama-3-70b")
CAPACITY = 16384
PACED_TOKENS = {
    1.0: (64, 256, 512, 1024, 2048, 4096, 5003, 5120, 8192, 16384),
    0.7: (2048, 4096, 5003, 16384),
}
PCIE_TOKENS = (8192,)
KERNEL_TOKENS = (1024, 4096, 5003, 16384)
# These test the cost model, so no profile may be fitted to them. Models come with their TP.
HELD_OUT_MODELS = {"llama-3-8b": 8, "qwen2.5-7b": 4}
HELD_OUT_TOKENS = (700, 3000, 6500, 12000)
OPERATORS = ("all-gather-gemm", "gemm-reduce-scatter")
OPERATOR_TOKENS = 4096
OPERATOR_LINK_GB_PER_S = 150
ROUNDS = {"paced": 75, "pcie": 31, "kernels": 21, "batches": 21}
LISTS = "regions operators lengths gemms plain_gemms row_kernels compiles notes failures"


def bench(kind: str, *arguments: object) -> Any:
    return json.loads(run(find("tpo-bench"), kind, *arguments))


class Suite:
    """The cases, each of which adds rows to `results`."""

    def __init__(self, folder: Path, tokens: Sequence[int] | None, lengths: Sequence[Path]) -> None:
        self.folder = folder
        self.tokens = tokens
        self.lengths_files = lengths
        self.results: Results = {key: [] for key in LISTS.split()}

    def cases(self) -> Iterator[tuple[str, Callable[[], None]]]:
        yield "gemms", self.gemms
        for model in MODELS:
            yield f"compile/{model}", partial(self.compile_whole, model)
            yield f"kernels/{model}", partial(self.kernels, model)
            for scale, tokens in PACED_TOKENS.items():
                yield f"paced/{model}/tp8/x{scale}", partial(self.paced, model, 8, scale, tokens)
            for tp in (2, 4):
                yield f"pcie/{model}/tp{tp}", partial(self.pcie, model, tp)
        for model, tp in HELD_OUT_MODELS.items():
            yield f"held-out/{model}/tp{tp}", partial(self.paced, model, tp, 1.0, HELD_OUT_TOKENS)
        for name in OPERATORS:
            yield f"operator/{name}", partial(self.operator, name)
        for path in self.lengths_files:
            yield f"lengths/{path}", partial(self.lengths, path)
        if not self.lengths_files:
            note = "real lengths were not timed; pass --lengths-file"
            yield "lengths", partial(self.results["notes"].append, note)

    def probe_machine(self, cluster: str | None) -> None:
        """Comes before any case that uses the GPU."""
        self.results.update(bench("overheads"))
        self.results["cluster"] = cluster or (
            "h200" if "H200" in self.results["gpu"] else "h100-sxm"
        )

    def profile(self, **overrides: object) -> Path:
        path = self.folder / "cluster.yaml"
        path.write_text(json.dumps({"version": 1, "base": self.results["cluster"], **overrides}))
        return path

    def compile_plans(
        self, source: str | Path, tp: int, profile: Path, strategies: Sequence[str] = STRATEGIES
    ) -> list[object]:
        """Returns the arguments that give the plans to tpo-bench."""
        options = ["--tp", tp, "--max-tokens", CAPACITY, "--cluster", profile]
        if source in (*MODELS, *HELD_OUT_MODELS):
            options += ["--layers", 2]
        arguments: list[object] = ["--cluster", profile]
        for strategy in strategies:
            plan = self.folder / f"{strategy}.json"
            run(find("tpo"), "compile", source, *options, "--strategy", strategy, "-o", plan)
            arguments += ["--plan", strategy, plan]
        return arguments

    def time_plans(self, kind: str, plans: list[object], tokens: Sequence[int]) -> Any:
        counts = ",".join(map(str, self.tokens or tokens))
        return bench(kind, "--tokens", counts, "--rounds", ROUNDS[kind], *plans)

    def add_regions(self, rows: list[Any], model: str, **labels: object) -> None:
        labels.update(mode="infer", held_out=model in HELD_OUT_MODELS)
        self.results["regions"] += [{"model": model, **labels, **row} for row in rows]

    def paced(self, model: str, tp: int, scale: float, tokens: Sequence[int]) -> None:
        plans = self.compile_plans(model, tp, self.profile(link_scale=scale))
        rows = self.time_plans("paced", plans, tokens)
        self.add_regions(rows, model, tp=tp, link="paced", link_scale=scale)

    def pcie(self, model: str, tp: int) -> None:
        link = {"gb_per_s": self.results["pcie_gb_per_s"]}
        plans = self.compile_plans(model, tp, self.profile(peer_copy=link, collectives={}))
        rows = self.time_plans("pcie", plans, PCIE_TOKENS)
        self.add_regions(rows, model, tp=tp, link="pcie", link_scale=1.0)

    def operator(self, name: str) -> None:
        profile = self.profile(peer_copy={"gb_per_s": OPERATOR_LINK_GB_PER_S}, collectives={})
        plans = self.compile_plans(HERE / "graphs" / f"{name}.mlir", 8, profile)
        for row in self.time_plans("paced", plans, [OPERATOR_TOKENS]):
            row["gemm_us"] = row.pop("plain_compute_us")
            self.results["operators"].append({"operator": name, "tp": 8, **row})

    def lengths(self, path: Path) -> None:
        model = MODELS[0]
        plans = self.compile_plans(model, 8, self.profile(), ["auto"])
        row = bench("batches", "--lengths-file", path, "--rounds", ROUNDS["batches"], *plans)
        self.results["lengths"].append({"file": path.name, "model": model, "tp": 8, **row})

    def kernels(self, model: str) -> None:
        plans = self.compile_plans(model, 8, self.profile(), ["serial"])
        found = self.time_plans("kernels", plans, KERNEL_TOKENS)
        self.results["plain_gemms"] += found["gemms"]
        self.results["row_kernels"] += [{"model": model, **row} for row in found["row_kernels"]]

    def gemms(self) -> None:
        rows = self.results["gemms"] = [{**r, "pytorch_us": None} for r in bench("fused")["gemms"]]
        shapes = [f"{row['m']}x{row['n']}x{row['k']}" for row in rows]
        notes = self.results["notes"]
        try:
            peers = json.loads(run(Path(sys.executable), HERE / "pytorch_gemm.py", *shapes))
        except CaseError as error:
            notes.append(f"PyTorch's gated GEMM was not timed: {str(error).splitlines()[-1]}")
            return
        for row, peer in zip(rows, peers, strict=True):
            row["pytorch"] = peer
            if "refusal" not in peer:
                row["pytorch_us"] = carry_over(row, peer)
            elif (note := f"PyTorch refused {row['m']} rows: {peer['refusal']}") not in notes:
                notes.append(note)

    def compile_whole(self, model: str) -> None:
        plan = self.folder / "whole.json"
        options = ["--tp", "8", "--max-tokens", str(CAPACITY), "-o", str(plan)]
        started = time.perf_counter()
        process = subprocess.Popen(
            [find("tpo"), "compile", model, *options], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            raise CaseError(f"compiling {model} failed")
        self.results["compiles"].append(
            {
                "model": model,
                "seconds": time.perf_counter() - started,
                "peak_mb": usage.ru_maxrss * 1024 / 1e6,
                "shared_gib": json.loads(plan.read_text())["shared_bytes"] / 2**30,
            }
        )
