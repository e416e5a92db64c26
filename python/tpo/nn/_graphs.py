"""Writes the layers of `tpo.nn` as graphs in the `tpo` dialect, with every layout stated."""

from dataclasses import dataclass

from tpo.compiler import Graph

_SHARD, _WHOLE, _PARTIAL = "split<0>", "replicated", "partial"


@dataclass(frozen=True)
class Projection:
    """One linear map. `prefix` starts its parameters' names, and `unit` deals out its features."""

    prefix: str
    inputs: int
    outputs: int
    has_bias: bool
    unit: int
    lora_rank: int = 0

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {"weight": (self.outputs, self.inputs)}
        if self.has_bias:
            shapes["bias"] = (self.outputs,)
        if self.lora_rank:
            shapes["lora_A"] = (self.lora_rank, self.inputs)
            shapes["lora_B"] = (self.outputs, self.lora_rank)
        return {self.prefix + name: shape for name, shape in shapes.items()}

    def split(self, dimension: int) -> str:
        return f"split<{dimension}, unit = {self.unit}>"


def write_graph(
    name: str, columns: list[Projection], activation: str | None, row: Projection | None
) -> Graph:
    """Column-parallel maps of one input, a row-parallel map, or the two with an activation."""
    writer = _Writer()
    if columns:
        argument = _Value("%x", columns[0].inputs, _SHARD)
        gathered = writer.relayout("all_gather", argument, _WHOLE)
        results = [writer.column(each, argument, gathered) for each in columns]
    else:
        assert row
        results = [argument := _Value("%x", row.inputs, row.split(1))]
    if activation:
        operands = ", ".join(each.name for each in results)
        results = [writer.add(f"activate {activation} {operands} : {results[0].type}", results[0])]
    if row:
        results = [writer.row(row, results[0])]
    types = [each.type for each in results]
    named = ", ".join(f'{each} {{tpo.name = "y{index}"}}' for index, each in enumerate(types))
    lines = [
        f'func.func @main(%x: {argument.type} {{tpo.name = "x"}}) -> ({named}) {{',
        *writer.lines,
        f"return {', '.join(each.name for each in results)} : {', '.join(types)}",
        "}",
    ]
    return Graph("\n".join(lines), name)


@dataclass(frozen=True)
class _Value:
    name: str
    columns: int
    layout: str

    @property
    def type(self) -> str:
        return f"tensor<?x{self.columns}x!element, #tpo.{self.layout}>"


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def column(self, projection: Projection, shard: _Value, gathered: _Value) -> _Value:
        split_rows, split_columns = projection.split(0), projection.split(1)
        result = self.linear(gathered, projection, "weight", split_rows, split_columns)
        result = self.bias(result, projection, split_rows)
        if not projection.lora_rank:
            return result
        # From the rank's own rows, so that a frozen layer need not save its gathered input.
        narrow = self.linear(shard, projection, "lora_A", _WHOLE, _SHARD)
        narrow = self.relayout("all_gather", narrow, _WHOLE)
        update = self.linear(narrow, projection, "lora_B", split_rows, split_columns)
        return self.add(f"add {result.name}, {update.name} : {result.type}", result)

    def row(self, projection: Projection, inner: _Value) -> _Value:
        result = self.linear(inner, projection, "weight", projection.split(1), _PARTIAL)
        result = self.bias(self.relayout("reduce_scatter", result, _SHARD), projection, _WHOLE)
        if not projection.lora_rank:
            return result
        narrow = self.linear(inner, projection, "lora_A", projection.split(1), _PARTIAL)
        narrow = self.relayout("reduce_scatter", narrow, _SHARD)
        update = self.linear(narrow, projection, "lora_B", _WHOLE, _SHARD)
        return self.add(f"add {result.name}, {update.name} : {result.type}", result)

    def add(self, operation: str, like: _Value) -> _Value:
        result = _Value(f"%{len(self.lines)}", like.columns, like.layout)
        self.lines.append(f"{result.name} = tpo.{operation}")
        return result

    def relayout(self, operation: str, value: _Value, layout: str) -> _Value:
        like = _Value("", value.columns, layout)
        return self.add(f"{operation} {value.name} : {value.type} -> {like.type}", like)

    def parameter(self, projection: Projection, name: str, layout: str) -> tuple[str, str]:
        name, value = projection.prefix + name, f"%{len(self.lines)}"
        kind = f"tensor<{'x'.join(map(str, projection.shapes[name]))}x!element, #tpo.{layout}>"
        self.lines.append(f'{value} = tpo.parameter "{name}" : {kind}')
        return value, kind

    def linear(
        self, value: _Value, projection: Projection, name: str, layout: str, result_layout: str
    ) -> _Value:
        weight, kind = self.parameter(projection, name, layout)
        like = _Value("", projection.shapes[projection.prefix + name][0], result_layout)
        return self.add(
            f"linear {value.name}, {weight} : {value.type}, {kind} -> {like.type}", like
        )

    def bias(self, value: _Value, projection: Projection, layout: str) -> _Value:
        if not projection.has_bias:
            return value
        bias, kind = self.parameter(projection, "bias", layout)
        return self.add(f"bias {value.name}, {bias} : {value.type}, {kind}", value)
