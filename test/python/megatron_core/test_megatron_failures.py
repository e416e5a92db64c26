"""Ranks that fall out of step, and what a failure leaves of a Megatron job.

A function without `test_` runs on every rank.
"""

import contextlib
import copy

import pytest
import ranks
import torch
import torch.distributed as dist

pytest.importorskip("megatron.core", reason="megatron-core is not installed")

from megatron.core import parallel_state
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron_gpt import Trainer, pack
from megatron_twins import F16, PIPELINE, build, draw_step, tiny, use_layout

import tpo.megatron

ranks.preload(__name__)


def mismatch_and_reset():
    use_layout(2)
    model = build(tiny(), group=parallel_state.get_tensor_model_parallel_group())
    batch = pack([torch.arange(9)], 2)
    expected, group = model(**batch), model.decoder.layers[-1].executable.group
    assert "decoder.layers.1: overlap gains" in str(tpo.report(model))
    with pytest.raises(tpo.MismatchError, match="rank 1 passed another batch"):
        model(**pack([torch.arange(4 + dist.get_rank()), torch.arange(6 - dist.get_rank())], 2))
    group.reset()
    assert torch.equal(model(**batch), expected)
    assert torch.equal(build(tiny(), group=group)(**batch), expected)


def test_a_model_runs_again_after_its_group_is_reset(two):
    two.run(mismatch_and_reset)


def out_of_step():
    use_layout(2)
    first, second = (build(tiny(), seed=seed) for seed in (1, 2))
    group, is_odd = first.decoder.layers[-1].executable.group, dist.get_rank() == 1
    hidden = torch.ones(4, 1, 64, dtype=first.config.params_dtype).cuda().requires_grad_()

    def call(model, **others):
        return model.decoder(hidden, None, rotary_pos_emb=model.rotary_pos_emb(8), **others)

    @contextlib.contextmanager
    def mismatch(message):
        with pytest.raises(tpo.MismatchError, match=message):
            yield
        group.reset()
        assert torch.equal(call(first), expected)

    expected = call(first)
    with mismatch("called another module"):
        call(second if is_odd else first)
    with mismatch("called another module"):
        first.decoder.layers[is_odd](hidden, rotary_pos_emb=first.rotary_pos_emb(8))
    with mismatch("skipped a call"):
        if is_odd:
            with pytest.raises(tpo.megatron.SettingError):
                call(first, attention_bias=hidden)
        call(first)
    with mismatch("same batches in the same order"):
        [call(first), call(first)][is_odd].sum().backward()


def test_ranks_that_fall_out_of_step_are_told(two):
    two.run(out_of_step)


def break_group(layer):
    """As a failure on the GPU does, it leaves the host none the wiser."""
    group = layer.executable.group
    with pytest.raises(tpo.MismatchError):
        group.barrier((group.rank, 0))
    return group


def state_of(trainer):
    state = [list(chunk.parameters()) for chunk in trainer.chunks]
    for each in trainer.optimizer.chained_optimizers:
        if not each.is_stub_optimizer:
            state += [each.get_parameters(), list(each.optimizer.state.values())]
        state.append(each.get_loss_scale())
    return copy.deepcopy(torch.utils._pytree.tree_map(torch.Tensor.detach, state))


def failed_step(stages, settings, is_distributed, is_frozen):
    """The last two ranks fail. The first two are their replica, or the stage before them."""
    use_layout(2, stages)
    settings = tiny(**settings)
    if stages > 1:
        settings |= {**PIPELINE, "pipeline_dtype": settings["params_dtype"]}
    model, fails = build(settings), dist.get_rank() >= 2
    model.requires_grad_(fails or not is_frozen)
    trainer = Trainer(model, use_distributed_optimizer=is_distributed)
    options = OptimizerConfig(
        lr=1e-3,
        fp16=model.config.fp16,
        params_dtype=model.config.params_dtype,
        initial_loss_scale=4,
        hysteresis=1,
        use_distributed_optimizer=is_distributed,
    )
    trainer.optimizer = get_megatron_optimizer(options, trainer.chunks)
    _, batches = draw_step(1, longest=12)
    trainer.step(batches)
    before = state_of(trainer)

    def expect_refusal():
        with pytest.raises(tpo.GroupError, match="the optimizer's step is refused"):
            trainer.optimizer.step()
        torch.testing.assert_close(state_of(trainer), before, rtol=0, atol=0)

    trainer.accumulate(batches)
    for weight in model.parameters():
        if weight.requires_grad and model.config.fp16:
            weight.main_grad.fill_(torch.nan)
    group = break_group(model.decoder.layers[-1]) if fails else None
    expect_refusal()
    if fails:
        group.reset()
    if not model.config.fp16:
        expect_refusal()

    trainer.accumulate(batches)
    assert trainer.optimizer.step()[0]
    is_same = all(map(torch.equal, model.parameters(), before[0]))
    assert is_same == (is_frozen and not fails)


@pytest.mark.parametrize(
    ("stages", "settings", "is_distributed", "is_frozen"),
    [
        (1, {}, True, False),
        (1, {}, False, False),
        (2, {}, True, False),
        (2, F16, False, False),
        (2, {"pipeline_model_parallel_layout": "E|ttL"}, False, False),
        (2, {}, False, True),
    ],
    ids=["distributed", "replicas", "stages", "f16", "no layers", "frozen stage"],
)
def test_a_failure_reaches_no_ranks_weights(four, stages, settings, is_distributed, is_frozen):
    four.run(failed_step, stages, settings, is_distributed, is_frozen)


def nan_from_another_stage():
    use_layout(2, 2)
    settings = tiny(**PIPELINE)
    model = build({**settings, "pipeline_dtype": settings["params_dtype"]})
    trainer, optimizer = Trainer(model), torch.optim.SGD(model.parameters(), lr=1e-3)

    def step():
        trainer.accumulate(draw_step(1, longest=12)[1])
        for weight in model.parameters():
            weight.grad = weight.main_grad.to(weight.dtype, copy=True)
        try:
            optimizer.step()
        finally:
            optimizer.zero_grad()

    factor = torch.nan if parallel_state.is_pipeline_last_stage() else 1
    with (
        model.decoder.register_forward_hook(lambda *call: call[2] * factor),
        pytest.raises(tpo.PeerError, match="gradients are NaN, as after a failed call"),
    ):
        step()
    step()
    assert all(weight.isfinite().all() for weight in model.parameters())


def test_pytorchs_optimizer_refuses_nan_from_another_stage(four):
    four.close()  # A process remembers its latest failure, and would blame that.
    four.run(nan_from_another_stage)
