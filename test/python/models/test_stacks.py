"""tpo.shard on models that are no causal language models."""

import copy
import re

import pytest
import torch
import transformers
from comparing import expect_close, gradients_of, group_on
from families import errors_of, expect_as_exact, small_config, small_model
from torch import nn
from torch.distributed.tensor import DTensor
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._pytree import tree_map_only

import tpo


class DiffusionBlock(nn.Module):
    def __init__(self, width=64, heads=8):
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 256), nn.GELU("tanh"), nn.Linear(256, width))
        self.modulation = nn.Sequential(nn.SiLU(), nn.Linear(width, 6 * width))

    def forward(self, x, condition):
        shift, scale, gate, *later = self.modulation(condition).unsqueeze(1).chunk(6, dim=-1)
        fused = self.qkv(self.norm(x) * (1 + scale) + shift)
        q, k, v = fused.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)
        x = x + gate * self.out(scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + later[2] * self.mlp(self.norm(x) * (1 + later[1]) + later[0])


class Diffusion(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.times = nn.Conv2d(3, 64, 2, 2), nn.Embedding(10, 64)
        self.blocks = nn.ModuleList(DiffusionBlock() for _ in range(3))
        self.head = nn.Linear(64, 12)

    def forward(self, images, times):
        x = self.patches(images).flatten(2).transpose(1, 2)
        for block in self.blocks:
            x = block(x, self.times(times))
        return self.head(x)


def compare(model, original, run, tolerance=1e-4):
    """`run` gives a tensor, whose weighted sum is the loss."""
    results = []
    for each in (model, original):
        each.zero_grad()
        output = run(each)
        (output * torch.arange(output.numel()).view_as(output).sin()).sum().backward()
        results.append({"output": output})
    actual = results[0] | tpo.full_state_dict(model, gradients=True)
    errors = errors_of(actual, results[1] | gradients_of(original))
    assert {name: each for name, each in errors.items() if not each <= tolerance} == {}


def shard(original, **options):
    return tpo.shard(original, group_on("cpu"), max_tokens=256, **options)


def check_diffusion():
    torch.manual_seed(0)
    original = Diffusion()
    model = shard(original, example_inputs=(torch.randn(2, 3, 6, 6), torch.tensor([1, 2])))
    assert isinstance(model, Diffusion)
    assert not isinstance(model.head.weight, DTensor)
    assert model.blocks[1].out.weight.placements[0].is_shard(1)
    seen = []
    model.blocks[1].register_forward_hook(lambda *each: seen.append(each[2].shape))
    # The second has as many samples as tokens.
    for count, side in ((3, 10), (4, 4), (1, 2)):
        inputs = torch.randn(count, 3, side, side), torch.arange(count)
        compare(model, original, lambda each, inputs=inputs: each(*inputs))
    assert seen == [(3, 25, 64), (4, 4, 64), (1, 1, 64)]
    twin = copy.deepcopy(model)
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    expect_close(twin(*inputs), original(*inputs), torch.float32)
    torch.optim.SGD(original.parameters(), lr=0.1).step()
    expect_close(model(*inputs), original(*inputs), torch.float32)


@pytest.mark.parametrize("ranks", ["two_ranks", "four_ranks"])
def test_a_diffusion_transformer(request, ranks):
    request.getfixturevalue(ranks).run(check_diffusion)


def check_bert():
    name = "google-bert/bert-base-uncased"
    original = transformers.AutoModelForMaskedLM.from_pretrained(name)
    texts = ["The rows of one block travel while another is multiplied.", "No", "It [MASK] well."]
    batch = transformers.AutoTokenizer.from_pretrained(name)(
        texts, padding=True, return_tensors="pt"
    )
    model, is_token = shard(original, drop_padding=True), batch.attention_mask.bool()

    def run(each):
        output = each(**batch, output_hidden_states=True)
        return torch.cat([output.logits[is_token], output.hidden_states[5][is_token]], 1)

    compare(model, original, run, 1e-3)
    assert not tpo.report(model).calls


@pytest.mark.parametrize("ranks", ["two_ranks", "four_ranks"])
def test_real_bert_on_a_padded_batch(request, ranks):
    request.getfixturevalue(ranks).run(check_bert)


def vision_language_model():
    text = small_config("qwen3_vl_text", head_dim=16, num_hidden_layers=2).to_dict()
    text["rope_parameters"] |= {"mrope_section": [4, 2, 2], "mrope_interleaved": True}
    vision = {"depth": 2, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    vision |= {"out_hidden_size": 64, "patch_size": 2, "deepstack_visual_indexes": [0]}
    tokens = {"image_token_id": 2, "video_token_id": 4, "vision_start_token_id": 5}
    config = transformers.Qwen3VLConfig(text_config=text, vision_config=vision, **tokens)
    return small_model(config, transformers.AutoModelForImageTextToText)


def picture_batch():
    ids = torch.tensor([[9, 5, *[2] * 6, 7, 8, 9], [*range(20, 27), 1, 1, 1, 1]])
    batch = {"input_ids": ids, "attention_mask": (ids != 1).long()}
    batch |= {"mm_token_type_ids": (ids == 2).long(), "image_grid_thw": torch.tensor([[1, 4, 6]])}
    batch |= {"pixel_values": torch.randn(24, 24), "use_cache": False}
    return batch


def check_vision_language():
    original, batch = vision_language_model(), picture_batch()
    model = shard(original)
    compare(model, original, lambda each: each(**batch).logits[batch["input_ids"] != 1])
    assert all(each.splits_by_heads for each, _ in tpo.report(model).calls)
    packed = {"input_ids": torch.arange(30, 50)[None], "use_cache": False}
    packed["position_ids"] = torch.tensor([*range(12), 0, *range(7)]).expand(4, 1, -1)
    compare(model, original, lambda each: each(**packed).logits)


@pytest.mark.parametrize("ranks", ["two_ranks", "four_ranks"])
def test_a_vision_language_models_decoder(request, ranks):
    request.getfixturevalue(ranks).run(check_vision_language)


def check_bfloat16(device):
    original = vision_language_model().to(device)
    batch = tree_map_only(torch.Tensor, lambda each: each.to(device), picture_batch())
    narrow = copy.deepcopy(original)
    for each in narrow.parameters():
        each.data = each.data.bfloat16()
    model, results = tpo.shard(narrow, group_on(device), max_tokens=256), []
    for each in (original, narrow, model):
        logits = each(**batch).logits[batch["input_ids"] != 1].float()
        logits.logsumexp(1).sum().backward()
        gradients = (
            tpo.full_state_dict(each, gradients=True) if each is model else gradients_of(each)
        )
        results.append({"logits": logits, **gradients})
    return expect_as_exact(*reversed(results))


def test_a_vision_language_models_decoder_in_bfloat16(two_ranks, device):
    print(two_ranks.run(check_bfloat16, device.name)[0])


def encoder(**options):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(64, 8, 128, dropout=0, **options)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


class Residual(nn.Module):
    def __init__(self, _number):
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(64, 128), nn.Tanh(), nn.Linear(128, 64))


class Blocks(nn.Module):
    def __init__(self, kind):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.blocks = nn.Linear(64, 64), nn.ModuleList(map(kind, range(2)))

    def forward(self, x, *others):
        x = self.first(x)
        for block in self.blocks:
            x = block(x, *others)
        return x


class Masking(Residual):
    """Here True hides a token, and positions run on through the whole sample."""

    def forward(self, x, mask):
        x = x + torch.arange(x.size(1))[:, None].sin()
        heads = self.mlp[0](x).unflatten(-1, (8, 16)).transpose(1, 2)
        weights = (heads @ heads.mT / 4).masked_fill(mask, -1e9).softmax(-1)
        return x + self.mlp[2]((weights @ heads).transpose(1, 2).flatten(2))


def check_masks():
    original, x, places = Blocks(Masking), torch.randn(3, 7, 64), torch.arange(7)
    later = (places > places[:, None])[None, None]
    model = shard(original, example_inputs=(x, later), drop_padding=True)
    padding = (places >= torch.tensor([[7], [3], [5]]))[:, None, None]
    for mask in (later, ~later, padding, (places // 4 == places[:, None] // 4)[None, None]):
        compare(model, original, lambda each, mask=mask: each(x, mask))
    (attention,) = (each for each, _ in tpo.report(model).calls if "softmax" in each.operators)
    assert attention.splits_by_heads


def test_a_block_reads_its_mask_in_its_own_way(two_ranks):
    two_ranks.run(check_masks)


def check_padding(family):
    """Padding is computed too, since a pooler or a convolution may read it."""
    sizes = {"decoder_layers": 2, "decoder_attention_heads": 8} if family == "bart" else {}
    config = small_config(family, is_decoder=False, **sizes)
    config.is_encoder_decoder = family == "bart"
    original = small_model(config, transformers.AutoModel)
    model, ids = shard(original), torch.arange(3, 24).view(3, 7)
    mask = torch.arange(7) < torch.tensor([[7], [3], [5]])
    batch = {"input_ids": ids, "attention_mask": mask.long(), "use_cache": False}
    compare(model, original, lambda each: each(**batch).last_hidden_state)
    if family == "bert":  # With checkpoints, and still with no dropout.
        model.gradient_checkpointing_enable()
        for each in model.encoder.layer:
            each.training = True
        compare(model, original, lambda each: each(**batch).last_hidden_state)
    norms = [torch.nn.utils.clip_grad_norm_(each.parameters(), 0.1) for each in (model, original)]
    expect_close(*norms, torch.float32)
    errors = errors_of(tpo.full_state_dict(model, gradients=True), gradients_of(original))
    assert max(errors.values()) < 1e-4


@pytest.mark.parametrize("family", ["bert", "bart"])
def test_a_padded_batch_gives_the_models_own_result(two_ranks, family):
    two_ranks.run(check_padding, family)


class Numbered(nn.Module):
    def __init__(self, number):
        super().__init__()
        self.number = number

    def forward(self, x):
        return x / (self.number + 2) if x.isfinite().all() else x


class Varying(Residual):
    def __init__(self, number):
        super().__init__(number)
        self.mlp.append(Numbered(number))
        self.register_buffer("table", torch.randn(256, 64))

    def forward(self, x):
        return x + self.mlp(x + self.table[: x.size(1)]) * (2 if torch.is_grad_enabled() else 3)


def check_what_varies():
    original, x = Blocks(Varying), torch.randn(3, 7, 64)
    model = shard(original, example_inputs=x)
    compare(model, original, lambda each: each(x))
    with torch.no_grad():
        for each in (model, original):
            each.blocks[1].table.data.mul_(2)
        expect_close(model(x), original(x), torch.float32)
    with pytest.raises(tpo.ArgumentError, match="at most 256"):
        model(torch.randn(1, 257, 64))
    with pytest.raises(tpo.MismatchError):
        model(x + torch.distributed.get_rank())
    model.group.reset()


def test_a_blocks_number_its_buffers_and_the_grad_mode_are_followed(two_ranks):
    two_ranks.run(check_what_varies)


class Skipping(Residual):
    def forward(self, x):
        return x + self.mlp(x) * x.new_empty(len(x), 1, 1).bernoulli_(0.5)


class Centering(Residual):
    def forward(self, x):
        return x + self.mlp(x - x.mean((0, 1)))


class Streams(DiffusionBlock):
    def forward(self, x, condition):
        return super().forward(x, condition), x


def check_mistakes():
    original, x = encoder(batch_first=True), torch.randn(3, 7, 64)
    model = shard(original, example_inputs=x)
    compare(model, original, lambda each: each(x))
    streams, examples = Diffusion(), (torch.randn(2, 3, 6, 6), torch.tensor([1, 2]))
    streams.blocks[0].__class__ = Streams
    bert = shard(small_model(small_config("bert", is_decoder=False), transformers.AutoModel))
    ids = torch.arange(6)[None]
    noisy = shard(nn.Sequential(nn.Dropout(), original), example_inputs=x, blocks="1.layers")
    rank = torch.distributed.get_rank()
    mistakes = {
        "give example_inputs": lambda: shard(original),
        "no ModuleList of blocks at norm": lambda: shard(original, example_inputs=x, blocks="norm"),
        "mixes the samples of a batch": lambda: shard(encoder().to("meta"), example_inputs=x),
        "returns more than its activation": lambda: shard(streams, example_inputs=examples),
        "output_attentions=False": lambda: bert(ids, output_attentions=True),
        "bernoulli draws random numbers": lambda: shard(Blocks(Skipping), example_inputs=x),
        "blocks.0 mixes": lambda: shard(Blocks(Centering), example_inputs=x),
        "takes the model, not its parameters": lambda: tpo.clip_grad_norm_(model.parameters(), 1),
        "has a dropout of 0.1": lambda: bert.train()(ids),
        "seed the ranks of a group alike": lambda: (torch.manual_seed(rank), noisy(x)),
    }
    for message, mistake in mistakes.items():
        with pytest.raises((tpo.ArgumentError, tpo.CompileError), match=re.escape(message)):
            mistake()
    compare(model, original, lambda each: each(x))


def test_mistakes_raise_and_leave_the_group_usable(two_ranks):
    two_ranks.run(check_mistakes)
