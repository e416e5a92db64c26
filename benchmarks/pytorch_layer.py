"""Times one rank's decoder layer under torch.compile, forward and backward, with no transfers.

Takes files that `tpo-bench layer` printed, and prints a JSON list with a row for each of theirs.

The layer is cut at its collectives: what one would deliver is an input, and what it would send is
an output. As in tpo, the rank still adds up the partial sums that a reduce-scatter delivers, and
weights' gradients accumulate in f32. PyTorch gets its faster attention, and the faster of two ways
to accumulate: a compiled addition afterwards, or inside the GEMM as in Megatron.
"""

import json
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

try:
    import torch  # type: ignore[import-not-found, unused-ignore]
    from torch.nn import attention, functional  # type: ignore[import-not-found, unused-ignore]
except ImportError:
    sys.exit(f"error: {sys.executable} has no PyTorch")

__all__ = ["DEVICE", "Sizes", "draw", "functional", "normalize", "time_alternatives", "torch"]

DEVICE = "cuda"
ROUNDS = 15
REPEATS = 3
EPSILON = 1e-6
BACKENDS = {
    "cudnn": attention.SDPBackend.CUDNN_ATTENTION,
    "flash": attention.SDPBackend.FLASH_ATTENTION,
}

# By name, in f32. The compiler would copy an argument that an operator changes.
gradients: dict[str, Any] = {}


@dataclass(frozen=True)
class Sizes:
    """One rank's."""

    tp: int
    hidden: int
    inner: int
    heads: int
    key_heads: int
    head_dim: int
    norms_heads: bool


def draw(*shape: int, scale: float = 1) -> Any:
    values = torch.empty(shape, dtype=torch.bfloat16, device=DEVICE).uniform_(-1.7, 1.7)
    return (values * scale).requires_grad_()


def accumulate_product(output_grad: Any, rows: Any, name: str) -> Any:
    total = gradients[name]
    torch.addmm(total, output_grad.t(), rows, out_dtype=torch.float32, out=total)
    return rows.new_empty(0)


accumulate = torch.library.custom_op(
    "layer::accumulate",
    accumulate_product,
    mutates_args=(),
    schema="(Tensor output_grad, Tensor rows, str name) -> Tensor",
)
accumulate.register_fake(lambda _, rows, __: rows.new_empty(0))


