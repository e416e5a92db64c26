"""An edited model runs as in stock Megatron, or is refused by name.

A function without `test_` runs on every rank.
"""

import contextlib
import functools
from unittest import mock

import pytest
import ranks
import torch
import torch.distributed as dist
from torch.nn.utils import parametrize, prune
from torch.utils.checkpoint import checkpoint

pytest.importorskip("megatron.core", reason="megatron-core is not installed")

from megatron.core.models.gpt import GPTModel
from megatron.core.transformer import TransformerLayer, attention
from megatron.core.transformer.mlp import MLP
from megatron_gpt import Trainer, pack
from megatron_twins import (
    ROPE,
    build,
    build_twins,
    config_of,
    draw_step,
    expect_alike,
    pad,
    tiny,
    tolerance,
    use_layout,
)

import tpo.megatron
from tpo.megatron import SettingError

ranks.preload(__name__)

#: Layers that differ, so that one which runs in another's place shows.
THREE_LAYERS = {"num_layers": 3, "window_size": (7, 0), "window_attn_skip_freq": 2}
RECOMPUTE = {
    "recompute_granularity": "full",
    "recompute_method": "block",
    "recompute_num_layers": 2,
}


class Wrapper(torch.nn.Module):
    def __init__(self, block, call, *inner):
        super().__init__()
        self.config, self.call, self.inner = block.config, call, torch.nn.ModuleList(inner)

    def forward(self, hidden_states, **others):
        return self.call(hidden_states, others)


def bend(result):
    return result[0] + result[0].sin(), result[1]


def forward_hook(block):
    block.layers[1].register_forward_hook(lambda _, __, result: bend(result))


def forward_pre_hook(block):
    def hook(_, arguments, keywords):
        if arguments:
            return (arguments[0].tanh(),), keywords
        return arguments, {**keywords, "hidden_states": keywords["hidden_states"].tanh()}

    block.layers[1].register_forward_pre_hook(hook, with_kwargs=True)


def hook_on_both_ends(block):
    def hook(_, arguments, keywords, result):
        return result[0] - (arguments[0] if arguments else keywords["hidden_states"]) / 2, None

    block.layers[1].register_forward_hook(hook, with_kwargs=True)
    block.layers[2].register_forward_hook(lambda _, __, result: bend(result))


def hook_on_positional_input(block):
    """Some releases pass the hidden states by position, where a plain hook sees them."""
    block.layers[1].register_forward_hook(lambda _, given, result: (result[0] + sum(given), None))


def backward_hook(block):
    block.layers[1].register_full_backward_pre_hook(lambda _, given: (3 * given[0], None))


def delete_last(block):
    del block.layers[-1]
    block.num_layers_per_pipeline_rank -= 1


def delete_first(block):
    del block.layers[0]
    block.num_layers_per_pipeline_rank -= 1


def reorder(block):
    block.layers = torch.nn.ModuleList(block.layers[index] for index in (1, 2, 0))


def repeat(block):
    block.layers[2] = block.layers[1]


def skip(block):
    block.layers[1] = Wrapper(block, lambda hidden, _: (hidden.flip(2), None))


def wrap(block):
    layer = block.layers[1]
    block.layers[1] = Wrapper(block, lambda hidden, others: bend(layer(hidden, **others)), layer)


def torch_checkpoint(block):
    layer = block.layers[1]
    block.layers[1] = Wrapper(
        block,
        lambda hidden, others: checkpoint(layer, hidden, use_reentrant=False, **others),
        layer,
    )


def replace_forward(block):
    forward = block.layers[1].forward
    block.layers[1].forward = lambda *given, **keywords: bend(forward(*given, **keywords))


def own_loop(block):
    def forward(hidden_states, **others):
        for layer in block.layers:
            hidden_states, _ = bend(layer(hidden_states, **others))
        return block.final_layernorm(hidden_states)

    block.forward = forward


def replace_parameter(block):
    norm = block.layers[1].input_layernorm
    norm.weight = torch.nn.Parameter(2 * norm.weight.detach())


def share_parameter(block):
    block.layers[2].mlp.linear_fc1.weight = block.layers[0].mlp.linear_fc1.weight


def recompute_later(block):
    vars(block.config).update(RECOMPUTE)


