"""tpo.megatron against stock Megatron. A function without `test_` runs on every rank."""

import dataclasses
import functools
import itertools

import pytest
import ranks
import torch
import torch.distributed as dist

pytest.importorskip("megatron.core", reason="megatron-core is not installed")

import megatron_gpt
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.activations import fast_gelu
from megatron.core.datasets.gpt_dataset import _get_ltor_masks_and_position_ids
from megatron_gpt import Trainer, draw_documents, pack
from megatron_twins import (
    F16,
    F32,
    PIPELINE,
    QWEN,
    ROPE,
    TINY,
    build,
    build_twins,
    child_processes,
    draw_step,
    errors_of,
    expect_alike,
    gradients_of,
    leave_layout,
    on_gpu,
    pad,
    tiny,
    tolerance,
    use_layout,
    worst_error,
)
from running import TOLERANCE

import tpo.megatron

ranks.preload(__name__)

GPT = {
    "normalization": "LayerNorm",
    "gated_linear_unit": False,
    "activation_func": torch.nn.functional.gelu,
    "add_bias_linear": True,
    "num_query_groups": 8,
}
YARN = {
    "yarn_rotary_scaling_factor": 4,
    "yarn_original_max_position_embeddings": 64,
    "yarn_beta_fast": 4,
    "yarn_beta_slow": 1,
    "yarn_mscale": 1,
    "yarn_mscale_all_dim": 0,
    "yarn_correction_range_round_to_int": False,
}


def twenty_steps(transport, options):
    use_layout(2)
    settings, longest = (QWEN, 1000) if on_gpu() else (tiny(**QWEN, init_method_std=0.02), 60)
    members = parallel_state.get_tensor_model_parallel_group()
    dist.barrier(members)
    with pytest.MonkeyPatch.context() as patch:
        if transport == "peer":  # Only NCCL, now connected, must take the ranks for two hosts.
            patch.delenv("NCCL_HOSTID", raising=False)
        group = tpo.Group(members, transport=transport)
        models = build_twins(settings, max_tokens=4 * longest, group=group, **options)
    truth = build({**settings, **F32}, stock=True)
    truth.load_state_dict(models[0].state_dict())
    # At 2e-3 the larger model is unstable: stock in bf16 strays 3% from stock in f32.
    rate = 3e-4 if on_gpu() else 2e-3
    stock, ours, truth = (Trainer(model, lr=rate) for model in (*models, truth))

    losses, tokens = [], []
    for step in range(20):
        padded, packed = draw_step(step, longest)
        tokens += [microbatch["labels"].numel() for microbatch in packed]
        losses.append((stock.accumulate(padded), ours.accumulate(packed)))
        if step == 0:
            truth.accumulate(padded)
            theirs, mine, true = (gradients_of(*each.chunks) for each in (stock, ours, truth))
            errors = [errors_of(*pair) for pair in [(mine, theirs), (mine, true), (theirs, true)]]
        stock.optimizer.step()
        ours.optimizer.step()
    group.synchronize()
    regions = models[1].decoder.layers[-1].executable.plan.summary["regions"]
    strategies = {choice["strategy"] for region in regions for choice in region["choices"]}
    return losses, errors, tokens, strategies, group.link.report


def expect_rounding_like_stocks(ours, stock):
    """Each tensor's error against f32, in bf16.

    Some tensors are ill-conditioned enough that stock misses the tolerance itself, so there stock's
    error in the same tensor is the bound. An error is the norm of n independent roundings, so two
    equally exact results differ in it by about 1 / sqrt(n). The smallest tensor, a head's norm, has
    n = 64, which puts a factor of 1.5 three standard deviations away.
    """
    bounds = {name: max(TOLERANCE["bf16"], 1.5 * error) for name, error in stock.items()}
    assert not {name: (error, stock[name]) for name, error in ours.items() if error > bounds[name]}
    assert 0 < max(ours.values()) <= 1.5 * max(stock.values())


