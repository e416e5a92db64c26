"""What a user does to a model, before or after tpo.shard, is run or refused."""

import copy
import re

import numpy
import peft
import pytest
import torch
import transformers
from comparing import expect_all_close, expect_close, gradients_of
from oracle import random_model
from ranks import preload
from sharding import GPT2, LLAMA, VOCABULARY, shard
from torch import nn
from torch.nn.utils import parametrize, prune
from transformers.models.llama import modeling_llama

import tpo
from tpo.models._language import survey_language_model

preload("peft", "transformers.models.llama.modeling_llama")

IDS = torch.arange(3, 19).view(2, 8)


class OwnMLP(modeling_llama.LlamaMLP):
    def forward(self, x):
        return super().forward(x).tanh()


class Counting(modeling_llama.LlamaMLP):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) * self.calls


class Noisy(modeling_llama.LlamaMLP):
    def forward(self, x):
        return super().forward(x + torch.randn_like(x))


class Numbered(modeling_llama.LlamaAttention):
    def forward(self, *arguments, **keywords):
        output, weights = super().forward(*arguments, **keywords)
        return output / (1 + self.layer_idx), weights


class Branching(modeling_llama.LlamaMLP):
    def forward(self, x):
        return super().forward(x) * (2 if x.sum() > 0 else 3)


