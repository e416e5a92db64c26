"""tpo.shard on real processes, against transformers."""

import copy
import re

import pytest
import torch
import torch.distributed as dist
from comparing import dtype_for, expect_all_close, expect_close, gradients_of
from oracle import random_examples, random_model, run_transformers
from running import TINY_GEMMA2, TINY_GEMMA3, TINY_PHI
from sharding import GPT2, LLAMA, PHI, QWEN, VOCABULARY, WINDOWED, flattened, shard
from torch.distributed.tensor import DTensor

import tpo

# As in any f16 training. Without it, the gradient of attention's scores underflows.
LOSS_SCALE = 256

# Its norm of K spans the ranks, which hold copies of its two heads.
OLMO2 = {"model_type": "olmo2", "architectures": ["Olmo2ForCausalLM"], "num_key_value_heads": 2}
OLMO2 |= {"eos_token_id": 0}


def check_packed(device, config, frozen, options):
    original, dtype = random_model(config), dtype_for(device)
    for name, parameter in original.named_parameters():
        parameter.requires_grad_(not re.search(frozen, name))
    model = shard(original, device, **options).train()
    assert isinstance(model, type(original))
    assert [(name, type(each)) for name, each in model.named_modules()][1:] == [
        (name, type(each)) for name, each in original.named_modules()
    ][1:]
    assert all(isinstance(each, DTensor) for each in model.parameters())
    assert not any(isinstance(each, DTensor) for each in original.parameters())
    state = tpo.full_state_dict(model)
    assert state.keys() == original.state_dict().keys()
    assert all(torch.equal(state[name], each) for name, each in original.state_dict().items())

    for lengths in ([200, 1, 183], [3]):
        examples = random_examples(lengths, VOCABULARY)
        expected = run_transformers(original, [examples])
        for return_logits in (False, True):
            model.zero_grad()
            output = model(**flattened(examples), return_logits=return_logits)
            (LOSS_SCALE * output.loss).backward()
            for gradient in gradients_of(model).values():
                gradient /= LOSS_SCALE
            expect_close(output.loss, expected.losses[0], dtype, "loss")
            gradients = tpo.full_state_dict(model, gradients=True)
            expect_all_close(gradients, expected.gradients, dtype, f"for {lengths}")
            assert (output.logits is not None) == return_logits
        expect_close(output.logits[0], expected.logits, dtype, "logits")
    norm = torch.nn.utils.clip_grad_norm_(original.parameters(), 0.1)
    expect_close(tpo.clip_grad_norm_(model, 0.1), norm, dtype, "norm")
    expect_all_close(tpo.full_state_dict(model, gradients=True), gradients_of(original), dtype)


@pytest.mark.parametrize(
    ("config", "frozen", "options"),
    [
        (QWEN, "^$", {}),
        (LLAMA, "k_proj|embed|layers.0", {"recompute": "full", "layers_per_call": 1}),
        (GPT2, "^$", {"layers_per_call": 1}),
        (QWEN | OLMO2, "^$", {}),
        (PHI, "^$", {}),
        (WINDOWED, "k_proj.bias", {"layers_per_call": 2}),
        (TINY_GEMMA2 | {"vocab_size": VOCABULARY}, "^$", {"layers_per_call": 1}),
        (TINY_GEMMA3 | {"vocab_size": VOCABULARY}, "^$", {}),
        (TINY_PHI | {"vocab_size": VOCABULARY}, "^$", {}),
        (QWEN, "^$", {"flow": "always"}),
        (WINDOWED, "k_proj.bias", {"flow": "always", "layers_per_call": 2, "recompute": "full"}),
    ],
    ids=[
        "qwen3",
        "llama-frozen",
        "gpt2",
        "olmo2",
        "phi3",
        "qwen2-windows",
        "gemma2",
        "gemma3",
        "phi",
        "qwen3-flow",
        "qwen2-windows-flow",
    ],
)
def test_packed_training(four_ranks, device, slow_cluster, config, frozen, options):
    options = {"cluster": slow_cluster, "strategy": "pipelined", **options}
    four_ranks.run(check_packed, device.name, config, frozen, options)


def check_padded(device):
    original, dtype = random_model(QWEN), dtype_for(device)
    model = shard(original, device)
    ids = torch.randint(VOCABULARY, (4, 12))
    mask = torch.ones_like(ids)
    mask[1, 7:] = mask[2, :5] = mask[3] = 0
    labels = ids.masked_fill((mask == 0) | (mask.cumsum(1) == 1), -100)
    with torch.no_grad():
        expected = original(ids, attention_mask=mask, labels=labels)
        on_device = [each.to(device) for each in (ids, mask, labels)]
        loss = model(*on_device[:2], labels=on_device[2], use_cache=False).loss
        logits = model(ids, mask).logits.cpu()
        nothing = model(ids, 0 * mask, labels=0 * ids - 100, num_items_in_batch=1).loss
    expect_close(loss, expected.loss, dtype, "loss")
    expect_close(logits, expected.logits * mask[..., None], dtype, "logits")
    assert nothing == 0

    # An end-of-text token that is also the padding token keeps its label.
    labels[0], labels[2], labels[1, 7] = -100, -100, ids[1, 7]
    shifted = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=-100)
    with torch.no_grad():
        stopping = original(ids, attention_mask=mask, labels=labels).loss
        expect_close(model(ids, mask, labels=labels).loss, stopping, dtype)
        expect_close(model(ids, mask, shift_labels=shifted).loss, stopping, dtype)
        (last,) = model(ids[:1], logits_to_keep=2, return_dict=False)
    expect_close(last, expected.logits[:1, -2:], dtype)