@pytest.mark.parametrize(
    ("two", "transport", "strategy"),
    [
        ("gloo", "peer", "pipelined"),
        pytest.param("nccl", "nccl", "pipelined", marks=pytest.mark.gpu),
        pytest.param("nccl", "peer", "fused", marks=pytest.mark.gpu),
    ],
    indirect=["two"],
    scope="module",
)
def test_twenty_steps_of_changing_length_follow_stock(two, slow_cluster, transport, strategy):
    results = two.run(twenty_steps, transport, {"strategy": strategy, "cluster": slow_cluster})
    for losses, (to_stock, to_f32, stock_to_f32), tokens, strategies, link in results:
        gap = max(abs(ours / stock - 1) for stock, ours in losses)
        worst = max(to_f32, key=to_f32.get)
        print(
            f"\n{link}\n{min(tokens)} to {max(tokens)} tokens; loss from {losses[0]} to "
            f"{losses[-1]}, at most {gap:.3%} apart\nfirst gradients: {worst} is "
            f"{to_f32[worst]:.3%} from f32, where stock's is {stock_to_f32[worst]:.3%}"
        )
        assert strategy in strategies
        assert len(set(tokens)) > 20
        assert all(abs(ours / stock - 1) <= 0.01 for stock, ours in losses)
        assert losses[-1][0] < 0.95 * losses[0][0]
        if two.backend == "gloo":
            assert 0 < max(to_stock.values()) <= TOLERANCE["f32"]
            continue
        # Each side rounds by itself, so the two may be twice as far apart as either is from f32.
        assert 0 < max(to_stock.values()) <= 2 * TOLERANCE["bf16"]
        expect_rounding_like_stocks(to_f32, stock_to_f32)


def errors_in_bf16(seed):
    use_layout(2)
    settings = {**TINY, **QWEN, "kv_channels": 64, "num_attention_heads": 4, "num_query_groups": 2}
    stock, ours = build_twins(settings)
    truth = build({**settings, **F32}, stock=True)
    truth.load_state_dict(stock.state_dict())
    padded, packed = draw_step(seed, longest=40, microbatches=1)
    for model, batches in [(stock, padded), (ours, packed), (truth, padded)]:
        Trainer(model).accumulate(batches)
    return [errors_of(gradients_of(each), gradients_of(truth)) for each in (ours, stock)]


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("two", ["gloo"], indirect=True)
def test_gradients_in_bf16_are_as_near_to_f32_as_stocks(two, seed):
    for ours, stock in two.run(errors_in_bf16, seed):
        ratio = max(error / stock[name] for name, error in ours.items())
        print(f"\n{max(ours.values()):.2%}, stock {max(stock.values()):.2%}; ratios to {ratio:.2f}")
        expect_rounding_like_stocks(ours, stock)


def one_step(settings, positions, options, is_packed):
    use_layout(2)
    trainers = map(Trainer, build_twins(tiny(**settings), positions, **options))
    expect_alike(*trainers, draw_step(1, microbatches=3, ours=pack if is_packed else pad))


@pytest.mark.parametrize(
    ("settings", "positions", "options", "is_packed"),
    [
        (GPT, {}, {"strategy": "chunked"}, True),
        (GPT, {}, {"layers_per_call": 1}, False),
        ({**GPT, "bias_activation_fusion": True, "gated_linear_unit": True}, ROPE, {}, True),
        (
            QWEN,
            {**ROPE, "rope_scaling": True, "rotary_base": 5e5},
            {"recompute": "selective"},
            True,
        ),
        ({**QWEN, "rotary_interleaved": True}, {**ROPE, "rotary_percent": 0.5}, {}, True),
        (GPT, {**ROPE, "rotary_percent": 0.25, "rope_scaling": True}, {}, True),
        (YARN, {**ROPE, "position_embedding_type": "yarn"}, {"regather": True}, True),
        (
            {"window_size": (7, 0), "window_attn_skip_freq": 2, "no_rope_freq": 2},
            {**ROPE, "seq_len_interpolation_factor": 2},
            {},
            True,
        ),
        (
            {
                "recompute_granularity": "full",
                "recompute_method": "block",
                "recompute_num_layers": 1,
            }
            | {"num_layers": 3},
            ROPE,
            {},
            False,
        ),
        (
            {"recompute_granularity": "full", "recompute_method": "uniform"}
            | {"recompute_num_layers": 2, "num_layers": 4},
            ROPE,
            {},
            True,
        ),
    ],
    ids=[
        *("gpt", "[s, b, h]", "geglu", "qwen", "interleaved", "partial", "yarn", "windows"),
        *("block", "uniform"),
    ],
)
def test_gradients_match(two, settings, positions, options, is_packed):
    two.run(one_step, settings, positions, options, is_packed)


