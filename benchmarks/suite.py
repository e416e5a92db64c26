"""The cases of benchmarks/gpu."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from figures import STRATEGIES, Results, carry_over
from programs import TIME_LIMIT_SECONDS, CaseError, find, run

HERE = Path(__file__).parent
MODELS = ("qwen3-32b", "llama-3-70b")
CAPACITY = 16384
PACED_TOKENS = {
    1.0: (64, 256, 512, 1024, 2048, 4096, 5003, 5120, 8192, 16384),
    0.7: (2048, 4096, 5003, 16384),
}
TRAIN_TOKENS = (4096, 16384)
# By model and TP. The first two also run the largest batch.
SMALL_LAYER_TOKENS = (1, 64, 256, 1024, 2048, 4096, 5003)
LAYER_TOKENS = {
    **dict.fromkeys(((model, 8) for model in MODELS), (*SMALL_LAYER_TOKENS, 16384)),
    ("qwen3-32b", 4): SMALL_LAYER_TOKENS,
    ("qwen3-8b", 2): SMALL_LAYER_TOKENS,
}
LAYER_TRAIN_TOKENS = (4096,)
# By mode. "flow" is `auto` with blocks that flow through attention at every size.
LAYER_STRATEGIES = {"infer": (*STRATEGIES, "flow"), "train": STRATEGIES}
LORA_RANK = 16
HOST_TOKENS = (256, 4096, 16384)
DECODE_TOKENS = (1, 2, 4, 8, 16, 32, 48, 64)
# Each has weights of its own, so none stays in the L2 cache.
DECODE_LAYERS = 32
TRIAL_MACHINES = ("nominal", "harsh", "slow")
TRIAL_TOKENS = (64, 512, 2048, 4096, 8192)
TRIAL_ROUNDS = 15
PCIE_TOKENS = (8192,)
KERNEL_TOKENS = (1024, 4096, 5003, 16384)
# These test the cost model, so no profile may be fitted to them. Models come with their TP.
HELD_OUT_MODELS = {"llama-3-8b": 8, "qwen2.5-7b": 4}
HELD_OUT_TOKENS = (700, 3000, 6500, 12000)
OPERATORS = ("all-gather-gemm", "gemm-reduce-scatter")
OPERATOR_TOKENS = 4096
OPERATOR_LINK: dict[str, Any] = {"peer_copy": {"gb_per_s": 150}, "collectives": {}}
ROUNDS = {
    "paced": 21,
    "layers": 15,
    "pcie": 15,
    "kernels": 11,
    "batches": 15,
    "layer": 15,
    "host": 21,
}
TRAIN_ROUNDS = 21
# torch.compile is slow from cold.
PYTORCH_SECONDS = 400
# A replay runs every rank, several times.
REPLAY_SECONDS = 400
LISTS = (
    "regions operators lengths gemms plain_gemms row_kernels layers hosts compiles notes failures"
    " steps decodes whole_layers decode_steps trials lora_layers"
)


def bench(kind: str, *arguments: object) -> Any:
    limit_s = REPLAY_SECONDS if kind == "replay" else TIME_LIMIT_SECONDS
    return json.loads(run(find("tpo-bench"), kind, *arguments, limit_s=limit_s))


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
            yield f"compile/{model}", partial(self.compile_whole, model, "infer")
            yield f"compile/{model}/train", partial(self.compile_whole, model, "train")
            yield f"kernels/{model}", partial(self.kernels, model)
            for scale, tokens in PACED_TOKENS.items():
                yield f"paced/{model}/tp8/x{scale}", partial(self.paced, model, 8, scale, tokens)
                replay = partial(self.replay, model, 8, tokens, link_scale=scale)
                yield f"replay/{model}/tp8/x{scale}", replay
            yield f"train/{model}/tp8", partial(self.train, model)
            yield f"replay/{model}/tp8/train", partial(self.replay, model, 8, TRAIN_TOKENS, "train")
            yield f"decode/{model}/tp8", partial(self.decode, model)
            yield f"replay/decode/{model}/tp8", partial(self.replay_decode, model)
            for tp in (2, 4):
                yield f"pcie/{model}/tp{tp}", partial(self.pcie, model, tp)
        for (model, tp), tokens in LAYER_TOKENS.items():
            for mode, counts in (("infer", tokens), ("train", LAYER_TRAIN_TOKENS)):
                name = f"{model}/tp{tp}/{mode}"
                yield f"whole-layers/{name}", partial(self.whole_layers, model, tp, counts, mode)
                replay = partial(self.replay, model, tp, counts, mode, LAYER_STRATEGIES[mode])
                yield f"replay/whole-layers/{name}", replay
        for tp in (4, 8):
            yield f"lora/{MODELS[0]}/tp{tp}", partial(self.lora_layers, MODELS[0], tp)
            yield f"replay/lora/{MODELS[0]}/tp{tp}", partial(self.replay_lora, MODELS[0], tp)
        yield "host", self.host
        yield "trials", self.trials
        for model, tp in HELD_OUT_MODELS.items():
            yield f"held-out/{model}/tp{tp}", partial(self.paced, model, tp, 1.0, HELD_OUT_TOKENS)
            layers = partial(self.whole_layers, model, tp, HELD_OUT_TOKENS, "infer")
            yield f"whole-layers/{model}/tp{tp}/infer", layers
            replay = partial(
                self.replay, model, tp, HELD_OUT_TOKENS, "infer", LAYER_STRATEGIES["infer"]
            )
            yield f"replay/whole-layers/{model}/tp{tp}/infer", replay
        for name in OPERATORS:
            graph = HERE / "graphs" / f"{name}.mlir"
            yield f"operator/{name}", partial(self.operator, graph)
            replay = partial(self.replay, graph, 8, [OPERATOR_TOKENS], **OPERATOR_LINK)
            yield f"replay/{name}", replay
        for path in self.lengths_files:
            yield f"lengths/{path}", partial(self.lengths, path)
        if not self.lengths_files:
            note = "real lengths were not timed; pass --lengths-file"
            yield "lengths", partial(self.results["notes"].append, note)
        yield "layers", self.layers
        yield "steps", self.steps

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
        self,
        source: str | Path,
        tp: int,
        profile: Path,
        strategies: Sequence[str] = STRATEGIES,
        mode: str = "infer",
        lora_rank: int = 0,
    ) -> list[object]:
        """Returns the arguments that give the plans to tpo-bench."""
        options = ["--tp", tp, "--max-tokens", CAPACITY, "--cluster", profile, "--mode", mode]
        if isinstance(source, str):
            options += ["--layers", 2]
        if lora_rank:
            options += ["--lora-rank", lora_rank]

        def compile_plan(strategy: str) -> list[object]:
            plan = self.folder / f"{strategy}.json"
            choice = ["--flow", "always"] if strategy == "flow" else ["--strategy", strategy]
            run(find("tpo"), "compile", source, *options, *choice, "-o", plan)
            return ["--plan", strategy, plan]

        with ThreadPoolExecutor() as pool:
            return ["--cluster", profile, *chain.from_iterable(pool.map(compile_plan, strategies))]

    def trials(self) -> None:
        """Two layers give the times, and the whole model the first and a later start-up."""
        profile, whole = self.profile(), self.folder / "whole.json"
        options = ["--tp", 8, "--max-tokens", CAPACITY, "--cluster", profile, "-o", whole]
        run(find("tpo"), "compile", MODELS[0], *options)
        plans = self.compile_plans(MODELS[0], 8, profile, ("serial", "pipelined", "direct", "auto"))
        for machine in TRIAL_MACHINES:
            where = ["--machine", machine, "--cache", self.folder / "cache"]
            alone = [*where, "--cluster", profile, "--plan", "auto", whole]
            first, later = (bench("trials", *alone)["start_up_s"] for _ in range(2))
            rows = self.time_plans("trials", [*plans, *where], TRIAL_TOKENS, TRIAL_ROUNDS)["rows"]
            start_up = {"start_up_s": first, "cached_start_up_s": later}
            self.results["trials"] += [row | start_up for row in rows]

    def time_plans(
        self, kind: str, plans: list[object], tokens: Sequence[int], rounds: int | None = None
    ) -> Any:
        counts = ",".join(map(str, self.tokens or tokens))
        return bench(kind, "--tokens", counts, "--rounds", rounds or ROUNDS[kind], *plans)

    def add_regions(self, rows: list[Any], model: str, **labels: object) -> None:
        labels = {"mode": "infer", "held_out": model in HELD_OUT_MODELS, **labels}
        self.results["regions"] += [{"model": model, **labels, **row} for row in rows]

    def paced(self, model: str, tp: int, scale: float, tokens: Sequence[int]) -> None:
        plans = self.compile_plans(model, tp, self.profile(link_scale=scale))
        rows = self.time_plans("paced", plans, tokens)
        self.add_regions(rows, model, tp=tp, link="paced", link_scale=scale)

    def replay(
        self,
        source: str | Path,
        tp: int,
        tokens: Sequence[int],
        mode: str = "infer",
        strategies: Sequence[str] = STRATEGIES,
        **link: Any,
    ) -> None:
        plans = self.compile_plans(source, tp, self.profile(**link), strategies, mode)
        name = source.stem if isinstance(source, Path) else source
        self.check(f"{name}, TP{tp}, {mode}", plans + self.lengths_option(), tokens)

    def replay_decode(self, model: str) -> None:
        plans = [*self.compile_decode_plans(model, layers=2), "--length", 1]
        self.check(f"{model}, TP8, decode", plans, DECODE_TOKENS)

    def replay_lora(self, model: str, tp: int) -> None:
        plans = self.compile_plans(
            model, tp, self.profile(), ("serial", "auto"), "train", LORA_RANK
        )
        self.check(f"{model}, TP{tp}, LoRA", plans + self.lengths_option(), LAYER_TRAIN_TOKENS)

    def check(self, what: str, plans: list[object], tokens: Sequence[int]) -> None:
        """The paced link cannot show a missing wait, so its schedules also run on real rows."""
        count = len(self.time_plans("replay", plans, tokens, rounds=1))
        self.results["notes"].append(f"{what}: {count} runs passed on PCIe and under random delays")

    def lengths_option(self) -> list[object]:
        return ["--lengths-file", self.lengths_files[0]] if self.lengths_files else []

    def train(self, model: str) -> None:
        plans = self.compile_plans(model, 8, self.profile(), mode="train")
        rows = self.time_plans("paced", plans, TRAIN_TOKENS, TRAIN_ROUNDS)
        self.add_regions(rows, model, tp=8, link="paced", link_scale=1.0, mode="train")

    def whole_layers(self, model: str, tp: int, tokens: Sequence[int], mode: str) -> None:
        plans = self.compile_plans(model, tp, self.profile(), LAYER_STRATEGIES[mode], mode)
        plans += self.lengths_option()
        labels = {"model": model, "tp": tp, "mode": mode, "held_out": model in HELD_OUT_MODELS}
        rows = self.time_plans("layers", plans, tokens)
        self.results["whole_layers"] += [{**labels, **row} for row in rows]

    def lora_layers(self, model: str, tp: int) -> None:
        """Rows as `whole_layers` gives, with the time of full fine-tuning beside each."""
        found = []
        for rank in (LORA_RANK, 0):
            plans = self.compile_plans(model, tp, self.profile(), ("serial", "auto"), "train", rank)
            plans += self.lengths_option()
            found.append(self.time_plans("layers", plans, LAYER_TRAIN_TOKENS))
        labels = {"model": model, "tp": tp, "mode": "train", "rank": LORA_RANK}
        self.results["lora_layers"] += [
            {**labels, **row, "full_us": full["measured_us"]["auto"]}
            for row, full in zip(*found, strict=True)
        ]

    def layers(self) -> None:
        rows, files = [], []
        for model in MODELS:
            plans = self.compile_plans(model, 8, self.profile(), ["serial"], "train")
            found = self.time_plans("layer", plans, TRAIN_TOKENS)
            rows += [{"model": model, "tp": 8, **row, "pytorch": None} for row in found["rows"]]
            files.append(self.folder / f"{model}-layer.json")
            files[-1].write_text(json.dumps(found))
        self.results["layers"] = rows
        if peers := self.ask_pytorch("compiled layer", "pytorch_layer.py", files):
            for row, peer in zip(rows, peers, strict=True):
                row["pytorch"] = peer

    def steps(self) -> None:
        self.results["steps"] = self.ask_pytorch("training step", "tuning_step.py", []) or []

    def host(self) -> None:
        model = MODELS[0]
        plans = self.compile_plans(model, 8, self.profile(), ["serial", "auto"])
        rows = self.time_plans("host", plans, HOST_TOKENS)
        self.results["hosts"] = [{"model": model, "tp": 8, **row} for row in rows]

    def compile_decode_plans(self, model: str, layers: int) -> list[object]:
        options = ["--tp", 8, "--layers", layers, "--sequence-parallel", "off"]
        options += ["--max-tokens", max(self.tokens or DECODE_TOKENS), "--cluster", self.profile()]
        plans: list[object] = ["--cluster", self.profile()]
        for strategy in ("serial", "auto"):
            plan = self.folder / f"{strategy}.json"
            run(find("tpo"), "compile", model, *options, "--strategy", strategy, "-o", plan)
            plans += ["--plan", strategy, plan]
        return plans

    def decode(self, model: str) -> None:
        tokens = self.tokens or DECODE_TOKENS
        plans = self.compile_decode_plans(model, DECODE_LAYERS)
        found = self.time_plans("decode", plans, tokens, rounds=9)
        rows = [{"model": model, "tp": 8, **row} for row in found["rows"]]
        self.results["decodes"] += rows
        arguments = [json.dumps(found["sizes"]), DECODE_LAYERS, *tokens]
        peers = self.ask_pytorch("decode layer", "pytorch_decode.py", arguments)
        for index, row in enumerate(rows):
            self.results["decode_steps"].append(
                {key: row[key] for key in ("model", "tp", "tokens", "nccl_us")}
                | {"tpo_us": row["paced_us"]["auto"], "harsh_us": row["harsh_us"]["auto"]}
                | {"pytorch_us": peers and peers[index] + 2 * row["nccl_us"]}
            )

    def ask_pytorch(self, what: str, script: str, arguments: Sequence[object]) -> Any:
        """Without PyTorch, tpo's own figures still stand."""
        try:
            return json.loads(
                run(Path(sys.executable), HERE / script, *arguments, limit_s=PYTORCH_SECONDS)
            )
        except CaseError as error:
            reason = str(error).splitlines()[-1]
            self.results["notes"].append(f"PyTorch's {what} was not timed: {reason}")
            return None

    def pcie(self, model: str, tp: int) -> None:
        link = {"gb_per_s": self.results["pcie_gb_per_s"]}
        plans = self.compile_plans(model, tp, self.profile(peer_copy=link, collectives={}))
        rows = self.time_plans("pcie", plans, PCIE_TOKENS)
        self.add_regions(rows, model, tp=tp, link="pcie", link_scale=1.0)

    def operator(self, graph: Path) -> None:
        plans = self.compile_plans(graph, 8, self.profile(**OPERATOR_LINK))
        for row in self.time_plans("paced", plans, [OPERATOR_TOKENS]):
            row["gemm_us"] = row.pop("plain_compute_us")
            self.results["operators"].append({"operator": graph.stem, "tp": 8, **row})

    def lengths(self, path: Path) -> None:
        model = MODELS[0]
        plans = self.compile_plans(model, 8, self.profile(), ["auto"])
        row = bench("batches", "--lengths-file", path, "--rounds", ROUNDS["batches"], *plans)
        self.results["lengths"].append({"file": path.name, "model": model, "tp": 8, **row})

    def kernels(self, model: str) -> None:
        plans = self.compile_plans(model, 8, self.profile(), ["serial"], "train")
        found = self.time_plans("kernels", plans, KERNEL_TOKENS)
        self.results["plain_gemms"] += found["gemms"]
        self.results["row_kernels"] += [{"model": model, **row} for row in found["row_kernels"]]

    def gemms(self) -> None:
        rows = self.results["gemms"] = [{**r, "pytorch_us": None} for r in bench("fused")["gemms"]]
        shapes = [f"{row['m']}x{row['n']}x{row['k']}" for row in rows]
        notes = self.results["notes"]
        if not (peers := self.ask_pytorch("async-input GEMM", "pytorch_gemm.py", shapes)):
            return
        for row, peer in zip(rows, peers, strict=True):
            row["pytorch"] = peer
            if "refusal" not in peer:
                row["pytorch_us"] = carry_over(row, peer)
            elif (note := f"PyTorch refused {row['m']} rows: {peer['refusal']}") not in notes:
                notes.append(note)

    def compile_whole(self, model: str, mode: str) -> None:
        plan = self.folder / "whole.json"
        options = ["--tp", "8", "--max-tokens", str(CAPACITY), "-o", str(plan), "--mode", mode]
        # Without it, the whole model's activations do not fit.
        options += ["--recompute", "full"] if mode == "train" else []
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
                "mode": mode,
                "seconds": time.perf_counter() - started,
                "peak_mb": usage.ru_maxrss * 1024 / 1e6,
                "shared_gib": json.loads(plan.read_text())["shared_bytes"] / 2**30,
            }
        )
