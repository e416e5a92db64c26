"""Times PyTorch's async-input GEMM, with every ready flag already set, beside torch.mm.

Takes shapes as MxNxK, and prints a JSON list with the times of each, or the reason for none.
"""

import json
import math
import sys
from collections.abc import Callable
from statistics import median
from typing import Any

try:
    import torch  # type: ignore[import-not-found, unused-ignore]
except ImportError:
    sys.exit(f"error: {sys.executable} has no PyTorch")

RANKS = 8
ROUNDS = 15
SAMPLE_MICROS = 1500
MAX_REPEATS = 24

Multiply = Callable[[Any, Any], Any]


def draw(rows: int, columns: int) -> Any:
    return torch.empty(rows, columns, dtype=torch.bfloat16, device="cuda").uniform_(-1.7, 1.7)


class Stopwatch:
    def __init__(self, m: int, n: int, k: int) -> None:
        self.operands = draw(m, k), (draw(n, k) / math.sqrt(k)).t()
        self.ballast = torch.empty(64 << 20, dtype=torch.uint8, pin_memory=True)

    def sample(self, multiply: Multiply, repeats: int) -> float:
        begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # Python is slower than the smallest GEMMs. The copy in front lets it get ahead.
        self.ballast.to("cuda", non_blocking=True)
        begin.record()
        for _ in range(repeats):
            multiply(*self.operands)
        end.record()
        end.synchronize()
        return float(begin.elapsed_time(end)) * 1e3 / repeats


def time_shape(m: int, n: int, k: int) -> dict[str, object]:
    flags = torch.ones(RANKS, dtype=torch.int32, device="cuda").view(torch.uint32)

    def async_input_mm(a: Any, b: Any) -> Any:
        return torch.ops.symm_mem._async_input_mm(a, b, flags, 0)

    stopwatch = Stopwatch(m, n, k)
    try:
        product = async_input_mm(*stopwatch.operands)
    except (AttributeError, RuntimeError) as error:
        return {"refusal": str(error).splitlines()[0]}
    expected = torch.mm(*stopwatch.operands)
    if not (product - expected).float().norm() <= 0.01 * expected.float().norm():
        return {"refusal": "its result differs from torch.mm's"}

    repeats = min(math.ceil(SAMPLE_MICROS / stopwatch.sample(torch.mm, 1)), MAX_REPEATS)
    alternatives: list[tuple[str, Multiply]] = [("gated_us", async_input_mm), ("mm_us", torch.mm)]
    samples: dict[str, list[float]] = {name: [] for name, _ in alternatives}
    for _ in range(ROUNDS):
        # Each inherits the heat of the one before it.
        alternatives.reverse()
        for name, multiply in alternatives:
            samples[name].append(stopwatch.sample(multiply, repeats))
    return {name: median(times) for name, times in samples.items()}


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit(f"error: PyTorch {torch.__version__} sees no GPU")
    rows = [time_shape(*map(int, shape.split("x"))) for shape in sys.argv[1:]]
    print(json.dumps([{"version": torch.__version__, **row} for row in rows]))


if __name__ == "__main__":
    main()