def test_padded_evaluation(two_ranks, device):
    two_ranks.run(check_padded, device.name)


def check_given_inputs(config):
    original = random_model(config)
    model, ids = shard(original, "cpu"), torch.arange(3, 23).view(2, 10)
    positions = torch.tensor([[5, 6, 7, 9, 9, 9, 20, 21, 40, 41], [1] * 10])
    given = {"position_ids": positions, "attention_mask": torch.ones_like(ids), "labels": ids}
    given |= {"token_type_ids": ids % 2} if config is GPT2 else {}
    torch.manual_seed(1)
    embeddings, results = torch.randn(2, 10, 64), []
    for each in (model, original):
        x = embeddings.clone().requires_grad_()
        loss = each(inputs_embeds=x, **given).loss + each(ids, **given).loss
        loss.backward()
        # Without a mask, a jump starts a sequence.
        logits = each(ids[:1], position_ids=ids[:1] % 7 + 2, use_cache=False).logits
        results.append({"loss": loss, "x": x.grad, "logits": logits})
    expect_all_close(*results, torch.float32)
    gradients = tpo.full_state_dict(model, gradients=True)
    expect_all_close(gradients, gradients_of(original), torch.float32)


@pytest.mark.parametrize("config", [QWEN, GPT2], ids=["qwen3", "gpt2"])
def test_given_embeddings_and_positions(two_ranks, config):
    two_ranks.run(check_given_inputs, config)


def check_meta_device():
    original = random_model(QWEN)
    with torch.device("meta"):
        empty = type(original)(original.config)
    model = shard(empty, "cpu")
    assert all(each.isnan().all() for each in model.parameters())
    tpo.load_full_state_dict(model, original.state_dict())
    ids = torch.arange(9)[None]
    expect_close(model(ids).logits, original(ids).logits, torch.float32)


def test_a_model_from_the_meta_device_takes_a_state(two_ranks):
    two_ranks.run(check_meta_device)


def check_mistakes():
    original, rank = random_model(QWEN), dist.get_rank()
    model, ids = shard(original, "cpu"), torch.arange(8)[None]
    other = copy.deepcopy(original)
    other.model.norm.weight.data += rank
    deeper = random_model(QWEN | {"num_hidden_layers": 1 + rank})
    dropping = shard(random_model(QWEN | {"attention_dropout": 0.1}), "cpu")
    mistakes = {
        "predicted from padding": lambda: model(ids, ids < 5, labels=ids),
        "position_ids and cu_seq_lens_q disagree": lambda: model(
            ids, position_ids=ids, cu_seq_lens_q=torch.tensor([0, 3, 8])
        ),
        "cu_seq_lens_q and cu_seq_lens_k disagree": lambda: model(
            ids, cu_seq_lens_q=[0, 3, 8], cu_seq_lens_k=[0, 8]
        ),
        "lengths and seq_idx disagree": lambda: model(ids, lengths=[8], seq_idx=ids // 4),
        "takes only is_causal=True": lambda: model(ids, is_causal=False),
        "takes only output_attentions=False": lambda: model(ids, output_attentions=True),
        "inputs_embeds must have 64": lambda: model(inputs_embeds=torch.ones(1, 8, 65)),
        "input_ids or inputs_embeds, not both": lambda: model(ids, inputs_embeds=ids[..., None]),
        "cannot be called alone": lambda: model.lm_head(ids),
        "resize the embedding before": lambda: model.resize_token_embeddings(200),
        "is sharded already": lambda: shard(model, "cpu"),
        "layers_per_call must be a positive": lambda: shard(original, "cpu", layers_per_call=0),
        "layers follows from the model": lambda: shard(original, "cpu", layers=1),
        "each block of this model is one": lambda: shard(original.model, "cpu", layers_per_call=2),
        "input_ids holds 101, but the vocabulary has 101 ids": lambda: model(ids + 94),
        "labels holds -1, but": lambda: model(ids, labels=ids - 2),
        "labels must be a tensor of [1, 8], not [8]": lambda: model(ids, labels=ids[0]),
        "input_ids must hold integers": lambda: model(ids.float()),
        "padding between tokens": lambda: model(ids, ids % 2),
        "lengths must add up to the 8 tokens, not to 7": lambda: model(ids, lengths=[3, 4]),
        "lengths holds -1, which is not a count": lambda: model(ids, labels=ids, lengths=[9, -1]),
        "lengths must be a sequence of integers, not 8": lambda: model(ids, lengths=8),
        "add up to the 8 tokens, not to 5": lambda: model(ids, cu_seq_lens_q=[0, 2, 5]),
        "rank 1 holds a model of other shapes than rank 0": lambda: shard(deeper, "cpu"),
        "does not take pixel_values": lambda: model(ids, pixel_values=ids),
        "400 tokens, but the plan was compiled for 384": lambda: model(ids.repeat(50, 1)),
        "rank 1 holds another model.norm.weight than rank 0": lambda: shard(other, "cpu"),
        "Linear has no ModuleList of blocks": lambda: shard(original.lm_head, "cpu"),
        "no_dropout": lambda: dropping.train()(ids, labels=ids),
    }
    for message, mistake in mistakes.items():
        with pytest.raises((tpo.ArgumentError, tpo.CompileError), match=re.escape(message)):
            mistake()
    for each in (model, dropping.eval()):
        expect_close(each(ids, labels=ids).loss, original(ids, labels=ids).loss, torch.float32)


def test_mistakes_raise_and_leave_the_group_usable(two_ranks):
    two_ranks.run(check_mistakes)
