"""Log-probabilities, hidden states, further heads and generation, against transformers."""

import copy
import re

import pytest
import torch
import torch.distributed as dist
import transformers
from comparing import dtype_for, expect_all_close, expect_close, gradients_of, group_on
from families import small_config, small_model
from oracle import random_model
from running import TINY_GEMMA2
from sharding import (
    AWKWARD,
    GPT2,
    LLAMA,
    QWEN,
    VOCABULARY,
    WINDOWED,
    ddp,
    fsdp,
    mesh_of,
    shard,
    shard_on,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from tuning import objective, padded_batch, plain_scores

import tpo
from tpo.models._scores import Score, Scoring

GEMMA2 = TINY_GEMMA2 | {"vocab_size": VOCABULARY}
EXTRAS = ("is_top1", "mean_logits", "log_sum_sq_probs")


def expect_same_gradients(model, original, dtype=torch.float32):
    expect_all_close(tpo.full_state_dict(model, gradients=True), gradients_of(original), dtype)
    for each in (model, original):
        each.zero_grad()


def check_scores(device, config):
    original, batch, dtype = random_model(config), padded_batch(), dtype_for(device)
    model = shard(original, device, head_tokens=16)
    output = model(**batch, return_log_probs=True, temperature=0.7, token_scores=EXTRAS)
    expected = plain_scores(original, batch, 0.7)
    assert output.logits is None
    assert torch.equal(output.is_scored.cpu(), batch["labels"] != -100)
    expect_all_close({name: output[name] for name in expected}, expected, dtype)
    expect_close(output.loss, -expected["log_probs"].sum() / output.is_scored.sum().cpu(), dtype)
    # The second pass has no logits left from the first.
    for _ in range(2):
        for scores in (output, expected):
            objective(scores).backward(retain_graph=True)
        expect_same_gradients(model, original, dtype)

    losses = model(**batch).loss, original(**batch).loss
    expect_close(*losses, dtype)
    for _ in range(2):
        for loss in losses:
            (256 * loss).backward(retain_graph=True)
        expect_same_gradients(model, original, dtype)

    with torch.no_grad():
        whole = model(**batch, return_log_probs=True, temperature=0.7, return_logits=True)
        labels = batch.pop("labels")
        shifted = model(**batch, shift_labels=labels.roll(-1, 1), return_log_probs=True)
    expect_close(whole.entropy, expected["entropy"], dtype)
    expected = plain_scores(original, batch | {"labels": labels})["log_probs"]
    expect_close(shifted.log_probs.roll(1, 1), expected, dtype)

    nothing = model(**batch, labels=0 * labels - 100, return_log_probs=True)
    nothing.log_probs.sum().backward()
    assert not nothing.log_probs.any()
    assert not any(each.any() for each in tpo.full_state_dict(model, gradients=True).values())


@pytest.mark.parametrize("config", [LLAMA, GEMMA2], ids=["llama", "gemma2"])
def test_scores_and_their_gradients(two_ranks, device, config):
    two_ranks.run(check_scores, device.name, config)


@pytest.mark.filterwarnings("error:log-probabilities are slower")
@pytest.mark.parametrize("has_entropy", [False, True])
def test_scores_of_wide_logits_with_ties_and_masked_columns(device, has_entropy):
    """Two ranks' columns, each more than a kernel takes at once."""
    torch.manual_seed(0)
    logits = (4 * torch.randn(6, 19001)).half()
    labels = torch.tensor([0, 19000, 9000, 4500, 5, 14000], dtype=torch.int32)
    logits[0, 1:9000] = logits[1, :9000] = -torch.inf
    logits[2, 9000] = logits[3, [7, 4500]] = logits[4, [5, 6000]] = 20
    whole = logits.double().requires_grad_()
    log_probs = (whole / 0.7).log_softmax(1)
    expected = {
        Score.LOG_PROBS: log_probs[range(6), labels],
        Score.ENTROPY: -(log_probs.exp() * log_probs.clamp(min=-1e30)).sum(1),
        Score.IS_TOP1: whole.argmax(1) == labels,
        Score.LOG_SUM_SQ_PROBS: (2 * log_probs).logsumexp(1),
    }
    weights = torch.randn(2, 6)
    total = weights[0] * expected[Score.LOG_PROBS]
    (total + has_entropy * weights[1] * expected[Score.ENTROPY]).sum().backward()

    scoring = Scoring(0.7, frozenset(Score))
    logits, labels, weights = (each.to(device.name) for each in (logits, labels, weights))
    parts = {0: logits[:, :9000], 9000: logits[:, 9000:]}
    measures = [scoring.measure(each, labels, first) for first, each in parts.items()]
    scores = scoring.combine(torch.stack(measures), 19001)
    for score, values in expected.items():
        expect_close(scores[:, score], values, torch.float32, score.name)
    expect_close(scores[2:, Score.MEAN_LOGITS], whole[2:].mean(1) / 0.7, torch.float32)
    gradients = weights[0], weights[1] if has_entropy else None
    for first, each in parts.items():
        scoring.differentiate(each, labels, first, scores, gradients, each)
    expect_close(logits, whole.grad, torch.float16)


def check_replicas(wrap):
    mesh, original = mesh_of(2), random_model(AWKWARD)
    model = shard_on(mesh, original, head_tokens=16)
    trained = wrap(model, mesh)
    scores = trained(**padded_batch(mesh["dp"].get_local_rank()), return_log_probs=True)
    objective(scores).backward()
    for replica in range(2):
        (objective(plain_scores(original, padded_batch(replica))) / 2).backward()
    expect_same_gradients(model, original)


@pytest.mark.parametrize("wrap", [ddp, fsdp], ids=["ddp", "fsdp"])
def test_scores_with_data_parallelism(four_ranks, wrap):
    four_ranks.run(check_replicas, wrap)


class Allocations(TorchDispatchMode):
    """The bytes of the largest new tensor."""

    largest = 0

    def __torch_dispatch__(self, operator, _, arguments=(), keywords=None):
        result = operator(*arguments, **keywords or {})
        made = [each for each in tree_leaves(result) if type(each) is torch.Tensor]
        self.largest = max([self.largest, *(each.nbytes for each in made)])
        return result


def check_largest_tensor():
    """A rank's logits of all tokens would take 16 MB, and its slice of the head 2 MB."""
    model = shard(
        random_model(LLAMA | {"vocab_size": 16384}), "cpu", max_tokens=8192, head_tokens=64
    )
    ids = torch.arange(512)
    for return_log_probs in (False, True):
        with Allocations() as seen:
            loss = model(ids, labels=ids, return_log_probs=return_log_probs).loss
        with seen:
            loss.backward()
        assert 2 << 20 <= seen.largest < 4 << 20


def test_no_tensor_follows_the_logits_or_the_capacity(two_ranks):
    two_ranks.run(check_largest_tensor)


def check_rounded_gradients(device):
    """Rounding in the kernel gives what rounding a float32 sum would."""
    original = random_model(LLAMA).bfloat16()
    wide = tpo.shard(
        copy.deepcopy(original).float(),
        group_on(device),
        compute_dtype=torch.bfloat16,
        max_tokens=2048,
        head_tokens=2048,
    )
    narrow = tpo.shard(original, group_on(device), max_tokens=2048, head_tokens=2048)
    ids = torch.randint(7, (3, 400), generator=torch.Generator().manual_seed(0)) ** 2
    for model in (wide, narrow):
        model(ids, labels=ids).loss.backward()
    weights = [each for plan in narrow.current_plans() for each in plan.signature(0).weights]
    assert all(each.can_round_gradient == (each.columns > 1) for each in weights)
    expected = tpo.full_state_dict(wide, gradients=True)
    for name, each in tpo.full_state_dict(narrow, gradients=True).items():
        assert each.dtype is torch.bfloat16
        assert (each - expected[name]).norm() <= 4e-3 * expected[name].norm(), name
    narrow.zero_grad()
    narrow(ids, 0 * ids, labels=0 * ids - 100, num_items_in_batch=1).loss.backward()
    assert not any(each.any() for each in tpo.full_state_dict(narrow, gradients=True).values())


def test_16_bit_gradients_are_rounded_once(two_ranks, device):
    two_ranks.run(check_rounded_gradients, device.name)


def test_a_bfloat16_loss_is_scaled_after_its_blocks_are_differentiated(device):
    narrow, batch, gradients = random_model(LLAMA).bfloat16(), padded_batch(), []
    with tpo.Group(tpo.Ranks(0, 1, lambda mine: [mine]), device=device.name) as group:
        for head_tokens in (16, 64):
            model = tpo.shard(narrow, group, max_tokens=64, head_tokens=head_tokens)
            (3 * model(**batch).loss).backward()
            gradients.append(tpo.full_state_dict(model, gradients=True))
    expect_all_close(*gradients, torch.bfloat16)


def test_a_lone_ranks_layers_share_one_plan():
    original, batch = random_model(AWKWARD), padded_batch()
    with tpo.Group(tpo.Ranks(0, 1, lambda mine: [mine]), device="cpu") as group:
        model = tpo.shard(original, group, max_tokens=64, layers_per_call=1)
        outputs = [each(**batch, output_hidden_states=True) for each in (model, original)]
        sum(each.loss + each.hidden_states[-1][0].sin().mean() for each in outputs).backward()
        expect_same_gradients(model, original)
        assert [bool(each.attentions(0)) for each in model.current_plans()].count(True) == 1


class WithValues(transformers.Qwen3ForCausalLM):
    def __init__(self, config):
        super().__init__(config)
        self.value_head = torch.nn.Linear(config.hidden_size, 1)

    def forward(self, **inputs):
        output = super().forward(**inputs, output_hidden_states=[self.config.num_hidden_layers - 1])
        return output.loss + self.value_head(output.hidden_states[-1])[0].square().mean()


def check_hidden_states():
    plain, batch = random_model(AWKWARD), padded_batch()
    original, is_token = WithValues(plain.config), batch["attention_mask"][..., None]
    original.load_state_dict(plain.state_dict(), strict=False)
    model = shard(original, "cpu")
    losses = model(**batch), original(**batch)
    expect_close(*losses, torch.float32)
    sum(losses).backward()
    expect_same_gradients(model, original)

    del batch["labels"]
    for layers in (True, [1]):
        ours, theirs = (e.model(**batch, output_hidden_states=layers) for e in (model, original))
        assert [e is None for e in ours.hidden_states] == [e is None for e in theirs.hidden_states]
        for output in (ours, theirs):
            states = [output.last_hidden_state, *(e for e in output.hidden_states if e is not None)]
            output.states = torch.stack(states) * is_token
            output.states.sin().sum().backward()
        expect_close(ours.states, theirs.states, torch.float32)
        expect_same_gradients(model, original)

    model = shard(plain, "cpu")
    for kept in (8, torch.tensor([20, 2, 2, 16])):
        columns = slice(-kept, None) if isinstance(kept, int) else kept
        logits = [
            e(**batch, logits_to_keep=kept).logits * is_token[:, columns] for e in (model, plain)
        ]
        expect_close(*logits, torch.float32)
        sum(each.sin().sum() for each in logits).backward()
        expect_same_gradients(model, plain)


def test_hidden_states_a_value_head_and_kept_logits(two_ranks):
    two_ranks.run(check_hidden_states)


def check_reward_model():
    config = small_config("llama", num_hidden_layers=2, num_labels=1)
    original = small_model(config, transformers.AutoModelForSequenceClassification)
    config.pad_token_id = original.config.pad_token_id = None  # As in Llama's own config.
    model, batch = shard(original, "cpu", drop_padding=True), padded_batch()
    config.pad_token_id = original.config.pad_token_id = model.config.pad_token_id = 1
    ids = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, config.pad_token_id)[:2]
    rewards = [each(ids, ids != config.pad_token_id).logits for each in (model, original)]
    expect_close(*rewards, torch.float32)
    sum((each[0] - each[1]).sigmoid().log() for each in rewards).backward()
    expect_same_gradients(model, original)


