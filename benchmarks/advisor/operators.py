"""Predicts a row of operator times, without overlap and with it."""

import re

from programs import CaseError

from .questions import (
    PRECISIONS,
    Ask,
    Question,
    Row,
    choose,
    cluster_of,
    look_up,
    noted,
    per_millisecond,
)

# A library that tpo does not know counts as the one that works most like it.
METHODS = {
    "flux": "flux",
    "triton|kraken": "triton",
    r"userbuffers|transformer.?engine|\bTE\b": "userbuffers",
    "fused|cutlass|kittens|comm-aware|multimem": "flux",
    ".": "async-tp",
}
Times = tuple[float, float]


def time_operator(row: Row, ask: Ask, op: str, tp: int, columns: int, depth: int) -> Times:
    """In milliseconds, as all times here are."""
    sizes = {"op": op, "tp": tp, "rows": row["m"], "columns": columns, "depth": depth}
    sizes["precision"] = choose(PRECISIONS, row, "precision")
    answer = ask(Question("operator", cluster_of(row), "tpo", {}).with_flags(sizes))
    micros = answer["overlapped_us"].get(method_of(row))
    if micros is None:
        raise CaseError(f"{row['impl']} cannot run on {row['gpu']}")
    return answer["unoverlapped_us"] / 1e3, micros / 1e3


def method_of(row: Row) -> str:
    return look_up(METHODS, row["impl"], "overlap method")


def time_experts(row: Row, ask: Ask) -> Times:
    """As the dense operator with the same arithmetic and the same collective."""
    gpus = noted(row, r"(\d+) GPUs") or int(row["tp"])
    width, choices = noted(row, r"N=K=(\d+)"), noted(row, r"top.?k=(\d+)")
    if not width or not choices:
        raise CaseError("the notes do not give the experts' N=K and topk")
    if "ag" in row["op"].split("_"):
        return time_operator(row, ask, "ag-gemm", gpus, choices * width // gpus, width)
    return time_operator(row, ask, "gemm-rs", gpus, width, choices * width // gpus)


def inference_question(row: Row) -> Question:
    model = re.search(r"\b[A-Za-z][\w.-]*-[\d.]+B\b", row["notes"])
    if not model:
        raise CaseError("the row gives neither the GEMM's sizes nor a model")
    tokens = int(row["m"])
    is_decoding = "decode" in row["op"]
    sequence = noted(row, r"ctx (\d+)") or (1 if is_decoding else tokens)
    flags = {
        "mode": "decode" if is_decoding else "prefill",
        "gpus": row["tp"],
        "precision": choose(PRECISIONS, row, "precision"),
        "tp": row["tp"],
        "seq": sequence,
        "mbs": tokens if is_decoding else max(1, tokens // sequence),
    }
    return Question("advise", cluster_of(row), "tpo", {}, model[0]).with_flags(flags)


def time_blocks(row: Row, ask: Ask) -> Times:
    """A model's MLP, its attention block, or all of it. Each block is two operators."""
    answer = ask(inference_question(row))
    sizes, tp = answer["sizes"], int(row["tp"])
    queries = sizes["heads"] * sizes["head_dim"] // tp
    keys = max(1, sizes["kv_heads"] // tp) * sizes["head_dim"]
    inner = sizes["intermediate"] // tp

    def block(first: int, second: int, between: float) -> Times:
        gather = time_operator(row, ask, "ag-gemm", tp, first, sizes["hidden"])
        scatter = time_operator(row, ask, "gemm-rs", tp, sizes["hidden"], second)
        return gather[0] + between + scatter[0], gather[1] + between + scatter[1]

    mlp = block((2 if sizes["gated"] else 1) * inner, inner, 0)
    if "mlp" in row["op"]:
        return mlp
    attention = block(queries + 2 * keys, queries, answer["time_ms"]["attention"] / sizes["layers"])
    if re.search("attn|attention", row["op"]):
        return attention
    saved = sizes["layers"] * (mlp[0] - mlp[1] + attention[0] - attention[1])
    return answer["step_ms"], answer["step_ms"] - saved


def predict(row: Row, ask: Ask) -> list[float]:
    """In the row's unit."""
    row = {**row, "op": re.sub(r"[\s-]+", "_", row["op"].lower())}
    if not row["gpu"] or not row["tp"]:
        raise CaseError("the row does not give the GPU and the TP size")
    if re.search(r"(^|_)(ar|all_?reduce)($|_)", row["op"]):
        raise CaseError("tpo operator has no all-reduce")
    if "moe" in row["op"]:
        times = time_experts(row, ask)
    elif row["n_local"]:
        op = look_up({"^ag_": "ag-gemm", "_rs$": "gemm-rs"}, row["op"], "operator")
        times = time_operator(
            row, ask, op, int(row["tp"]), *map(int, (row["n_local"], row["k_local"]))
        )
    else:
        times = time_blocks(row, ask)
    return [each * per_millisecond(row["unit"]) for each in times]
