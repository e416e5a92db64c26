"""Times a training step inside megatron-core on one GPU: tpo's layers beside the stock ones.

The layers are Llama-3-8B's, in bfloat16 at TP1. A step is Megatron's own: its schedule, its data
parallel wrapper with float32 gradients, and its optimizer. The vocabulary is small, so that the
layers dominate. The models take their steps in turns, from the same weights and on the same batch.

Without Transformer Engine, stock attention stores every score. So both sides also run with
PyTorch's fused attention as Megatron's `core_attention`, which makes the fairer baseline.
"""

import argparse
import statistics
import time
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from megatron import core
from megatron.core import parallel_state, tensor_parallel
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.transformer import TransformerConfig

import tpo.megatron

VOCABULARY, WARM_UP_STEPS = 2048, 2
POSITIONS: dict[str, Any] = {"position_embedding_type": "rope", "rotary_base": 500000}
#: How far a first loss may be from stock's, so that no time is printed for a wrong model.
LOSS_TOLERANCE = 1e-3


class FusedAttention(torch.nn.Module):
    def __init__(self, **_: object) -> None:
        super().__init__()

    def forward(self, *operands: torch.Tensor, **_: object) -> torch.Tensor:
        query, key, value = (each.permute(1, 2, 0, 3) for each in operands[:3])
        heads = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, is_causal=True, enable_gqa=True
        )
        return heads.permute(2, 0, 1, 3).flatten(2)


#: Whether the layers are tpo's, and Megatron's `core_attention` if it is not the default.
VARIANTS: dict[str, tuple[bool, type | None]] = {
    "Stock": (False, None),
    "Stock, PyTorch's attention": (False, FusedAttention),
    "tpo": (True, None),
    "tpo, PyTorch's attention": (True, FusedAttention),
}


@dataclass
class Job:
    model: Any
    optimizer: Any
    losses: list[float] = field(default_factory=list)
    #: For each step, the seconds of the forward and backward passes, and of it all.
    seconds: list[tuple[float, float]] = field(default_factory=list)

    def step(self, batch: dict[str, Any]) -> None:
        def reduce(losses: torch.Tensor) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
            loss = losses.float().mean()
            return loss, {"loss": loss.detach().clone()}

        start = now()
        self.model.zero_grad_buffer()
        self.optimizer.zero_grad()
        (result,) = get_forward_backward_func()(
            forward_step_func=lambda _, model: (model(**batch), reduce),
            data_iterator=None,
            model=[self.model],
            num_microbatches=1,
            seq_length=batch["labels"].shape[1],
            micro_batch_size=1,
        )
        passes = now()
        self.optimizer.step()
        self.seconds.append((passes - start, now() - start))
        self.losses.append(float(result["loss"]))


def now() -> float:
    torch.cuda.synchronize()
    return time.perf_counter()


def make_job(sizes: argparse.Namespace, is_tpos: bool, core_attention: type | None) -> Job:
    config = TransformerConfig(
        num_layers=sizes.layers,
        hidden_size=sizes.hidden,
        ffn_hidden_size=sizes.hidden * 7 // 2,
        num_attention_heads=32,
        num_query_groups=8,
        normalization="RMSNorm",
        gated_linear_unit=True,
        activation_func=torch.nn.functional.silu,
        bias_activation_fusion=True,
        bias_dropout_fusion=True,
        add_bias_linear=False,
        hidden_dropout=0.0,
        attention_dropout=0.0,
        bf16=True,
        params_dtype=torch.bfloat16,
        finalize_model_grads_func=finalize_model_grads,
    )
    if is_tpos:
        spec = tpo.megatron.block_spec(
            config, max_tokens=sizes.tokens, attention=core_attention or "tpo", **POSITIONS
        )
    else:
        spec = get_gpt_layer_local_spec(normalization="RMSNorm")
        if core_attention:
            spec.submodules.self_attention.submodules.core_attention = core_attention
    tensor_parallel.model_parallel_cuda_manual_seed(0)
    model = GPTModel(config, spec, VOCABULARY, sizes.tokens, **POSITIONS).bfloat16().cuda()
    options = DistributedDataParallelConfig(grad_reduce_in_fp32=True)
    wrapped = DistributedDataParallel(config, options, model)
    settings = OptimizerConfig(lr=1e-5, bf16=True, params_dtype=torch.bfloat16)
    return Job(wrapped, get_megatron_optimizer(settings, [wrapped]))


def measure(sizes: argparse.Namespace) -> list[str]:
    """The lines of a table. Megatron's groups must exist."""
    ids = torch.randint(VOCABULARY, (1, sizes.tokens + 1)).cuda()
    batch = {
        "input_ids": ids[:, :-1],
        "labels": ids[:, 1:],
        "position_ids": torch.arange(sizes.tokens).unsqueeze(0).cuda(),
        "attention_mask": None,
    }
    jobs = {name: make_job(sizes, *variant) for name, variant in VARIANTS.items()}
    for _ in range(WARM_UP_STEPS + sizes.steps):
        for job in jobs.values():
            job.step(batch)

    lines = ["| Layers | Forward and backward | Whole step | First loss | Last loss |"]
    lines.append("|---|--:|--:|--:|--:|")
    for name, job in jobs.items():
        first, expected = job.losses[0], jobs["Stock"].losses[0]
        if not abs(first / expected - 1) <= LOSS_TOLERANCE:
            raise SystemExit(f"error: the first loss of '{name}' is {first}, not {expected}")
        passes, whole = map(statistics.median, zip(*job.seconds[WARM_UP_STEPS:], strict=True))
        times = f"{passes * 1e3:.1f} | {whole * 1e3:.1f}"
        lines.append(f"| {name} | {times} | {first:.4f} | {job.losses[-1]:.4f} |")
    return lines


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--layers", type=positive, default=2)
    parser.add_argument("--hidden", type=positive, default=4096, help="a multiple of 256")
    parser.add_argument("--tokens", type=positive, default=4096, help="in the one sequence")
    parser.add_argument("--steps", type=positive, default=15, help="that are timed")
    sizes = parser.parse_args()
    if sizes.hidden % 256:
        parser.error(f"--hidden {sizes.hidden} is not a multiple of 256")
    if not torch.cuda.is_available():
        raise SystemExit("error: this benchmark needs a GPU")
    torch.cuda.set_device(0)
    store = dist.HashStore()  # type: ignore[attr-defined]
    dist.init_process_group("nccl", store=store, rank=0, world_size=1)
    parallel_state.initialize_model_parallel(1)
    torch.manual_seed(0)
    lines = measure(sizes)
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, megatron-core "
        f"{core.__version__}; {sizes.layers} layers of width {sizes.hidden:,}, {sizes.tokens:,} "
        f"tokens; measured, median of {sizes.steps} steps, in ms\n"
    )
    print("\n".join(lines))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
