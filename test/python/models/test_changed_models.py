"""What a user does to a model, before or after tpo.shard, is run or refused."""

import copy
import re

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
from transformers.activations import ACT2FN
from transformers.models.llama import modeling_llama

import tpo

preload("peft", "transformers.models.llama.modeling_llama")

IDS = torch.arange(3, 19).view(2, 8)


class OwnMLP(modeling_llama.LlamaMLP):
    def forward(self, x):
        return super().forward(x).tanh()


def own_attention(*arguments, **keywords):
    return modeling_llama.eager_attention_forward(*arguments, **keywords)


def mlp(model):
    return model.model.layers[1].mlp


def ignore(*_):
    pass


def use_own_attention(model, patch):
    patch.setitem(transformers.AttentionInterface._global_mapping, "own", own_attention)
    model.config._attn_implementation = "own"


def hook_everything(_, patch):
    patch.setitem(nn.modules.module._global_forward_hooks, -1, ignore)


def adapt(model, **options):
    peft.inject_adapter_in_model(peft.LoraConfig(r=4, **options), model)


# Each takes the model and a MonkeyPatch, and is refused with its key in the message.
REFUSED = {
    "layers.1.mlp is a OwnMLP": lambda m, _: setattr(mlp(m), "__class__", OwnMLP),
    "mlp.act_fn is a Tanh": lambda m, _: setattr(mlp(m), "act_fn", nn.Tanh()),
    "mlp.forward was replaced": lambda m, _: setattr(mlp(m), "forward", torch.tanh),
    "layers.1.mlp has a hook": lambda m, _: mlp(m).register_forward_hook(ignore),
    "lm_head has a hook": lambda m, _: m.lm_head.register_forward_pre_hook(ignore),
    "model.norm has a hook": lambda m, _: m.model.norm.register_full_backward_hook(ignore),
    "a global hook": hook_everything,
    "model.layers.1 is missing": lambda m, _: m.model.layers.pop(1),
    "model.layers.1 was added": lambda m, _: setattr(m.config, "num_hidden_layers", 1),
    "mlp.extra was added": lambda m, _: mlp(m).add_module("extra", nn.Identity()),
    "lm_head.bias is [101], but by the config absent": lambda m, _: setattr(
        m.lm_head, "bias", nn.Parameter(torch.ones(101))
    ),
    "up_proj is a ParametrizedLinear": lambda m, _: parametrize.register_parametrization(
        mlp(m).up_proj, "weight", nn.Identity()
    ),
    "down_proj has a hook": lambda m, _: prune.identity(mlp(m).down_proj, "weight"),
    "q_proj is a peft.tuners.lora.layer.Linear": lambda m, _: adapt(m, target_modules=["q_proj"]),
    "v_proj is a ParamWrapper": lambda m, _: adapt(
        m, target_modules=[], target_parameters=["v_proj.weight"]
    ),
    "scaling is 1, but": lambda m, _: setattr(m.model.layers[0].self_attn, "scaling", 1),
    "is_causal is False": lambda m, _: setattr(m.model.layers[0].self_attn, "is_causal", False),
    "max_norm is 1": lambda m, _: setattr(m.model.embed_tokens, "max_norm", 1),
    "inv_freq is not what": lambda m, _: m.model.rotary_emb.inv_freq.data.mul_(0.5),
    "rotary_emb.inv_freq is not": lambda m, _: m.config.rope_parameters.update(rope_theta=99.0),
    "variance_epsilon is 1e-05, but by the config 0.1": lambda m, _: setattr(
        m.config, "rms_norm_eps", 0.1
    ),
    "but by the config a ReLU": lambda m, _: setattr(m.config, "hidden_act", "relu"),
    "is 101, but by the config 102": lambda m, _: setattr(m.config, "vocab_size", 102),
    "is_causal": lambda m, _: setattr(m.config, "is_causal", False),
    "output_hidden_states=False": lambda m, _: setattr(m.config, "output_hidden_states", True),
    "the attention 'own'": use_own_attention,
    "LlamaMLP.forward comes from test_changed_models": lambda _, patch: patch.setattr(
        modeling_llama.LlamaMLP, "forward", OwnMLP.forward
    ),
    "LlamaForCausalLM.forward comes from": lambda _, patch: patch.setattr(
        modeling_llama.LlamaForCausalLM, "forward", ignore
    ),
    "rotate_half comes from": lambda _, patch: patch.setattr(modeling_llama, "rotate_half", ignore),
}


def scale_by_width(self, *arguments, construct=modeling_llama.LlamaAttention.__init__, **keywords):
    construct(self, *arguments, **keywords)
    self.scaling = 1 / self.head_dim


def check_patched_construction():
    config = LLAMA | {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}}
    tables = transformers.modeling_rope_utils.ROPE_INIT_FUNCTIONS
    for message, change in {
        "does not compute silu": lambda p: p.setitem(ACT2FN, "silu", nn.ReLU),
        "the rope scaling 'linear' comes from": lambda p: p.setitem(
            tables, "linear", lambda *_: (torch.ones(8), 1.0)
        ),
        "LlamaAttention.__init__ comes from": lambda p: p.setattr(
            modeling_llama.LlamaAttention, "__init__", scale_by_width
        ),
    }.items():
        with pytest.MonkeyPatch.context() as patch:
            change(patch)
            original = random_model(config)
            with pytest.raises(tpo.ArgumentError, match=message):
                shard(original, "cpu")
        with pytest.raises(tpo.ArgumentError, match="would not follow"):
            shard(original, "cpu")
    expect_same(shard(original := random_model(config), "cpu"), original)


def test_code_that_would_build_the_twin_alike_is_refused(two_ranks):
    two_ranks.run(check_patched_construction)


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
    with pytest.raises(tpo.ArgumentError, match="cannot be called alone"):
        shard(original, "cpu")(IDS)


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
    with torch.no_grad(), pytest.raises(tpo.CompileError, match=r"h\.1\.mlp\.dropout\.p is 0\.1"):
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