def test_a_reward_model(two_ranks):
    two_ranks.run(check_reward_model)


def prompts(device="cpu"):
    ids = padded_batch()["input_ids"][:, :12]
    mask = torch.ones_like(ids)
    mask[1, :7] = mask[2, :2] = 0
    return {"input_ids": ids.to(device), "attention_mask": mask.to(device), "pad_token_id": 0}


def check_generation(config):
    original = random_model(config)
    model, given = shard(original, "cpu"), prompts() | {"max_new_tokens": 12}
    given |= {"return_dict_in_generate": True, "output_logits": True}
    for settings in ({}, {"num_beams": 2}, {"do_sample": True, "top_k": 20}):
        torch.manual_seed(0)
        expected = original.generate(**given, **settings)
        torch.manual_seed(dist.get_rank())
        output = model.generate(**given, **settings)
        assert torch.equal(output.sequences, expected.sequences), settings
        expect_close(torch.stack(output.logits), torch.stack(expected.logits), torch.float32)
    heads = [each.past_key_values.layers[0].keys.size(1) for each in (output, expected)]
    assert 2 * heads[0] == heads[1]


@pytest.mark.parametrize(
    "config", [QWEN, GPT2, WINDOWED, GEMMA2], ids=["qwen3", "gpt2", "windows", "gemma2"]
)
def test_generation(two_ranks, config):
    two_ranks.run(check_generation, config)


