"""Outside gradients, and hooks on weights. A function without `test_` runs on every rank."""

import pytest
import ranks
import torch

pytest.importorskip("megatron.core", reason="megatron-core is not installed")

from megatron_gpt import Trainer
from megatron_twins import (
    QWEN,
    build_twins,
    draw_step,
    expect_alike,
    gradients_of,
    tiny,
    tolerance,
    use_layout,
    worst_error,
)

ranks.preload(__name__)


def weights_of(model):
    return list(model.decoder.layers.parameters())


def penalize(model, calls):
    """Adds the layers' squared weights to the losses of those calls for which `calls` is true."""
    remaining = iter(calls)

    def hook(_, __, losses):
        if next(remaining):
            losses = losses.clone()
            losses[0, 0] += 5 * sum(each.float().square().sum() for each in weights_of(model))
        return losses

    model.register_forward_hook(hook)


def penalty(calls, settings, options):
    use_layout(2)
    models = build_twins(tiny(**QWEN, **settings))
    for model in models:
        penalize(model, calls)
    trainers = [Trainer(model, **options) for model in models]
    expect_alike(*trainers, draw_step(1, longest=24, microbatches=len(calls)))


@pytest.mark.parametrize(
    ("calls", "settings", "options"),
    [
        ([True, True], {"add_bias_linear": True}, {}),
        ([False, True, False], {}, {"overlap_grad_reduce": True}),
        (
            [True, False],
            {"recompute_granularity": "full", "recompute_method": "uniform"}
            | {"recompute_num_layers": 2},
            {},
        ),
    ],
    ids=["always", "sometimes", "recomputed"],
)
def test_a_weight_penalty_reaches_main_grad(two, calls, settings, options):
    two.run(penalty, calls, settings, options)


def masked(gradient):
    return gradient * (torch.arange(gradient.shape[-1], device=gradient.device) % 2)


def accumulator_of(weight):
    return torch.autograd.graph.get_gradient_edge(weight).node


def tensor_hook(weight):
    return weight.register_hook(masked)


def post_accumulate_hook(weight):
    def hook(each):
        each.grad = masked(each.grad)

    return weight.register_post_accumulate_grad_hook(hook)


def accumulator_pre_hook(weight):
    return accumulator_of(weight).register_prehook(lambda given: (masked(given[0]),))


def accumulator_hook(weight):
    def hook(_, given):
        weight.main_grad += masked(given[0])

    return accumulator_of(weight).register_hook(hook)


def hooked_weights(register):
    use_layout(2)
    models = build_twins(tiny(**QWEN))
    trainers, batches = list(map(Trainer, models)), draw_step(1, longest=24)
    expect_alike(*trainers, batches)
    handles = [register(weight) for model in models for weight in weights_of(model)]
    expect_alike(*trainers, batches)
    for handle in handles:
        handle.remove()
    expect_alike(*trainers, batches)


@pytest.mark.parametrize(
    "register", [tensor_hook, post_accumulate_hook, accumulator_pre_hook, accumulator_hook]
)
def test_a_hook_on_a_weight_sees_and_changes_its_gradient(two, register):
    two.run(hooked_weights, register)


def other_ways_to_differentiate():
    use_layout(2)
    models, results = build_twins(tiny()), []
    for model, (batch,) in zip(models, draw_step(1, longest=24, microbatches=1), strict=True):
        trainer = Trainer(model)
        first, *_, last = (each for each in weights_of(model) if each.dim() == 2)
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda each: each):
            loss = (trainer.chunks[0](**batch) * batch["loss_mask"]).sum()
        (picked,) = torch.autograd.grad(loss, first, retain_graph=True)
        assert not any(each.main_grad.any() for each in weights_of(model))
        loss.backward(inputs=[last], retain_graph=True)
        loss.backward()
        results.append({"picked": picked.float(), **gradients_of(model.decoder.layers)})
    assert worst_error(results[1], results[0])[0] <= tolerance()

    loss = model(**batch).sum()
    with pytest.raises(ValueError, match="no second derivatives"):
        torch.autograd.grad(loss, first, create_graph=True)
    loss = model(**batch).sum()
    with torch.no_grad():
        first.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_autograd_picks_gradients_and_guards_weights_as_in_stock(two):
    two.run(other_ways_to_differentiate)


def direct_sums():
    """The others would pass if every gradient took the way through autograd."""
    use_layout(2)
    _, model = build_twins(tiny())
    trainer, executable, sums = Trainer(model), model.decoder.layers[-1].executable, []
    backward = executable.backward

    def record(*arguments, **options):
        sums.extend(arguments[-1])
        return backward(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executable, "backward", record)
        trainer.accumulate(draw_step(1, longest=24)[1])
    assert set(map(id, sums)) == {id(each.main_grad) for each in weights_of(model)}


def test_without_hooks_a_plan_adds_to_main_grad_itself(two):
    two.run(direct_sums)
