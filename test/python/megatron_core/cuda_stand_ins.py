"""Lets Megatron, which names CUDA throughout, run on the CPU. It changes PyTorch for good."""

import functools
import logging
from unittest import mock

import torch
from megatron.core.models.common.embeddings import rotary_pos_embedding
from megatron.core.pipeline_parallel import p2p_communication
from megatron.core.tensor_parallel import random


def _on_cpu(factory):
    @functools.wraps(factory)
    def make(*arguments, **options):
        if options.get("device") == "cuda":
            options["device"] = "cpu"
        options.pop("pin_memory", None)
        return factory(*arguments, **options)

    return make


class _TorchOnCpu:
    """For a module that builds a `torch.device`, which as a type cannot be replaced for all."""

    def __getattr__(self, name):
        return getattr(torch, name)

    def device(self, *_):
        return torch.device("cpu")


@functools.cache
def install():
    for name in ("empty", "ones", "tensor", "zeros"):
        setattr(torch, name, _on_cpu(getattr(torch, name)))
    torch.Tensor.cuda = lambda tensor, *_, **__: tensor
    name_or_convert = torch.Tensor.type
    torch.Tensor.type = lambda tensor, *to: (
        name_or_convert(tensor, *to) if to else name_or_convert(tensor).replace(".", ".cuda.")
    )
    torch.cuda.is_available = lambda: False
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.synchronize = lambda *_: None
    torch.cuda.is_current_stream_capturing = lambda: False
    stream = mock.Mock()
    torch.cuda.current_stream = lambda *_: stream
    rotary_pos_embedding.torch = _TorchOnCpu()

    # Megatron swaps states of the device's generator in and out.
    torch.cuda.manual_seed = torch.default_generator.manual_seed
    torch.cuda.get_rng_state = lambda *_, **__: torch.get_rng_state()
    torch.cuda.random.get_rng_state = torch.cuda.get_rng_state
    torch.cuda.set_rng_state = lambda state, *_, **__: torch.set_rng_state(state)
    random._set_cuda_rng_state = torch.cuda.set_rng_state
    logging.getLogger(random.__name__).setLevel(logging.ERROR)

    # Megatron frees an output while it is being sent. NCCL keeps its memory, and gloo an alias's.
    transfer = p2p_communication._p2p_ops
    p2p_communication._p2p_ops = lambda tensor_send_next, **others: transfer(
        tensor_send_next=None if tensor_send_next is None else tensor_send_next.detach(), **others
    )
