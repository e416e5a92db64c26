"""One model twice, in stock Megatron and through tpo. All of this runs on every rank.

Without Transformer Engine, stock Megatron has neither packing nor sequence parallelism. So its twin
runs without, on one padded row for each document, which is the same mathematics.
"""

import contextlib
import multiprocessing

import cuda_stand_ins
import pytest
import torch
import torch.distributed as dist
from megatron.core import parallel_state, tensor_parallel
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron_gpt import VOCABULARY, draw_documents, llama_config, pack
from running import TOLERANCE
from torch.nn.utils.rnn import pad_sequence

import tpo.megatron

ROPE = {"position_embedding_type": "rope", "rotary_base": 500}
#: Wide initial weights make attention sharp, so that a wrong head or position shows.
TINY = {
    "num_layers": 2,
    "hidden_size": 64,
    "ffn_hidden_size": 96,
    "kv_channels": 16,
    "init_method_std": 0.1,
}
F16 = {"bf16": False, "fp16": True, "params_dtype": torch.float16}
F32 = {"bf16": False, "params_dtype": torch.float32}
QWEN = {"qk_layernorm": True, "add_qkv_bias": True}
PIPELINE = {
    "pipeline_model_parallel_size": 2,
    "variable_seq_lengths": True,
    "moe_token_dispatcher_type": "alltoall",
    "deallocate_pipeline_outputs": True,
}
LONGEST = 1024
#: Where the local spec and Transformer Engine's name a parameter differently.
RENAMED = {
    "input_layernorm.": "self_attention.linear_qkv.layer_norm_",
    "pre_mlp_layernorm.": "mlp.linear_fc1.layer_norm_",
}

_layout = None


def on_gpu():
    return "nccl" in dist.get_backend()


def tiny(**changes):
    """In the most exact type that the device runs."""
    return {**TINY, **(F16 if on_gpu() else F32), **changes}


def leave_layout():
    """Megatron only forgets its groups, and each of their threads would go on polling."""
    global _layout
    _layout = None
    parallel_state.destroy_model_parallel()
    for group in set(dist.distributed_c10d._world.pg_map) - {dist.group.WORLD}:
        dist.destroy_process_group(group)


def use_layout(tp, pp=1, chunks=None, cp=1):
    global _layout
    torch.compiler.set_stance("force_eager")  # Megatron's loss would compile for every length.
    if not on_gpu():
        cuda_stand_ins.install()
    if _layout != (tp, pp, chunks, cp):
        leave_layout()
        parallel_state.initialize_model_parallel(tp, pp, chunks, context_parallel_size=cp)
        _layout = tp, pp, chunks, cp


@contextlib.contextmanager
def child_processes():
    """Megatron writes checkpoints from children, and leaves one running."""
    multiprocessing.current_process().daemon = False
    try:
        yield
    finally:
        for child in multiprocessing.active_children():
            child.kill()


def config_of(settings):
    """Keys that start with `yarn_` are no fields, but Megatron looks for them."""
    tp = parallel_state.get_tensor_model_parallel_world_size()
    fields = {"tensor_model_parallel_size": tp, "sequence_parallel": tp > 1}
    fields |= {key: value for key, value in settings.items() if not key.startswith("yarn_")}
    config = llama_config(**fields)
    vars(config).update({key: settings[key] for key in settings.keys() - fields.keys()})
    return config


def build(settings, positions=ROPE, *, stock=False, seed=1, vp_stage=None, **options):
    torch.manual_seed(seed)  # Learned positions are drawn on the host, and ranks must agree.
    tensor_parallel.model_parallel_cuda_manual_seed(seed)
    if stock:
        config = config_of({**settings, "sequence_parallel": False})
        spec = get_gpt_layer_local_spec(
            qk_layernorm=config.qk_layernorm, qk_l2_norm=config.qk_l2_norm
        )
        if isinstance(options.get("attention"), type):
            spec.submodules.self_attention.submodules.core_attention = options["attention"]
    else:
        config = config_of(settings)
        spec = options.pop("spec", None) or tpo.megatron.block_spec(
            config,
            vp_stage=vp_stage,
            **{"max_tokens": 256, "strategy": "serial", **positions, **options},
        )
    stage = {"ignore_virtual": False, "vp_stage": vp_stage}
    model = GPTModel(
        config,
        spec,
        VOCABULARY,
        LONGEST,
        pre_process=parallel_state.is_pipeline_first_stage(**stage),
        post_process=parallel_state.is_pipeline_last_stage(**stage),
        vp_stage=vp_stage,
        **positions,
    )
    return model.to(config.params_dtype).cuda()


def build_twins(settings, positions=ROPE, **options):
    """Norms and biases are moved off 1 and 0, where leaving one out would not show."""
    stock = build(settings, positions, stock=True, **options)
    generator = torch.Generator().manual_seed(2)
    for vector in (each.data for each in stock.parameters() if each.dim() == 1):
        vector += 0.2 * torch.randn(vector.shape, generator=generator).to(vector)
    ours = build(settings, positions, seed=3, **options)
    state = {engine_name_of(name): each for name, each in stock.state_dict().items()}
    ours.load_state_dict({name: state[engine_name_of(name)] for name in ours.state_dict()})
    return stock, ours


def engine_name_of(name):
    for local, renamed in RENAMED.items():
        name = name.replace(local, renamed)
    return name


def pad(documents, multiple=1):
    """A `[b, s]` batch with a row for each document."""

    def rows(pieces):
        matrix = pad_sequence(list(pieces), batch_first=True)
        return torch.nn.functional.pad(matrix, (0, -matrix.shape[1] % multiple)).cuda()

    return {
        "input_ids": rows(document[:-1] for document in documents),
        "labels": rows(document[1:] for document in documents),
        "position_ids": rows(torch.arange(len(document) - 1) for document in documents),
        "loss_mask": rows(torch.ones(len(document) - 1) for document in documents),
        "attention_mask": None,
    }


def draw_step(step, longest=60, microbatches=2, ours=pack):
    """The same documents for each twin, and others on each data-parallel rank."""
    first = 1000 * parallel_state.get_data_parallel_rank() + step * microbatches
    groups = [draw_documents(first + index, longest) for index in range(microbatches)]
    tp = parallel_state.get_tensor_model_parallel_world_size()
    return [pad(group) for group in groups], [ours(group, tp) for group in groups]


def gradients_of(*chunks):
    return {
        f"{index}.{engine_name_of(name)}": getattr(each, "main_grad", each.grad).float().clone()
        for index, chunk in enumerate(chunks)
        for name, each in chunk.named_parameters()
        if each.requires_grad
    }


def errors_of(found, expected):
    """Each tensor's ||found - expected|| / ||expected||."""
    assert found.keys() == expected.keys()
    errors = {
        name: float((found[name] - tensor).norm() / tensor.norm())
        for name, tensor in expected.items()
    }
    assert all(error >= 0 for error in errors.values()), errors
    return errors


def worst_error(found, expected):
    return max((error, name) for name, error in errors_of(found, expected).items())


def tolerance():
    return TOLERANCE["f16" if on_gpu() else "f32"]


def expect_alike(stock, ours, batches):
    """Both are trainers. Returns once both hold the gradients of one step."""
    expected, found = stock.accumulate(batches[0]), ours.accumulate(batches[1])
    assert found == pytest.approx(expected, rel=tolerance() / 10)
    error, name = worst_error(gradients_of(*ours.chunks), gradients_of(*stock.chunks))
    assert 0 < error <= tolerance(), (error, name)
