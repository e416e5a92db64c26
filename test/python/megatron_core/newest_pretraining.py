"""`--spec tpo.megatron spec` in Megatron-LM's own training loop, started as `pretrain_gpt.py` does.

`test_newest_release.py` runs this file, since older releases do not ship that loop. A function
without `test_` runs on every rank.
"""

import functools
import os
import sys
from unittest import mock

import pytest
import ranks
import torch
import torch.distributed as dist
from megatron.core import tensor_parallel
from megatron.core.enums import ModelType
from megatron.training import argument_utils, arguments, global_vars, initialize, training
from megatron_gpt import VOCABULARY
from megatron_twins import child_processes, pad, use_layout

ranks.preload(__name__)

FLAGS = f"""
    --num-layers 2 --hidden-size 64 --ffn-hidden-size 96 --num-attention-heads 4 --kv-channels 16
    --group-query-attention --num-query-groups 2 --swiglu --normalization RMSNorm --qk-layernorm
    --disable-bias-linear --hidden-dropout 0 --attention-dropout 0 --init-method-std 0.1
    --position-embedding-type rope --rotary-base 500 --use-rope-scaling --rope-scaling-factor 32
    --seq-length 32 --max-position-embeddings 64 --micro-batch-size 2 --global-batch-size 4
    --tokenizer-type NullTokenizer --vocab-size {VOCABULARY} --dataloader-type external
    --tensor-model-parallel-size 2 --use-distributed-optimizer --distributed-backend gloo
    --train-iters 4 --lr 2e-3 --eval-iters 0 --eval-interval 100 --no-one-logger
    --no-rope-fusion --no-persist-layer-norm --no-gradient-accumulation-fusion
    --no-masked-softmax-fusion
"""
STOCK, OURS = "--transformer-impl local", "--spec tpo.megatron spec --sequence-parallel"


@child_processes()
def pretrain(flags, first_sample):
    """Returns each micro-batch's loss, and the names of the parameters."""
    use_layout(2)
    tensor_parallel.model_parallel_cuda_manual_seed(1)
    losses, names = [], set()

    def provide_data(*_, **__):
        def batches():
            for start in range(first_sample, 1000, 2):
                yield pad([(37 * each + 7 * torch.arange(33)) % 500 for each in (start, start + 1)])

        return batches(), None, None

    def forward_step(batches, model):
        batch = next(batches)
        names.update(name for name, _ in model.named_parameters())

        def reduce(each):
            losses.append(each.mean().item())
            return each.mean(), {"lm loss": each.mean().detach().view(1)}

        return model(**batch), reduce

    provide_data.is_distributed = True
    # These compile kernels, or need a GPU.
    torch.cuda.get_device_properties = lambda *_: mock.Mock(major=9, total_memory=2**36)
    torch.cuda.get_device_capability = lambda *_: (9, 0)
    torch.cuda.Stream = torch.cuda.stream = mock.MagicMock()
    initialize._compile_dependencies = training.set_jit_fusion_options = mock.Mock()
    training.warmup_training_kernels = training.report_memory = mock.Mock()
    training.initialize_megatron = functools.partial(
        training.initialize_megatron, allow_no_cuda=True
    )
    os.environ.update(RANK=str(dist.get_rank()), WORLD_SIZE=str(dist.get_world_size()))
    sys.argv = ["pretrain_gpt.py", *FLAGS.split(), *flags.split()]
    args = arguments.parse_and_validate_args()
    config = argument_utils.pretrain_cfg_container_from_args(
        args, argument_utils.gpt_config_from_args(args)
    )
    if hasattr(global_vars, "set_run_config"):
        global_vars.set_run_config(config)
    training.pretrain(config, provide_data, ModelType.encoder_or_decoder, forward_step)
    return losses, names


def run(flags, first_sample=0):
    """Megatron-LM can be started only once in a process."""
    with ranks.Pool(2, "gloo", {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}) as pool:
        return pool.run(pretrain, flags, first_sample)[0]


def test_the_spec_trains_as_stock_does_and_resumes(tmp_path):
    expected, _ = run(STOCK)
    losses, names = run(f"{OURS} --save {tmp_path} --save-interval 2")
    assert len(losses) == 8
    assert losses == pytest.approx(expected, rel=1e-5)
    assert any(name.endswith("layers.1.mlp.linear_fc1.layer_norm_weight") for name in names)
    # Without Transformer Engine or Apex, Megatron cannot load its optimizer's state.
    resumed, _ = run(f"{OURS} --load {tmp_path} --ckpt-step 2 --no-load-optim", first_sample=8)
    assert resumed[:2] == pytest.approx(expected[4:6], rel=1e-5)