class HalfGradient(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return gradient / 2


halve_gradient = HalfGradient.apply


def damp(_module, _inputs, output):
    return halve_gradient(output)


def straight_through(_module, _inputs, output):
    return output + (output.bfloat16().float().sign() - output).detach()


def own_attention(module, query, *arguments, **keywords):
    return modeling_llama.eager_attention_forward(module, 2 * query.tanh(), *arguments, **keywords)


def mlp(model):
    return model.model.layers[1].mlp


def ignore(*_):
    pass


RECORDED = []


def record(_module, _inputs, output):
    RECORDED.append(1)
    return 2 * output


STEERING = torch.linspace(-1, 1, 64)
TRAINED_STEERING = torch.ones(64, requires_grad=True)


def use_own_attention(model, patch):
    patch.setitem(transformers.AttentionInterface._global_mapping, "own", own_attention)
    masks = transformers.AttentionMaskInterface._global_mapping
    patch.setitem(masks, "own", masks["eager"])
    model.config._attn_implementation = "own"


def hook_everything(_, patch):
    patch.setitem(nn.modules.module._global_forward_hooks, -1, ignore)


def number_layers(model, _):
    for layer in model.model.layers:
        layer.self_attn.__class__ = Numbered


# Each takes the model and a MonkeyPatch, and is refused with its key in the message.
REFUSED = {
    "layers.1.mlp has a hook that changes nothing": lambda m, _: mlp(m).register_forward_hook(
        ignore
    ),
    "lm_head has a hook": lambda m, _: m.lm_head.register_forward_pre_hook(ignore),
    "model.norm has a backward hook": lambda m, _: m.model.norm.register_full_backward_hook(ignore),
    "changes an object outside it": lambda m, _: mlp(m).register_forward_hook(record),
    "a global hook": hook_everything,
    "layers.1.mlp changes its calls": lambda m, _: setattr(mlp(m), "__class__", Counting),
    "randn_like draws random numbers": lambda m, _: setattr(mlp(m), "__class__", Noisy),
    "in Python or NumPy": lambda m, _: mlp(m).register_forward_hook(
        lambda _module, _inputs, output: output * numpy.random.rand()
    ),
    "takes a max over the whole batch": lambda m, _: mlp(m).register_forward_hook(
        lambda _module, _inputs, output: output / output.abs().max()
    ),
    "Branching cannot be exported": lambda m, _: setattr(mlp(m), "__class__", Branching),
    "reads a tensor that needs a gradient": lambda m, _: mlp(m).register_forward_hook(
        lambda _module, _inputs, output: output * TRAINED_STEERING
    ),
    "is_causal is False": lambda m, _: setattr(m.model.layers[0].self_attn, "is_causal", False),
    "writes to a weight": lambda m, _: setattr(m.model.embed_tokens, "max_norm", 1),
    "output_attentions=False": lambda m, _: setattr(m.config, "_output_attentions", True),
}

# These take effect. Those of one group are made together.
EDITS = {
    "modules": [
        lambda m, _: setattr(mlp(m), "__class__", OwnMLP),
        lambda m, _: setattr(mlp(m), "act_fn", nn.Mish()),
        lambda m, _: setattr(m.model.layers[0].mlp, "forward", torch.tanh),
        lambda m, _: setattr(m.model.layers[0].self_attn, "scaling", 1),
        lambda m, _: m.model.rotary_emb.inv_freq.data[1:].mul_(0.5),
        lambda m, _: mlp(m).add_module("extra", nn.Identity()),
    ],
    "hooks": [
        lambda m, _: m.model.layers[0].register_forward_hook(lambda *each: each[2] + STEERING),
        lambda m, _: m.model.norm.register_forward_pre_hook(lambda _, x: x[0].cumsum(1)),
        lambda m, _: mlp(m).act_fn.register_forward_hook(damp),
        lambda m, _: mlp(m).register_forward_hook(straight_through),
        lambda m, _: m.lm_head.register_forward_hook(lambda *each: each[2].clamp_(max=1)),
    ],
    "patches": [
        use_own_attention,
        lambda _, patch: patch.setattr(modeling_llama, "rotate_half", torch.neg),
        lambda _, patch: patch.setattr(nn.functional, "silu", lambda x, **_: x.sin()),
    ],
    "numbers": [number_layers, lambda m, _: setattr(m.config, "is_causal", False)],
}


def check_edits(name, is_before):
    original = random_model(LLAMA)
    model = None if is_before else shard(original, "cpu")
    with pytest.MonkeyPatch.context() as patch:
        for each in [original] if is_before else [original, model]:
            each(IDS)
            for edit in EDITS[name]:
                edit(each, patch)
        expect_same(model or shard(original, "cpu"), original)


@pytest.mark.parametrize("is_before", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("name", EDITS)
def test_edited_code_is_compiled(two_ranks, name, is_before):
    two_ranks.run(check_edits, name, is_before)


def check_each_edit_is_noticed():
    model = shard(random_model(LLAMA), "cpu")
    with pytest.MonkeyPatch.context() as patch:
        for edit in (each for group in EDITS.values() for each in group):
            survey = survey_language_model(model, transformers.LlamaForCausalLM)
            assert survey.is_current()
            edit(model, patch)
            assert not survey.is_current()
            assert survey_language_model(model, survey.scope.kind).digest != survey.digest


def test_each_edit_is_noticed(two_ranks):
    two_ranks.run(check_each_edit_is_noticed)


def check_added_parameters():
    original = random_model(LLAMA)
    original.lm_head.bias = nn.Parameter(torch.randn(VOCABULARY))
    prune.l1_unstructured(original.model.layers[0].self_attn.o_proj, "weight", 0.5)
    parametrize.register_parametrization(original.model.norm, "weight", nn.Tanh())
    expect_same(shard(original, "cpu"), original)
    original = random_model(LLAMA)
    config = peft.LoraConfig(
        r=4, lora_alpha=12, target_modules="all-linear", init_lora_weights=False
    )
    peft.inject_adapter_in_model(config, original)
    model = shard(original, "cpu")
    expect_same(model, original)
    assert not tpo.report(model).calls


def test_adapters_and_parametrizations_from_before_are_compiled(two_ranks):
    two_ranks.run(check_added_parameters)


def check_refused(is_before):
    original = random_model(LLAMA)
    sharded, missed = shard(original, "cpu"), []
    for message, change in REFUSED.items():
        model = copy.deepcopy(original if is_before else sharded)
        model(IDS)
        with pytest.MonkeyPatch.context() as patch:
            change(model, patch)
            try:
                (shard(model, "cpu") if is_before else model)(IDS)
                missed.append(message)
            except (tpo.ArgumentError, tpo.CompileError) as error:
                missed += [] if message in str(error) else [f"{message}, in {error}"]
    assert not missed, missed
    expect_same(sharded, original)


@pytest.mark.parametrize("is_before", [True, False], ids=["before", "after"])
def test_what_no_plan_would_follow_is_refused(two_ranks, is_before):
    two_ranks.run(check_refused, is_before)


def expect_same(model, original, **keywords):
    losses = []
    for each in (model, original):
        each.zero_grad()
        losses.append(each(IDS, labels=IDS, **keywords).loss)
        losses[-1].backward()
    expect_close(*(torch.tensor(each.item()) for each in losses), torch.float32, "loss")
    gradients = tpo.full_state_dict(model, gradients=True)
    expect_all_close(gradients, gradients_of(original), torch.float32)


def smoothed(logits, labels, vocab_size, smoothing=0.3, **_):
    logits, labels = logits[:, :-1].reshape(-1, vocab_size), labels[:, 1:].flatten()
    return nn.functional.cross_entropy(logits, labels, label_smoothing=smoothing)


def triple_loss(_module, _inputs, output):
    output.loss = 3 * output.loss


def drop_last_layer(model):
    del model.model.layers[-1]
    model.config.num_hidden_layers -= 1


def share_a_layer(model):
    model.model.layers[1].mlp = model.model.layers[0].mlp


def tie(model):
    model.lm_head.weight = model.model.embed_tokens.weight


FOLLOWED = [
    lambda m: setattr(m, "loss_function", smoothed),
    lambda m: m.register_forward_hook(triple_loss),
    lambda m: setattr(m.config, "pad_token_id", 5),
    lambda m: setattr(m.model.embed_tokens, "padding_idx", 7),
    lambda m: setattr(m.config, "tie_word_embeddings", True),
    lambda m: setattr(m.config, "attention_dropout", 0.5),
    lambda m: m.config.update({"sliding_window": 2, "layer_types": ["sliding_attention"] * 2}),
    lambda m: m.gradient_checkpointing_enable(),
    lambda m: m.model.layers.append(m.model.layers.pop(0)),
    drop_last_layer,
    share_a_layer,
    tie,
]


def check_followed(is_before):
    for change in FOLLOWED:
        original = random_model(LLAMA).train()
        original.config.use_cache = False
        if is_before:
            change(original)
        model = shard(original, "cpu")
        if not is_before:
            model(IDS)
            change(model)
            change(original)
        expect_same(model, original)


@pytest.mark.parametrize("is_before", [True, False], ids=["before", "after"])
def test_what_a_plan_can_follow_is_run(two_ranks, is_before):
    two_ranks.run(check_followed, is_before)


class Regularized(transformers.LlamaForCausalLM):
    def forward(self, *arguments, **keywords):
        output = super().forward(*arguments, **keywords)
        output.loss = output.loss + output.logits.square().mean()
        return output

    def penalize(self, _module, _inputs, output):
        output.loss = output.loss + 0.01 * sum(each.square().sum() for each in self.decayed)


class Reaching(transformers.LlamaForCausalLM):
    def forward(self, input_ids):
        return self.lm_head(2 * self.model(input_ids).last_hidden_state)


def check_subclasses():
    original = random_model(LLAMA)
    original.__class__ = Regularized
    original.decayed = [mlp(original).up_proj.weight, original.model.norm.weight]
    original.register_forward_hook(original.penalize)
    model = shard(original, "cpu")
    assert isinstance(model, Regularized)
    expect_same(model, original)
    assert type(type(model)(model.config)) is Regularized
    original.register_forward_hook(lambda *_: original.lm_head.weight.sum())
    with pytest.raises(tpo.ArgumentError, match="holds on to the original model"):
        shard(original, "cpu")
    original = random_model(LLAMA)
    original.__class__ = Reaching
    expect_close(shard(original, "cpu")(IDS), original(IDS), torch.float32)


def test_a_subclass_of_the_model_runs_its_own_forward_pass(two_ranks):
    two_ranks.run(check_subclasses)


class Penalty:
    def __init__(self, model):
        self.model = model

    def __call__(self, _module, _inputs, output):
        output.loss = output.loss + self.model.lm_head.weight.square().sum()

    def loss(self, logits, **_):
        return logits.mean() + self.model.lm_head.weight.square().sum()


def check_reach_for_the_original(is_hook):
    original = random_model(LLAMA)
    penalty = Penalty(original)
    if is_hook:
        original.register_forward_hook(penalty)
    else:
        original.loss_function = penalty.loss
    model = shard(original, "cpu")
    with pytest.raises(tpo.ArgumentError, match="uses the original model's parameters"):
        model(IDS, labels=IDS)
    expected = original(IDS, labels=IDS).loss
    penalty.model = model
    expect_close(model(IDS, labels=IDS).loss, expected, torch.float32)


@pytest.mark.parametrize("is_hook", [True, False], ids=["hook", "loss"])
def test_no_gradient_goes_to_the_original_model(two_ranks, is_hook):
    two_ranks.run(check_reach_for_the_original, is_hook)


def rescue(gate, up):
    """Only a few features ever get so large, and they all lie on one rank."""
    return gate * up if gate.max() > 50 else gate.tanh()


class Rescuing(modeling_llama.LlamaMLP):
    def forward(self, x):
        return self.down_proj(rescue(self.gate_proj(x), self.up_proj(x)))


def check_branch():
    original = random_model(LLAMA)
    mlp(original).__class__ = Rescuing
    mlp(original).gate_proj.bias.data[0] = 60
    expect_same(shard(original, "cpu"), original)


def test_a_branch_that_random_values_never_take_is_followed(two_ranks):
    two_ranks.run(check_branch)


def check_array():
    original, scales = random_model(LLAMA), numpy.array([2.0])
    mlp(original).register_forward_hook(lambda *each: each[2] * float(scales[0]))
    model = shard(original, "cpu")
    model(IDS)
    scales[0] = 3
    expect_same(model, original)


def test_a_write_to_an_array_that_the_code_reads_is_followed(two_ranks):
    two_ranks.run(check_array)


def check_untying():
    original = random_model(LLAMA)
    tie(original)
    model = shard(original, "cpu")
    model(IDS)
    for each in (model, original):
        each.lm_head.weight = nn.Parameter(2 * each.lm_head.weight.detach())
    expect_same(model, original)


def test_a_head_may_be_untied_afterwards(two_ranks):
    two_ranks.run(check_untying)


def check_parameters():
    original = random_model(LLAMA)
    model = shard(original, "cpu")
    for each in (model, original):
        mlp(each).up_proj.weight.register_hook(lambda gradient: 2 * gradient)
        each.to("cpu").loss_function = smoothed
    expect_same(model, original, smoothing=0.1)
    with pytest.raises(tpo.ArgumentError, match=r"up_proj\.weight has a hook; register it on"):
        shard(original, "cpu")
    model.lm_head.weight = nn.Parameter(torch.zeros(VOCABULARY, 64))
    with pytest.raises(tpo.ArgumentError, match=re.escape("lm_head.weight must be a DTensor")):
        model(IDS)


def test_hooks_on_parameters_and_arguments_of_a_loss(two_ranks):
    two_ranks.run(check_parameters)


def check_dropout():
    original = random_model(GPT2)
    model = shard(original, "cpu").train()
    expect_same(model, original)
    model.transformer.h[1].mlp.dropout.p = 0.1
    with (
        torch.no_grad(),
        pytest.raises(tpo.CompileError, match=r"h\.1\.mlp\.dropout has a dropout of 0\.1"),
    ):
        model(IDS)
    expect_same(model.eval(), original)


def test_dropout_follows_the_modules(two_ranks):
    two_ranks.run(check_dropout)


def check_recompute():
    model = shard(random_model(LLAMA), "cpu").train()
    sizes = []
    for switch in (model.gradient_checkpointing_enable, model.gradient_checkpointing_disable):
        switch()
        model(IDS, labels=IDS)
        sizes.append(model.current_plans()[0].saved_bytes(0, tpo.Batch([300])))
    assert sizes[0] < sizes[1] / 2


def test_gradient_checkpointing_takes_effect_after_sharding(two_ranks):
    two_ranks.run(check_recompute)