def edited(edit, settings):
    use_layout(2)
    models = build_twins(tiny(**THREE_LAYERS, **settings))
    padded, packed = draw_step(1, longest=24)
    assert any(len(batch["labels"]) > 1 for batch in padded)
    models[1](**packed[0])
    for model in models:
        edit(model.decoder)
    trainers = list(map(Trainer, models))
    for layout in (pack, pad):
        expect_alike(*trainers, draw_step(1, longest=24, ours=layout))


EDITS = [
    *(forward_hook, forward_pre_hook, backward_hook, delete_last, delete_first, reorder, repeat),
    *(hook_on_both_ends, skip, wrap, torch_checkpoint, replace_forward, own_loop),
    *(replace_parameter, share_parameter, recompute_later, hook_on_positional_input),
]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_block_matches_stock(two, edit):
    two.run(edited, edit, {})


@pytest.mark.parametrize("edit", [forward_hook, delete_first, wrap])
def test_an_edited_block_matches_stock_when_recomputed(two, edit):
    two.run(edited, edit, RECOMPUTE)


def hook_for_a_while():
    use_layout(2)
    stock, ours = build_twins(tiny(**THREE_LAYERS))
    batch, seen = pad([torch.arange(9), torch.arange(20, 27), torch.arange(40, 44)], 2), []

    def ends_of_runs():
        ours(**batch)
        return [layer.executable is not None for layer in ours.decoder.layers]

    for model in (stock, ours):
        with model.decoder.layers[0].register_forward_hook(lambda *call: seen.append(call[2][0])):
            model(**batch)
            if model is ours:
                assert ends_of_runs() == [True, False, True]
    expected = seen[0].chunk(2)[dist.get_rank()]
    assert (seen[1] - expected).norm() <= tolerance() * expected.norm()
    assert ends_of_runs() == [False, False, True]

    with torch.compiler.set_stance("default"):
        ours.decoder.compile(backend="eager")
        assert ends_of_runs() == [False, False, True]


def test_a_hook_sees_its_layers_rows_and_splits_the_run_only_while_it_is_there(two):
    two.run(hook_for_a_while)


def hook_on_one_rank():
    use_layout(2)
    model = build(tiny(), layers_per_call=1)
    documents, seen, positional = [torch.arange(9), torch.arange(20, 27)], [], []
    first, last = model.decoder.layers

    def call(layer, batch):
        with contextlib.ExitStack() as stack:
            if dist.get_rank() == 0:
                stack.enter_context(layer.register_forward_hook(lambda *_: seen.append(layer)))
            return model(**batch)

    packed, padded = pack(documents, 2), pad(documents, 2)
    assert torch.equal(call(first, packed), model(**packed))
    with last.register_forward_hook(lambda _, given, __: positional.extend(given)):
        model(**padded)
    batch = packed if positional else padded  # A hook that sees an input needs it in its order.
    assert torch.equal(call(last, batch), model(**batch))
    assert seen == ([] if dist.get_rank() else [first, last])
    with pytest.raises(tpo.MismatchError, match=r"Hooks on layers, .* ranks need the same"):
        call(first, padded)
    last.executable.group.reset()


def test_a_hook_on_one_rank_runs_if_the_plans_stay_alike_and_is_named_if_not(two):
    two.run(hook_on_one_rank)


def recomputed_runs():
    use_layout(2)
    settings = {**RECOMPUTE, "recompute_method": "uniform", "num_layers": 4}
    model = build(tiny(**settings))
    model(**pack([torch.arange(9)], 2))
    return [layer.executable is not None for layer in model.decoder.layers]


def test_the_recomputing_loop_runs_each_stretch_as_one_plan(two):
    assert two.run(recomputed_runs)[0] == [False, True, False, True]


