"""Rewrites the examples of docs/advise.md and docs/network.md with what tpo prints today."""

import functools
import json
import re
import shlex
from pathlib import Path

import programs
from advisor.questions import Keys
from advisor.report import table, with_sections

PAGES = [Path(__file__).parents[1] / "docs" / name for name in ("advise.md", "network.md")]
QWEN = "qwen3-32b --gpus 8 --recompute full"
# Measured by a user, in seconds with overlap off and on: NVIDIA/Megatron-LM, issue 2662.
H20_RUNS = {(8, 4096, 16): (19.310, 19.148), (16, 2048, 32): (18.992, 18.385)}
ELSEWHERE = [("H20", 2, 4), ("H20", 4, 8), ("H20", 8, 8), ("H100", 8, 8), ("H800", 8, 8)]
GPT_OSS = "gpt-oss-20b --cluster b200 --gpus 8 --seq 4096 --ep 2"
GPT_OSS_FLAGS = ["--mbs 1 --gbs 16", *(f"--mbs {size} --gbs 256" for size in (1, 2, 8))]
GPT_OSS_FLAGS += [f"--mbs 1 --gbs 16 --tp {tp}" for tp in (2, 4)]
ETHERNET = "qwen3-0.6b --cluster rtx-4090 --gpus 7 --gpus-per-node 1 --link 2.5Gbit/s"
ETHERNET_FLAGS = [*(f"--gbs {size}" for size in (14, 56, 224, 896)), "--gbs 896 --gradients bf16"]


def tpo(arguments: str) -> str:
    return programs.run(programs.find("tpo"), *shlex.split(arguments))


def advise(job: str) -> Keys:
    answer: Keys = json.loads(tpo(f"advise {job} --json"))
    return answer


def h20_row(mbs: int, seq: int, gbs: int) -> list[str]:
    answer = advise(f"{QWEN} --cluster h20 --tp 8 --mbs {mbs} --seq {seq} --gbs {gbs}")
    step, gain = answer["step_ms"] / 1e3, answer["overlap_gain"]["userbuffers"]
    off, on = H20_RUNS[mbs, seq, gbs]
    times = [f"{each:.2f} s" for each in (off, step, on, step / (1 + gain))]
    return [f"{mbs} x {seq:,}, global batch {gbs}", *times, f"{off / on - 1:+.1%}", f"{gain:+.1%}"]


def elsewhere_row(gpu: str, tp: int, mbs: int) -> list[object]:
    layout = f"--tp {tp} --mbs {mbs} --sharding {'zero1' if tp == 8 else 'fsdp'}"
    answer = advise(f"{QWEN} --cluster {gpu} --seq 4096 --gbs 16 {layout}")
    methods = ("userbuffers", "async-tp", "tpo")
    gains = [f"{round(answer['overlap_gain'][each], 3) + 0:+.1%}" for each in methods]
    step = f"{answer['step_ms'] / 1e3:.2f} s"
    return [gpu, tp, mbs, step, memory_of(answer), f"{answer['tp_comm_share']:.1%}", *gains]


def gpt_oss_row(flags: str) -> list[str]:
    answer = advise(f"{GPT_OSS} {flags} --step-only")
    return [f"`{flags}`", f"{answer['tokens_per_s_per_gpu']:,.0f}", memory_of(answer)]


def ethernet_row(flags: str) -> list[object]:
    answer = advise(f"{ETHERNET} --sharding none --seq 2048 --mbs 2 {flags} --step-only")
    return [
        f"`{flags}`",
        answer["gbs"] // (answer["dp"] * answer["mbs"]),
        f"{answer['bytes_per_gpu']['dp']['inter_node'] / 1e9:.2f} GB",
        f"{answer['step_ms'] / 1e3:.2f} s",
        f"{answer['time_ms']['dp_comm'] / answer['step_ms']:.0%}",
        f"{answer['tokens_per_s_per_gpu']:,.0f}",
    ]


def memory_of(answer: Keys) -> str:
    return f"{answer['peak_memory_gib']:.1f} GiB{'' if answer['fits'] else ', too much'}"


@functools.cache
def tables() -> dict[str, str]:
    return {
        "h20": table(
            "Micro-batch|Measured, off|Predicted|Measured, on|Predicted|Measured gain|Predicted",
            (h20_row(*batch) for batch in H20_RUNS),
        ),
        "elsewhere": table(
            "GPU|TP|Micro-batch|Step, off|Memory|TP communication|Userbuffers|Async TP|tpo",
            (elsewhere_row(*each) for each in ELSEWHERE),
        ),
        "gpt_oss": table("Flags|Tokens/s a GPU|Memory", map(gpt_oss_row, GPT_OSS_FLAGS)),
        "ethernet": table(
            "Flags|Micro-batches|A GPU sends|Step (simulated)|Network wait|Tokens/s a GPU",
            map(ethernet_row, ETHERNET_FLAGS),
        ),
    }


def run_block(block: re.Match[str]) -> str:
    """A block that ends in "..." keeps as many paragraphs of the output as it has now."""
    command, shown = block.groups()
    output = tpo(command.replace("\\\n", " ")).rstrip("\n")
    if shown.endswith("...\n"):
        output = "\n\n".join(output.split("\n\n")[: shown.count("\n\n") + 1]) + "\n..."
    return f"```console\n$ tpo {command}\n{output}\n```"


def refreshed(page: str) -> str:
    page = re.sub(r"```console\n\$ tpo (.*?[^\\])\n(.*?)```", run_block, page, flags=re.DOTALL)
    return with_sections(page, tables())


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(refreshed(path.read_text()))
