"""`Scoring`'s two passes over a block's logits as Triton kernels, which read each logit once."""

# mypy: disable-error-code="misc, untyped-decorator"

import torch
import triton
import triton.language as tl

_COLUMNS, _WARPS = 4096, 8
#: Finite, so that a logit of minus infinity has no weight, and gives no NaN.
_LOWEST = tl.constexpr(torch.finfo(torch.float32).min)


def measure(
    logits: torch.Tensor, labels: torch.Tensor, first: int, temperature: float
) -> torch.Tensor:
    """As `Scoring.measure`."""
    rows, columns = logits.shape
    result = logits.new_empty(7, rows, dtype=torch.float32)
    with torch.cuda.device(logits.device):
        _measure[(rows,)](
            logits,
            labels.contiguous(),
            result,
            rows,
            columns,
            logits.stride(0),
            first,
            1 / temperature,
            _COLUMNS,
            num_warps=_WARPS,
        )
    return result


def differentiate(
    logits: torch.Tensor,
    labels: torch.Tensor,
    first: int,
    temperature: float,
    factors: torch.Tensor,
    out: torch.Tensor,
) -> None:
    """out = p * (a + b * log(p)), plus c at the label. A row of `factors` has the logsumexp that
    gives p, and then a, b and c."""
    rows, columns = logits.shape
    with torch.cuda.device(logits.device):
        _differentiate[(rows, triton.cdiv(columns, _COLUMNS))](
            logits,
            labels.contiguous(),
            factors.contiguous(),
            out,
            columns,
            logits.stride(0),
            out.stride(0),
            first,
            1 / temperature,
            _COLUMNS,
            num_warps=_WARPS,
        )


@triton.jit(do_not_specialize=["rows", "first"])
def _measure(
    logits: tl.tensor,
    labels: tl.tensor,
    result: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    pitch: tl.tensor,
    first: tl.tensor,
    scale: tl.tensor,
    width: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    label = (tl.load(labels + row) - first).to(tl.int32)
    is_own = (label >= 0) & (label < columns)
    chosen = tl.load(logits + row * pitch + label, is_own, 0).to(tl.float32)

    top = tl.full((), _LOWEST, tl.float32)
    totals = tl.zeros((width,), tl.float32)
    moments = tl.zeros((width,), tl.float32)
    squares = tl.zeros((width,), tl.float32)
    sums = tl.zeros((width,), tl.float32)
    rivals = tl.zeros((width,), tl.int32)
    for start in range(0, columns, width):
        places = start + tl.arange(0, width)
        is_inside = places < columns
        values = tl.load(logits + row * pitch + places, is_inside, float("-inf")).to(tl.float32)
        # Of equal logits, the first is the best.
        rivals |= ((values > chosen) | ((values == chosen) & (places < label))).to(tl.int32)
        values *= scale
        sums += tl.where(is_inside, values, 0)

        raised = tl.maximum(top, tl.max(values, 0))
        fall = tl.maximum(top - raised, _LOWEST)
        kept, shifted = tl.exp(fall), values - raised
        weights = tl.exp(shifted)
        moments = kept * moments + (kept * fall) * totals + weights * tl.maximum(shifted, _LOWEST)
        totals = kept * totals + weights
        squares = kept * kept * squares + weights * weights
        top = raised

    tl.store(result + row, top)
    tl.store(result + rows + row, chosen * scale)
    tl.store(result + 2 * rows + row, (is_own & (tl.max(rivals, 0) == 0)).to(tl.float32))
    tl.store(result + 3 * rows + row, tl.sum(totals, 0))
    tl.store(result + 4 * rows + row, tl.sum(moments, 0))
    tl.store(result + 5 * rows + row, tl.sum(squares, 0))
    tl.store(result + 6 * rows + row, tl.sum(sums, 0))


@triton.jit(do_not_specialize=["first"])
def _differentiate(
    logits: tl.tensor,
    labels: tl.tensor,
    factors: tl.tensor,
    out: tl.tensor,
    columns: tl.tensor,
    pitch: tl.tensor,
    out_pitch: tl.tensor,
    first: tl.tensor,
    scale: tl.tensor,
    width: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    places = tl.program_id(1) * width + tl.arange(0, width)
    is_inside = places < columns
    values = tl.load(logits + row * pitch + places, is_inside, 0).to(tl.float32)
    log_probs = values * scale - tl.load(factors + 4 * row)
    probs = tl.exp(log_probs)
    gradient = probs * tl.load(factors + 4 * row + 1)
    gradient += (probs * tl.maximum(log_probs, _LOWEST)) * tl.load(factors + 4 * row + 2)
    is_label = places == (tl.load(labels + row) - first).to(tl.int32)
    gradient += tl.where(is_label, tl.load(factors + 4 * row + 3), 0)
    tl.store(out + row * out_pitch + places, gradient.to(out.dtype.element_ty), is_inside)
