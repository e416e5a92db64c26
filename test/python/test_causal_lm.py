"""tpo.shard on real processes, against transformers."""

import copy
import re

import pytest
import ranks
import torch
import torch.distributed as dist
from comparing import dtype_for, expect_all_close, expect_close, gradients_of, group_on
from oracle import random_examples, random_model, run_transformers
from running import TINY_GPT2, tiny_config
from torch.nn.parallel import DistributedDataParallel

import tpo

ranks.preload(*(f"transformers.models.{name}.modeling_{name}" for name in ("gpt2", "qwen3")))

VOCABULARY = 101
# As in any f16 training. Without it, the gradient of attention's scores underflows.
LOSS_SCALE = 256
# With four ranks, two hold each KV head.
QWEN = tiny_config(num_key_value_heads=2, vocab_size=VOCABULARY, tie_word_embeddings=True)
LLAMA = tiny_config("llama", vocab_size=VOCABULARY)
GPT2 = TINY_GPT2 | {"n_head": 4, "n_embd": 64}


def shard(original, device, **options):
    options = {"group": group_on(device), "max_tokens": 384, **options}
    return tpo.shard(original, compute_dtype=dtype_for(device), **options)


def flattened(examples):
    """As transformers' DataCollatorWithFlattening makes it."""
    return {
        "input_ids": torch.tensor([[token for each in examples for token in each.input_ids]]),
        "labels": torch.tensor([[label for each in examples for label in each.labels]]),
        "position_ids": torch.cat([torch.arange(len(each.labels)) for each in examples])[None],
    }


def check_packed(device, config, frozen, options):
    original, dtype = random_model(config), dtype_for(device)
    for name, parameter in original.named_parameters():
        parameter.requires_grad_(not re.search(frozen, name))
    model = shard(original, device, **options).train()
    assert all(type(each) is torch.nn.Parameter for each in model.parameters())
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
    [(QWEN, "^$", {}), (LLAMA, "k_proj|embed|layers.0", {"recompute": "full"}), (GPT2, "^$", {})],
    ids=["qwen3", "llama-frozen", "gpt2"],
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
        nothing = model(ids, 0 * mask, labels=labels, num_items_in_batch=1).loss
    expect_close(loss, expected.loss, dtype, "loss")
    expect_close(logits, expected.logits * mask[..., None], dtype, "logits")
    assert nothing == 0


def test_padded_evaluation(two_ranks, device):
    two_ranks.run(check_padded, device.name)


def check_data_parallel(device):
    tensor_group, _ = dist.new_subgroups(2)
    data_group, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
    original = random_model(QWEN)
    before = copy.deepcopy(original.state_dict())
    with tpo.Group(tensor_group, device=device) as group:
        model = shard(original, device, group=group)
        trained = DistributedDataParallel(model, process_group=data_group)
        optimizers = [torch.optim.SGD(each.parameters(), 0.1, 0.9) for each in (model, original)]
        for step in range(3):
            # Equally many labels, so that the mean of the two means is the mean over all.
            batches = [random_examples([30, 9 + step], VOCABULARY, step + 9 * i) for i in (0, 1)]
            model.zero_grad()
            trained(**flattened(batches[dist.get_rank() // 2])).loss.backward()
            run_transformers(original, batches)
            for optimizer in optimizers:
                optimizer.step()
        state = tpo.full_state_dict(model, rank=0)
    if group.rank == 0:
        changes = [
            {name: each[name] - before[name] for name in before}
            for each in (state, original.state_dict())
        ]
        expect_all_close(*changes, dtype_for(device))
    return len(state)


def test_data_parallel_across_two_groups(four_ranks, device):
    sizes = four_ranks.run(check_data_parallel, device.name)
    assert [size > 0 for size in sizes] == [True, False, True, False]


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
    adapted, resized, other = (copy.deepcopy(original) for _ in range(3))
    adapted.lm_head.adapter = torch.nn.Linear(2, 2, bias=False)
    resized.config.vocab_size += 1
    other.model.norm.weight.data += rank
    deeper = random_model(QWEN | {"num_hidden_layers": 1 + rank})
    dropping = shard(random_model(QWEN | {"attention_dropout": 0.1}), "cpu")
    mistakes = {
        "rank 1 passed other tokens than rank 0": lambda: model(ids + rank),
        "input_ids holds 101, but the vocabulary has 101 ids": lambda: model(ids + 94),
        "labels holds -1, but": lambda: model(ids, labels=ids - 2),
        "labels must be a tensor of [1, 8], not [8]": lambda: model(ids, labels=ids[0]),
        "input_ids must hold integers": lambda: model(ids.float()),
        "padding between tokens": lambda: model(ids, ids % 2),
        "a sequence starts at position 3": lambda: model(ids, position_ids=ids + 3),
        "lengths must add up to the 8 tokens, not to 7": lambda: model(ids, lengths=[3, 4]),
        "lengths holds -1, which is not a count": lambda: model(ids, labels=ids, lengths=[9, -1]),
        "lengths must be a sequence of integers, not 8": lambda: model(ids, lengths=8),
        "add up to the 8 tokens, not to 5": lambda: model(ids, cu_seq_lens_q=[0, 2, 5]),
        "rank 1 holds a model of other shapes than rank 0": lambda: shard(deeper, "cpu"),
        "does not take past_key_values": lambda: model(ids, past_key_values=()),
        "400 tokens, but the plan was compiled for 384": lambda: model(ids.repeat(50, 1)),
        "unexpected parameter lm_head.adapter.weight": lambda: shard(adapted, "cpu"),
        "embed_tokens.weight has shape [101, 64], not [102, 64]": lambda: shard(resized, "cpu"),
        "rank 1 holds another model.norm.weight than rank 0": lambda: shard(other, "cpu"),
        "takes a transformers model, not Linear": lambda: shard(original.lm_head, "cpu"),
        "no_dropout": lambda: dropping.train()(ids, labels=ids),
    }
    for message, mistake in mistakes.items():
        with pytest.raises((tpo.ArgumentError, tpo.CompileError), match=re.escape(message)):
            mistake()
    for each in (model, dropping.eval()):
        expect_close(each(ids, labels=ids).loss, original(ids, labels=ids).loss, torch.float32)


def test_mistakes_raise_and_leave_the_group_usable(two_ranks):
    two_ranks.run(check_mistakes)
