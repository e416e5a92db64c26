"""On PYTHONPATH, lets megatron-core 0.19 and later be imported beside a PyTorch for the CPU."""

import importlib.util
import sys
from unittest import mock

if not importlib.util.find_spec("triton"):
    # These only define kernels for experts, sampling and state-space layers.
    for name in (
        "transformer.moe.ops.paged_stash",
        "transformer.moe.ops.virtual_expert_triton",
        "inference.sampling.request_seed_noise",
        "ssm.ops.common.causal_conv1d_varlen",
        "ssm.ops.mamba2.batch_invariant_decode",
    ):
        sys.modules[f"megatron.core.{name}"] = mock.MagicMock()
