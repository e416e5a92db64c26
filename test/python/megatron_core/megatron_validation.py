"""Passes flags through Megatron-LM's own parser and checks, as on a Hopper GPU.

It reads a JSON list of jobs and prints each one's complaint, or else its log of the start-up.
It is a program of its own, since the package's tests use another release of Megatron.
"""

import argparse
import contextlib
import dataclasses
import io
import json
import os
import sys
import traceback
import warnings
from unittest import mock

import torch
from packaging.version import Version


def validate(parser, job):
    from megatron.core.optimizer import OptimizerConfig
    from megatron.training.argument_utils import core_transformer_config_from_args
    from megatron.training.arguments import validate_args

    with mock.patch.dict(os.environ, job["environment"]):
        args = parser.parse_args(job["flags"])
        args.rank, args.world_size = 0, job["gpus"]
        validate_args(args, {"tokenizer_type": "NullTokenizer"})
        core_transformer_config_from_args(args)
        names = {field.name for field in dataclasses.fields(OptimizerConfig)}
        OptimizerConfig(**{name: value for name, value in vars(args).items() if name in names})


def verdict_on(parser, job):
    try:
        with contextlib.redirect_stdout(io.StringIO()) as log:
            validate(parser, job)
    except (Exception, SystemExit):
        return {"complaint": traceback.format_exc(limit=-1)}
    return {"log": log.getvalue()}


def fused_adam(
    master_weights, master_weight_dtype, exp_avg_dtype, exp_avg_sq_dtype, use_decoupled_grad
):
    """Megatron looks for these parameters in Transformer Engine's optimizer."""


def main():
    warnings.simplefilter("ignore")
    # These only define kernels, with libraries that need a GPU.
    sys.modules["megatron.core.transformer.moe.ops.paged_stash"] = mock.MagicMock()
    from megatron.core import utils
    from megatron.core.models.common.embeddings import rope_utils
    from megatron.training.arguments import add_megatron_arguments

    utils.get_te_version = lambda: Version(sys.argv[1])
    rope_utils.fused_apply_rotary_pos_emb = mock.MagicMock()
    torch.cuda.get_device_capability = lambda *_: (9, 0)
    torch.cuda.get_device_properties = lambda *_: argparse.Namespace(major=9)
    sys.modules["transformer_engine"] = engine = mock.MagicMock()
    sys.modules["transformer_engine.pytorch"] = engine.pytorch
    sys.modules["transformer_engine.pytorch.optimizers"] = engine.pytorch.optimizers
    engine.pytorch.optimizers.FusedAdam = fused_adam

    parser = add_megatron_arguments(argparse.ArgumentParser(allow_abbrev=False))
    print(json.dumps([verdict_on(parser, job) for job in json.load(sys.stdin)]))


if __name__ == "__main__":
    main()
