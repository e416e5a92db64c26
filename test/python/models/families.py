"""A small random model of any family in transformers, and how far its sharded copy is from it."""

import copy
import re

import torch
import transformers
from oracle import random_examples
from sharding import flattened

import tpo

VOCABULARY = 101
LAYERS = 4
#: By the pattern of a config's key. Two KV heads serve eight query heads.
_SIZES = {
    "hidden_size|d_model|n_embd|emb_dim|embedding_size|word_embed_proj_dim|embedding_dim": 64,
    "attention_hidden_size|lru_width|hidden_size_global": 64,
    "(shared_|dense_|prefix_dense_)?intermediate_size(_mlp)?|.*ffn_dim|n_inner|d_inner|dff": 96,
    "ffn_hidden_size|feed_forward_size|dim_ff": 96,
    "num_hidden_layers|n_layers?|num_layers|(num_)?(de|en)coder_layers|num_blocks": LAYERS,
    "(num|(num_)?(de|en)coder)_attention_heads|n_heads?|num_heads": 8,
    "num_key_value_heads|num_kv_heads|num_global_key_value_heads": 4,
    "(global_|v_|attention_)?head_dim|d_head|dim_head|linear_(key|value)_head_dim": 8,
    "rotary_dim|qk_(no|ro)pe_head_dim|linear_num_key_heads": 4,
    "linear_num_value_heads|state_size|mamba_d_state|time_step_rank|mamba_dt_rank": 8,
    "(kv|q)_lora_rank|hidden_size_per_layer_input|mamba_n_heads|mamba_num_heads": 16,
    "(mamba_)?(d_head|head_dim)|laurel_rank": 8,
    "(mamba_)?n_groups": 1,
    "vocab_size(_per_layer_input)?": VOCABULARY,
    "sliding_window(_size)?|window_size|attention_window_size|attention_chunk_size": 17,
    "(mamba_)?chunk_size": 16,
    "sliding_window_pattern|full_attention_interval|no_rope_layer_interval": 2,
    "(pad|bos|eos|decoder_start)_token_id": 1,
    "num_kv_shared_layers": 0,
}
_OPTIONAL = ("num_key_value_heads", "head_dim")
#: What a config works out from the others.
_DERIVED = re.compile(r".*layer_types|no_rope_layers|layers_block_type|attention_layers")


def small_config(model_type, **changes):
    usual = transformers.AutoConfig.for_model(model_type)
    if (text := usual.get_text_config(decoder=True)) is not usual and text.model_type:
        usual = text if type(text) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING else usual
    keys = {"is_decoder": True} if hasattr(usual, "is_decoder") else {}
    for key, value in usual.to_dict().items():
        size = next((size for pattern, size in _SIZES.items() if re.fullmatch(pattern, key)), None)
        if size is not None and (isinstance(value, int) or key in _OPTIONAL):
            keys[key] = size
        elif isinstance(value, list) and len(value) == getattr(usual, "num_hidden_layers", 0):
            keys |= {} if _DERIVED.fullmatch(key) else {key: value[:LAYERS]}
    return type(usual)(**keys | changes)


def small_model(config, auto_class=transformers.AutoModelForCausalLM):
    """Unlike a fresh model's, its biases and norm weights matter, and its attention is sharp."""
    torch.manual_seed(0)
    model = auto_class.from_config(copy.deepcopy(config), dtype=torch.float32)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.dim() == 2 and min(parameter.shape) > 8:
                parameter.normal_(0, 64**-0.5)
            else:
                parameter.add_(torch.randn_like(parameter) / 4)
            if name.endswith("dt_bias"):  # A state that decays at once has gradients of noise.
                parameter.normal_(-4, 0.25)
            parameter.copy_(parameter.bfloat16())  # Every type then holds the same model.
    return model.eval()


def run_alone(model, examples):
    """The logits, the loss and the gradients, from one call for each example."""
    model.zero_grad()
    logits, total = [], 0
    for each in examples:
        ids = torch.tensor([each.input_ids], device=model.device)
        logits.append(model(input_ids=ids, use_cache=False).logits[0])
        targets = torch.tensor(each.targets, device=model.device)
        total += torch.nn.functional.cross_entropy(logits[-1].double(), targets, reduction="sum")
    loss = total / sum(target >= 0 for each in examples for target in each.targets)
    loss.backward()
    gradients = {name: each.grad for name, each in model.named_parameters()}
    return {"logits": torch.cat(logits), "loss": loss, **gradients}


def run_packed(model, examples):
    model.zero_grad()
    batch = flattened(examples)
    del batch["labels"]
    with torch.no_grad():
        logits = model(**batch).logits[0]
    targets = torch.tensor([[target for each in examples for target in each.targets]])
    loss = model(**batch, shift_labels=targets).loss
    loss.backward()
    return {"logits": logits, "loss": loss, **tpo.full_state_dict(model, gradients=True)}


def errors_of(actual, expected):
    """Relative. A gradient that is zero but for rounding, such as that of a bias on keys, is held
    to the size of the others."""
    expected = {name: e.detach().cpu().double() for name, e in expected.items() if e is not None}
    sizes = {name: each.norm() for name, each in expected.items()}
    usual = torch.stack(list(sizes.values())).median()
    return {
        name: float(
            (torch.as_tensor(actual.get(name, 0)).detach().cpu().double() - each).norm()
            / (sizes[name] if sizes[name] > 1e-4 * usual else usual)
        )
        for name, each in expected.items()
    }


def expect_as_exact(actual, stock, exact):
    """Within 1.5 times the error of `stock`, in the logits and over the gradients."""
    ours, theirs = errors_of(actual, exact), errors_of(stock, exact)
    gradients = [each for each in ours if each not in ("logits", "loss")]
    ratios = [ours["logits"] / theirs["logits"]]
    ratios.append(sum(map(ours.get, gradients)) / sum(map(theirs.get, gradients)))
    assert max(ratios) <= 1.5, ratios
    return ratios


def ragged_examples(lengths=(70, 1, 29), vocabulary=VOCABULARY):
    return random_examples(lengths, vocabulary)