class AccumulatingLinear(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """The gradient of the empty `anchor` keeps the compiler from dropping the accumulation."""

    @staticmethod
    def forward(context: Any, rows: Any, weight: Any, anchor: Any, name: str) -> Any:
        context.save_for_backward(rows, weight)
        context.name = name
        return rows @ weight.t()

    @staticmethod
    def backward(context: Any, *grads: Any) -> Any:
        rows, weight = context.saved_tensors
        return grads[0] @ weight, None, accumulate(grads[0], rows, context.name), None


def normalize(rows: Any, weight: Any) -> Any:
    return functional.rms_norm(rows, weight.shape, weight, EPSILON)


def attend(query: Any, key: Any, value: Any) -> Any:
    """Each is sequences x length x heads x head size."""
    operands = (each.transpose(1, 2) for each in (query, key, value))
    attended = functional.scaled_dot_product_attention(*operands, is_causal=True, enable_gqa=True)
    return attended.transpose(1, 2)


class Layer:
    def __init__(self, sizes: Sizes, tokens: int, length: int) -> None:
        self.sizes, self.length = sizes, length
        hidden, head_dim = sizes.hidden, sizes.head_dim
        matrices = {
            "qkv": ((sizes.heads + 2 * sizes.key_heads) * head_dim, hidden),
            "projection": (hidden, sizes.heads * head_dim),
            "up": (2 * sizes.inner, hidden),
            "down": (hidden, sizes.inner),
        }
        vectors = {"attention": hidden, "mlp": hidden}
        if sizes.norms_heads:
            vectors |= {"query": head_dim, "key": head_dim}
        self.matrices = {
            name: draw(*shape, scale=1 / math.sqrt(shape[1])) for name, shape in matrices.items()
        }
        self.norms = {name: draw(size) for name, size in vectors.items()}
        self.anchors = {name: draw(0) for name in matrices}
        for name, weight in (self.matrices | self.norms).items():
            gradients[name] = torch.zeros_like(weight, dtype=torch.float32)

        frequencies = 1e6 ** -(torch.arange(0, head_dim, 2, device=DEVICE) / head_dim)
        angles = torch.outer(torch.arange(length, device=DEVICE), frequencies)[:, None]
        self.cosines, self.sines = angles.cos().bfloat16(), angles.sin().bfloat16()

        shard, whole = (tokens // sizes.tp, hidden), (tokens, hidden)
        partials = (sizes.tp, *shard)
        self.inputs = [draw(*shape) for shape in (shard, whole, partials, whole, partials)]
        self.output_grads = [
            draw(*shape).detach() for shape in (partials, whole, partials, whole, shard)
        ]

    def rotate(self, heads: Any, norm: str) -> Any:
        low, high = (normalize(heads, self.norms[norm]) if norm in self.norms else heads).chunk(
            2, -1
        )
        return torch.cat(
            (low * self.cosines - high * self.sines, high * self.cosines + low * self.sines), -1
        )

    def split_heads(self, qkv: Any) -> Any:
        heads = qkv.view(-1, self.length, qkv.shape[1] // self.sizes.head_dim, self.sizes.head_dim)
        return heads.split((self.sizes.heads, self.sizes.key_heads, self.sizes.key_heads), 2)

    def forward(self, in_gemm: bool, *inputs: Any) -> tuple[Any, ...]:
        def linear(rows: Any, name: str) -> Any:
            weight = self.matrices[name]
            if in_gemm:
                return AccumulatingLinear.apply(rows, weight.detach(), self.anchors[name], name)
            return rows @ weight.t()

        def gather(rows: Any, norm: str) -> Any:
            # Its gradient comes back as a partial sum from each rank.
            return normalize(rows, self.norms[norm]).expand(self.sizes.tp, -1, -1)

        hidden, attention_rows, attention_partials, mlp_rows, mlp_partials = inputs
        query, key, value = self.split_heads(linear(attention_rows, "qkv"))
        attended = attend(self.rotate(query, "query"), self.rotate(key, "key"), value)
        middle = hidden + attention_partials.sum(0)
        gate, up = linear(mlp_rows, "up").chunk(2, -1)
        return (
            gather(hidden, "attention"),
            linear(attended.reshape(len(attention_rows), -1), "projection"),
            gather(middle, "mlp"),
            linear(functional.silu(gate) * up, "down"),
            middle + mlp_partials.sum(0),
        )

    def compile_step(self, in_gemm: bool) -> Callable[[], None]:
        forward = torch.compile(partial(self.forward, in_gemm), fullgraph=True, dynamic=False)
        added = self.norms if in_gemm else self.norms | self.matrices
        leaves = [*added.values(), *self.inputs, *(self.anchors.values() if in_gemm else ())]

        def add(totals: list[Any], addends: list[Any]) -> None:
            for total, addend in zip(totals, addends, strict=True):
                total.add_(addend)

        compiled_add = torch.compile(add, fullgraph=True, dynamic=False)

        def step() -> None:
            grads = torch.autograd.grad(forward(*self.inputs), leaves, self.output_grads)
            compiled_add([gradients[name] for name in added], list(grads[: len(added)]))

        return step


def time_alternatives(alternatives: dict[str, Callable[[], None]]) -> dict[str, float]:
    ballast = torch.empty(256 << 20, dtype=torch.uint8, pin_memory=True)
    samples: dict[str, list[float]] = {name: [] for name in alternatives}
    for _ in range(ROUNDS + 1):
        for name, run in alternatives.items():
            begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            # The copy in front lets Python get ahead, so that only the GPU's time counts.
            ballast.to(DEVICE, non_blocking=True)
            begin.record()
            for _ in range(REPEATS):
                run()
            end.record()
            end.synchronize()
            samples[name].append(begin.elapsed_time(end) * 1e3 / REPEATS)
    return {name: median(times[1:]) for name, times in samples.items()}


def time_layer(sizes: Sizes, tokens: int, length: int) -> dict[str, object]:
    torch.compiler.reset()
    layer = Layer(sizes, tokens, length)
    operands = layer.split_heads(draw(tokens, len(layer.matrices["qkv"])))

    def differentiate_attention(backend: Any) -> None:
        with attention.sdpa_kernel(backend):
            torch.autograd.grad(attend(*operands), operands, operands[0])

    attentions = time_alternatives(
        {name: partial(differentiate_attention, backend) for name, backend in BACKENDS.items()}
    )
    with attention.sdpa_kernel(BACKENDS[min(attentions, key=attentions.__getitem__)]):
        steps = time_alternatives(
            {"added": layer.compile_step(False), "in_gemm": layer.compile_step(True)}
        )
    return {
        "version": torch.__version__,
        "us": min(steps.values()),
        "accumulation_us": steps,
        "attention_us": attentions,
    }


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit(f"error: PyTorch {torch.__version__} sees no GPU")
    layers = [json.loads(Path(name).read_text()) for name in sys.argv[1:]]
    rows = [
        time_layer(Sizes(**layer["sizes"]), row["tokens"], row["length"])
        for layer in layers
        for row in layer["rows"]
    ]
    print(json.dumps(rows))


if __name__ == "__main__":
    main()