def pack_with_gaps(documents, tp):
    """Each document is padded to a multiple of 8, as Transformer Engine's users do."""
    real = pack(documents, tp)["packed_seq_params"].cu_seqlens_q
    gaps = [-(len(document) - 1) % 8 for document in documents]
    batch = pack(
        [torch.nn.functional.pad(d, (0, n)) for d, n in zip(documents, gaps, strict=True)], tp
    )
    padded = batch["packed_seq_params"].cu_seqlens_q
    for end, gap in zip(padded[1:].tolist(), gaps, strict=True):
        batch["loss_mask"][:, end - gap : end] = 0
    batch["packed_seq_params"] = dataclasses.replace(
        batch["packed_seq_params"],
        **{f"cu_seqlens_{side}": real.cuda() for side in ("q", "kv")},
        **{f"cu_seqlens_{side}_padded": padded.cuda() for side in ("q", "kv")},
    )
    return batch


def with_reset_mask(documents, tp):
    """Two rows, with the mask that Megatron's dataset makes for `--reset-attention-mask`."""
    tokens = torch.cat([*documents, torch.arange(1, 50)])[:50].view(2, 25).clone()
    tokens[0, [0, 5, 6, 23]] = tokens[1, len(documents) + 10] = 0
    masks, loss_masks, positions = zip(
        *(_get_ltor_masks_and_position_ids(row[:-1], 0, True, True, True, True) for row in tokens),
        strict=True,
    )
    return {
        "input_ids": tokens[:, :-1].cuda(),
        "labels": tokens[:, 1:].cuda(),
        "position_ids": torch.stack(positions).cuda(),
        "loss_mask": torch.stack(loss_masks).cuda(),
        "attention_mask": torch.stack(masks).cuda(),
    }


def reset_masks():
    use_layout(2)
    settings = {"recompute_granularity": "full", "recompute_method": "uniform"}
    for changes in ({}, {**settings, "recompute_num_layers": 1}):
        stock, ours = map(Trainer, build_twins(tiny(**changes)))
        _, batches = draw_step(4, ours=with_reset_mask)
        expect_alike(stock, ours, (batches, batches))
        causal = [{**batch, "attention_mask": None} for batch in batches]
        assert ours.accumulate(causal) != pytest.approx(stock.accumulate(batches), rel=1e-3)


def test_a_mask_that_resets_at_documents_runs_as_packed_sequences(two):
    two.run(reset_masks)


def te_activation():
    """Transformer Engine's GELU is the tanh form, which stock runs here as `fast_gelu`."""
    use_layout(2)
    settings = tiny(**GPT, init_method_std=0.3)
    stock = build({**settings, "activation_func": fast_gelu}, stock=True)
    (padded,), (packed,) = draw_step(1, microbatches=1)
    expected, errors = stock(**padded)[padded["loss_mask"].bool()], []
    for is_te in (True, False):
        ours = build({**settings, "use_te_activation_func": is_te})
        errors.append((ours(**packed)[packed["loss_mask"].bool()] - expected).norm().item())
    assert errors[0] < errors[1] / 10


@pytest.mark.parametrize("two", ["gloo"], indirect=True)
def test_transformer_engines_gelu_is_the_tanh_form(two):
    two.run(te_activation)


def gaps_and_frozen_weights():
    use_layout(2)
    models = build_twins(tiny(**QWEN))
    for model in models:
        model.decoder.layers[0].requires_grad_(False)
    expect_alike(*map(Trainer, models), draw_step(2, ours=pack_with_gaps))


def test_padded_offsets_and_frozen_weights(two):
    two.run(gaps_and_frozen_weights)


def without_main_grad():
    use_layout(1)
    models = build_twins(tiny())
    for model, (batch,) in zip(models, draw_step(3, microbatches=1), strict=True):
        with torch.no_grad():
            evaluated = model(**batch)
        losses = model(**batch)
        assert torch.equal(losses, evaluated)
        (losses * batch["loss_mask"]).sum().backward()
    assert worst_error(*map(gradients_of, models))[0] <= tolerance()

    use_layout(2)
    models = build_twins({**TINY, **F16, "num_layers": 1})
    trainers = [Trainer(model, grad_reduce_in_fp32=False) for model in models]
    for trainer, batches in zip(trainers, draw_step(3, longest=12), strict=True):
        trainer.accumulate(batches)
    assert models[1].decoder.layers[0].mlp.linear_fc1.weight.main_grad.dtype == torch.float16
    assert worst_error(*map(gradients_of, models))[0] <= TOLERANCE["f16"]


def test_gradients_without_an_f32_main_grad(two):
    two.run(without_main_grad)