def check_decoding(device, config):
    """In 16 bits a near tie may go either way, so the reference follows the model's tokens."""
    original = random_model(config)
    given = prompts(device) | {"max_new_tokens": 12, "do_sample": True, "output_logits": True}
    torch.manual_seed(dist.get_rank())
    output = shard(original, device).generate(**given, return_dict_in_generate=True)
    mask = torch.nn.functional.pad(prompts()["attention_mask"], (0, len(output.logits)), value=1)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    expected = original(output.sequences.cpu(), mask, positions).logits[:, 11:-1]
    expect_close(torch.stack(output.logits, 1), expected, dtype_for(device))
    return output.sequences.tolist()


def test_ranks_sample_alike(two_ranks, device):
    first, second = two_ranks.run(check_decoding, device.name, WINDOWED)
    assert first == second


def check_uncached_generation():
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
    config = small_config("llama", rope_parameters=rope, num_hidden_layers=1)
    original, given = small_model(config), prompts() | {"max_new_tokens": 3}
    with pytest.warns(UserWarning, match="computes its whole sequence again"):
        tokens = shard(original, "cpu").generate(**given)
    assert torch.equal(tokens, original.generate(**given))


def test_a_model_that_cannot_cache_still_generates(two_ranks):
    two_ranks.run(check_uncached_generation)


