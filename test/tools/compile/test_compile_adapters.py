"""LoRA graphs at the sizes of Llama-3-70B, with no layouts written."""

import json
from pathlib import Path

import pytest
from running import Json, call, report_of

HIDDEN, KV, INNER = 8192, 1024, 28672
PARALLEL = {"up": ", #tpo.split<0>", "down": ", #tpo.split<1>"}


def rows(width: int) -> str:
    return f"tensor<?x{width}xbf16>"


def linear(name: str, x: str, inputs: int, outputs: int, flag: str = "", layout: str = "") -> str:
    weight = f"tensor<{outputs}x{inputs}xbf16{layout}>"
    return f"""%w.{name} = tpo.parameter "{name}" {flag} : {weight}
    %{name} = tpo.linear %{x}, %w.{name} : {rows(inputs)}, {weight} -> {rows(outputs)}\n"""


def layer(adapted: str, rank: int, layouts: dict[str, str]) -> str:
    def project(name: str, x: str, inputs: int, outputs: int) -> str:
        layout = layouts.get(name, "")
        if name not in adapted.split():
            return linear(name, x, inputs, outputs, "frozen", layout)
        return (
            linear(f"{name}.base", x, inputs, outputs, "frozen", layout)
            + linear(f"{name}.A", x, inputs, rank)
            + linear(f"{name}.B", f"{name}.A", rank, outputs)
            + f"%{name} = tpo.add %{name}.base, %{name}.B : {rows(outputs)}\n"
        )

    return f"""func.func @main(%x: {rows(HIDDEN)}, %seq: !tpo.sequences) -> {rows(HIDDEN)} {{
      {project("q", "x", HIDDEN, HIDDEN)}
      {project("k", "x", HIDDEN, KV)}
      {project("v", "x", HIDDEN, KV)}
      %qr = tpo.rotary %q, %seq head_dim = 128 base = 5.0e5 : {rows(HIDDEN)}
      %kr = tpo.rotary %k, %seq head_dim = 128 base = 5.0e5 : {rows(KV)}
      %heads = tpo.attention %qr, %kr, %v, %seq head_dim = 128 : {rows(HIDDEN)}, {rows(KV)}
      {project("o", "heads", HIDDEN, HIDDEN)}
      %middle = tpo.add %x, %o : {rows(HIDDEN)}
      {project("up", "middle", HIDDEN, INNER)}
      %inner = tpo.activate gelu %up : {rows(INNER)}
      {project("down", "inner", INNER, HIDDEN)}
      %y = tpo.add %middle, %down : {rows(HIDDEN)}
      return %y : {rows(HIDDEN)}
    }}"""


def compile_graph(folder: Path, graph: str, flags: str) -> Json:
    """Fails on a warning too, such as that of a candidate that the checker rejects."""
    source, plan = folder / "lora.mlir", folder / "plan.json"
    source.write_text(graph)
    report_of(call("tpo", "compile", source, *flags.split(), "-o", plan, "--json"))
    contents: Json = json.loads(plan.read_text())
    return contents


@pytest.mark.parametrize(
    ("adapted", "rank", "flags"),
    [
        ("q", 16, "--tp 8"),
        ("q", 8, "--tp 4 --regather"),
        ("k", 64, "--tp 8 --recompute selective"),
        ("q v", 16, "--tp 8"),
        ("q up down", 16, "--tp 8 --max-tokens 4096"),
    ],
)
def test_every_backward_region_overlaps(
    tmp_path: Path, adapted: str, rank: int, flags: str
) -> None:
    plan = compile_graph(tmp_path, layer(adapted, rank, {}), f"--mode train {flags}")
    first, _, last = (plan["functions"][each["function"]] for each in plan["backward_calls"])
    for region in first, last:
        assert region["variants"][-1]["strategy"] != "serial"


@pytest.mark.parametrize("rank", [16, 512])
def test_the_plan_is_that_of_a_twin_with_megatrons_layouts(tmp_path: Path, rank: int) -> None:
    flags = "--tp 8 --max-tokens 8192 --strategy serial"
    free = compile_graph(tmp_path, layer("up down", rank, {}), flags)
    assert free == compile_graph(tmp_path, layer("up down", rank, PARALLEL), flags)
