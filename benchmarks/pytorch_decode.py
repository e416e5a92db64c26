"""Times one rank's decode layer under torch.compile, in a CUDA graph, with no transfers.

Takes one rank's sizes as JSON, the number of layers and token counts. Prints a JSON list of the
microseconds that a layer takes at each count. As in `tpo-bench decode`, each layer has weights of
its own, and one small kernel stands for the engine's attention.
"""

import json
import math
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

from pytorch_layer import DEVICE, Sizes, draw, functional, normalize, time_alternatives, torch

attend = torch.library.custom_op(
    "decode::attend",
    lambda query, key, value: torch.ones_like(query),
    mutates_args=(),
    schema="(Tensor query, Tensor key, Tensor value) -> Tensor",
)
attend.register_fake(lambda query, *_: torch.empty_like(query))


def draw_weights(sizes: Sizes) -> dict[str, Any]:
    hidden, head_dim = sizes.hidden, sizes.head_dim
    shapes = {
        "qkv": ((sizes.heads + 2 * sizes.key_heads) * head_dim, hidden),
        "projection": (hidden, sizes.heads * head_dim),
        "up": (2 * sizes.inner, hidden),
        "down": (hidden, sizes.inner),
    }
    weights = {name: draw(*shape, scale=1 / math.sqrt(shape[1])) for name, shape in shapes.items()}
    weights |= {"attention": draw(hidden), "mlp": draw(hidden)}
    if sizes.norms_heads:
        weights |= {"query": draw(head_dim), "key": draw(head_dim)}
    return {name: weight.detach() for name, weight in weights.items()}


def layer(
    sizes: Sizes, weights: dict[str, Any], turns: Any, hidden: Any, reduced: Any
) -> tuple[Any, Any]:
    """Starts and ends at an all-reduce, whose result the next norm adds to the residual."""

    def rotate(heads: Any, norm: str) -> Any:
        low, high = (normalize(heads, weights[norm]) if norm in weights else heads).chunk(2, -1)
        return torch.cat((low * turns[0] - high * turns[1], high * turns[0] + low * turns[1]), -1)

    hidden = hidden + reduced
    qkv = normalize(hidden, weights["attention"]) @ weights["qkv"].t()
    query, key, value = qkv.view(len(hidden), -1, sizes.head_dim).split(
        (sizes.heads, sizes.key_heads, sizes.key_heads), 1
    )
    attended = attend(rotate(query, "query"), rotate(key, "key"), value)
    hidden = hidden + attended.flatten(1) @ weights["projection"].t()
    gate, up = (normalize(hidden, weights["mlp"]) @ weights["up"].t()).chunk(2, -1)
    return hidden, (functional.silu(gate) * up) @ weights["down"].t()


def capture(sizes: Sizes, layers: list[dict[str, Any]], tokens: int) -> Any:
    """The graph, and what it reads."""
    torch.compiler.reset()
    compiled = torch.compile(partial(layer, sizes), fullgraph=True, dynamic=False)
    turns = torch.rand(2, tokens, 1, sizes.head_dim // 2, device=DEVICE).bfloat16()
    inputs = [draw(tokens, sizes.hidden).detach() for _ in range(2)]

    def step() -> None:
        state = inputs
        for weights in layers:
            state = compiled(weights, turns, *state)

    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        step()
        with torch.cuda.graph(graph):
            step()
    return graph, turns, inputs


def fill_compilers_cache(sizes: Sizes, tokens: int) -> None:
    capture(sizes, [draw_weights(sizes)], tokens)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit(f"error: PyTorch {torch.__version__} sees no GPU")
    sizes = Sizes(**json.loads(sys.argv[1]))
    count, *token_counts = map(int, sys.argv[2:])
    with ProcessPoolExecutor(len(token_counts), get_context("spawn")) as pool:
        list(pool.map(partial(fill_compilers_cache, sizes), token_counts))
    layers = [draw_weights(sizes) for _ in range(count)]
    captured = {str(tokens): capture(sizes, layers, tokens) for tokens in token_counts}
    times = time_alternatives({name: each[0].replay for name, each in captured.items()})
    print(json.dumps([micros / count for micros in times.values()]))


if __name__ == "__main__":
    main()