def check_mistakes():
    model, ids = shard(random_model(QWEN), "cpu"), torch.arange(8)[None]
    scoring = {"labels": ids, "return_log_probs": True}
    mistakes = {
        "return_log_probs needs labels": lambda: model(ids, return_log_probs=True),
        "temperature must be a positive": lambda: model(ids, **scoring, temperature=0),
        "need return_log_probs=True": lambda: model(ids, labels=ids, temperature=2),
        "token_scores=['rank'] must be": lambda: model(ids, **scoring, token_scores=["rank"]),
        "some of the 2 layers": lambda: model(ids, output_hidden_states=[2]),
        "head_tokens must be a positive": lambda: shard(random_model(QWEN), "cpu", head_tokens=0),
        "KV cache has no gradient": lambda: model(ids, use_cache=True),
        "pad prompts on the left": lambda: model.generate(
            ids, attention_mask=(ids < 6).long(), max_new_tokens=2
        ),
        "takes a DynamicCache, not a StaticCache": lambda: torch.no_grad()(model)(
            ids, past_key_values=transformers.StaticCache(model.config, 16)
        ),
        "max_time would stop": lambda: model.generate(ids, max_time=1.0),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(tpo.ArgumentError, match=re.escape(message)):
            mistake()

    with tpo.Group(device="cpu") as group:
        model = shard(random_model(QWEN), "cpu", group=group)
        with pytest.raises(tpo.MismatchError):
            model(inputs_embeds=torch.full((1, 8, 64), float(dist.get_rank())))


def test_mistakes_are_refused(two_ranks):
    two_ranks.run(check_mistakes)