def overlapped_data_parallelism():
    use_layout(2)
    options = {"overlap_grad_reduce": True, "overlap_param_gather": True, "bucket_size": 20000}
    models = build_twins(tiny(**QWEN), layers_per_call=1)
    stock, ours = (Trainer(model, lr=2e-3, **options) for model in models)
    events = []

    def record(event, function, *arguments, **options):
        events.append(event)
        return function(*arguments, **options)

    for bucket in ours.chunks[0].bucket_groups:
        bucket.start_grad_sync = functools.partial(record, "reduce", bucket.start_grad_sync)
    first, second = (layer.executable for layer in models[1].decoder.layers)
    assert first is second
    first.backward = functools.partial(record, "backward", first.backward)
    try:
        for step in range(3):
            events.clear()
            expect_alike(stock, ours, draw_step(step))
            stock.optimizer.step()
            ours.optimizer.step()
    finally:
        del first.backward
    # Nothing leaves in the first micro-batch. In the last, buckets leave between the calls.
    calls = [index for index, event in enumerate(events) if event == "backward"]
    assert calls[:2] == [0, 1]
    assert calls[3] > calls[2] + 1
    assert events.count("reduce") == len(ours.chunks[0].bucket_groups)


def test_data_parallel_hooks_overlap_with_the_plans(four):
    four.run(overlapped_data_parallelism)


def pipelined_stages(chunks):
    use_layout(2, 2, chunks)
    settings = tiny(**PIPELINE, num_layers=4, virtual_pipeline_model_parallel_size=chunks)
    settings["pipeline_dtype"] = settings["params_dtype"]
    if chunks:
        settings |= {"overlap_p2p_comm": True, "batch_p2p_comm": False}
    stages = range(chunks) if chunks else [None]
    twins = [build_twins(settings, vp_stage=stage) for stage in stages]
    trainers = (Trainer(*models) for models in zip(*twins, strict=True))
    expect_alike(*trainers, draw_step(0, microbatches=4))


@pytest.mark.parametrize("chunks", [None, 2])
def test_pipeline_stages(four, chunks):
    four.run(pipelined_stages, chunks)


@child_processes()
def checkpoints(folder):
    def sharded(model):
        group = parallel_state.get_data_parallel_group(with_context_parallel=True)
        return model.sharded_state_dict(metadata={"dp_cp_group": group})

    def loss_of(model, documents, is_stock):
        batch = pad(documents) if is_stock else pack(documents, 2)
        return float((model(**batch).detach() * batch["loss_mask"]).sum())

    settings, documents = tiny(**QWEN), draw_documents(0, 60)
    ways = [(True, 1), (False, 2)]
    for names, (is_stock, saving_tp) in itertools.product(["local", "transformer_engine"], ways):
        path = folder / f"{names}-{saving_tp}"
        path.mkdir(exist_ok=True)
        dist.barrier()
        use_layout(saving_tp)
        saver = build_twins(settings, names=names)[0 if is_stock else 1]
        dist_checkpointing.save(sharded(saver), path)
        expected = loss_of(saver, documents, is_stock)
        use_layout(3 - saving_tp)
        loader = build(settings, stock=not is_stock, seed=9, names=names)
        assert loss_of(loader, documents, not is_stock) != pytest.approx(expected, rel=1e-3)
        state = dist_checkpointing.load(sharded(loader), path, strict="raise_all")
        loader.load_state_dict(state)
        found = loss_of(loader, documents, not is_stock)
        assert found == pytest.approx(expected, rel=tolerance() / 100)


def test_a_checkpoint_moves_both_ways_and_between_tp_sizes(two, tmp_path):
    pytest.importorskip("psutil", reason="Megatron's writer hangs without psutil")
    two.run(checkpoints, tmp_path)


def same_start():
    use_layout(2)
    stock, ours = (build(tiny(**GPT), stock=is_stock) for is_stock in (True, False))
    assert list(ours.state_dict()) == list(stock.state_dict())
    for mine, theirs in zip(ours.parameters(), stock.parameters(), strict=True):
        assert torch.equal(mine, theirs)


def test_a_seed_gives_the_same_parameters_as_in_stock(two):
    two.run(same_start)


def example():
    torch.compiler.set_stance("force_eager")
    leave_layout()
    return megatron_gpt.train(tp=2, steps=20)


@pytest.mark.gpu
@pytest.mark.parametrize("two", ["nccl"], indirect=True)
def test_the_example_learns(two):
    losses = two.run(example)[0]
    assert losses[-1] < losses[0] / 2