def inner_edits():
    use_layout(2)
    model, batch = build(tiny()), pack([torch.arange(9)], 2)
    expected, layer = model(**batch), model.decoder.layers[0]
    mlp, heads, patch = layer.mlp, layer.self_attention, pytest.MonkeyPatch()

    def refuse(message):
        with pytest.raises(SettingError, match=f"cannot honour {message}"):
            model(**batch)

    for path in ("mlp", "input_layernorm", "self_attention.core_attention", "mlp.linear_fc1"):
        for kind in ("forward_pre", "forward", "full_backward_pre", "full_backward"):
            with getattr(layer.get_submodule(path), f"register_{kind}_hook")(lambda *_: None):
                refuse(f"a hook on {path},")
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: None):
        refuse("a hook on all modules")

    def wrapped(function):
        return functools.wraps(function)(lambda *arguments: 2 * function(*arguments))

    for owner, name, value, message in [
        (mlp, "linear_fc1", torch.nn.Sequential(), "the Sequential that replaced mlp.linear_fc1"),
        (layer, "mlp", model.decoder.layers[1].mlp, "the MLP that replaced mlp"),
        (mlp, "activation_func", torch.tanh, "a change to mlp.activation_func"),
        (mlp.linear_fc1, "bias", layer.input_layernorm.weight, "a change to mlp.linear_fc1.bias"),
        (layer, "hidden_dropout", 0.1, "a change to hidden_dropout"),
        (layer, "config", config_of(tiny()), "a change to config"),
        (layer.input_layernorm, "eps", 0.1, "a change to input_layernorm.eps"),
        (heads.core_attention, "softmax_scale", 1, "a change to .*core_attention.softmax_scale"),
        (heads.core_attention.attention_dropout, "p", 0.1, "a change to .*attention_dropout.p"),
        (MLP, "forward", wrapped(MLP.forward), "a replaced MLP.forward"),
        (TransformerLayer, "forward", torch.no_grad()(lambda: 0), "a replaced TransformerLayer.f"),
        (attention, "apply_rotary_pos_emb", lambda: 0, "a replaced .*apply_rotary_pos_emb"),
        (model.config, "layernorm_epsilon", 0.1, "settings .*\n  layernorm_epsilon=0.1: it was"),
        (model.config, "activation_func_clamp_value", 7, "settings .*\n  activation_func_clamp"),
        (model, "rotary_pos_emb", build(tiny(), {**ROPE, "rotary_base": 9}).rotary_pos_emb, None),
    ]:
        with patch.context() as undoing:
            undoing.setattr(owner, name, value)
            with pytest.raises(SettingError, match=message or "rotary angles differ"):
                model(**batch)
    with mock.patch.object(mlp.linear_fc2, "forward"):
        refuse("a replaced mlp.linear_fc2.forward")
    with mock.patch.object(layer, "_forward_mlp"):
        refuse("a replaced _forward_mlp")
    with pytest.raises(SettingError, match="a call of a layer's inner module"):
        layer.input_layernorm(expected)
    assert torch.equal(model(**batch), expected)

    prune.l1_unstructured(mlp.linear_fc2, "weight", 0.5)
    refuse("a hook on mlp.linear_fc2")
    parametrize.register_parametrization(mlp.linear_fc1, "weight", torch.nn.Tanh())
    refuse("a change to mlp.linear_fc1.__class__")
    del layer.pre_mlp_layernorm
    refuse("a change to pre_mlp_layernorm")


def test_an_edit_inside_a_layer_is_refused_by_name(two):
    two.run(inner_edits)


def edits_before_building():
    use_layout(2)
    stock, batch = build(tiny(layernorm_epsilon=0.1), stock=True), pad([torch.arange(9)])
    config = config_of(tiny())
    spec = tpo.megatron.block_spec(config, max_tokens=256, strategy="serial", **ROPE)

    def make():
        return GPTModel(config, spec, stock.vocab_size, 64, **ROPE).cuda()

    make()
    config.layernorm_epsilon = 0.1
    ours = make()
    ours.load_state_dict(stock.state_dict())
    assert torch.allclose(ours(**batch), stock(**batch), rtol=tolerance())

    config.attention_dropout = 0.1
    with pytest.raises(SettingError, match=r"attention_dropout=0\.1: set it to 0"):
        make()
    config.attention_dropout = 0.0
    mlp = spec.layer_specs[0].submodules.mlp
    getattr(mlp, "keywords", vars(mlp))["submodules"].linear_fc1 = torch.nn.Linear
    with pytest.raises(SettingError, match="a layer spec whose submodules or dropout were edited"):
        make()


def test_a_config_or_a_spec_may_be_edited_before_the_model_is_built(two):
    two.run(edits_before_building)
