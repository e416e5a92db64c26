"""Logits, loss and every gradient of whole models, against Hugging Face transformers."""

import dataclasses
import functools
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest
from running import (
    ALL_STRATEGIES,
    TINY_GEMMA2,
    TINY_GEMMA3,
    TINY_GPT2,
    TINY_PHI,
    TOLERANCE,
    Device,
    Json,
    compile_model,
    expect_strategy,
    report_of,
    tiny_config,
    tiny_family,
)

torch = pytest.importorskip("torch", reason="comparing with PyTorch needs torch")
transformers = pytest.importorskip("transformers", reason="comparing with PyTorch needs it")

import huggingface_hub  # noqa: E402
from oracle import (  # noqa: E402
    Example,
    Results,
    errors_of,
    expect_close,
    random_examples,
    random_model,
    run_transformers,
)
from safetensors.torch import load_file  # noqa: E402

import tpo  # noqa: E402

VOCABULARY = 203
CAPACITY = 512
# The first fills a batch. The second has fewer tokens than most plans have ranks.
LENGTHS = [[150, 1, 37, 260, 64], [2, 3]]

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
PHI3 = {"model_type": "phi3", "architectures": ["Phi3ForCausalLM"], "pad_token_id": None}
SEED_OSS = {"model_type": "seed_oss", "architectures": ["SeedOssForCausalLM"]}
SEED_OSS |= {"attention_bias": True, "attention_dropout": 0, "residual_dropout": 0}
OLMO2 = {"model_type": "olmo2", "architectures": ["Olmo2ForCausalLM"], "eos_token_id": 0}
OLMO3 = OLMO2 | {"model_type": "olmo3", "architectures": ["Olmo3ForCausalLM"], "rope_theta": 5e5}
OLMO3 |= {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 24}
GRANITE = {"embedding_multiplier": 3.0, "attention_multiplier": 0.1}
GRANITE |= {"residual_multiplier": 0.22, "logits_scaling": 2.0}
WORDS = {"vocab_size": VOCABULARY}
ORIGINAL = {"original_max_position_embeddings": 64}


def small(family: str, **changes: Any) -> Json:
    return tiny_config(family, vocab_size=VOCABULARY, max_position_embeddings=CAPACITY, **changes)


# Each has the TP sizes that go with the strategies, in order.
MODELS: dict[str, tuple[Json, list[int]]] = {
    "llama": (small("llama", rope_scaling=LLAMA3 | ORIGINAL, pad_token_id=0), [1, 8, 4, 2]),
    "llama-tied": (
        small(
            "llama",
            num_attention_heads=6,
            num_key_value_heads=3,
            hidden_size=48,
            intermediate_size=200,
            tie_word_embeddings=True,
            pad_token_id=0,
            rope_scaling={"rope_type": "linear", "factor": 3.0},
        ),
        [6, 3, 6, 3],
    ),
    "mistral": (small("mistral", num_key_value_heads=1), [4, 2, 8, 8]),
    "qwen2": (
        small("qwen2", rope_scaling={"rope_type": "yarn", "factor": 8.0} | ORIGINAL),
        [8, 4, 2, 4],
    ),
    "qwen3": (small("qwen3", num_key_value_heads=2, tie_word_embeddings=True), [2, 8, 8, 4]),
    "seed_oss": (small("qwen3") | SEED_OSS, [2, 4, 8, 4]),
    # Their norms of Q and K span the ranks, which from tp=4 on hold copies of a KV head.
    "olmo2": (small("qwen3", num_key_value_heads=2) | OLMO2, [1, 8, 2, 4]),
    "olmo3": (
        small("qwen3", rope_scaling={"rope_type": "yarn", "factor": 8.0} | ORIGINAL) | OLMO3,
        [8, 2, 4, 4],
    ),
    # Its checkpoint stacks Q, K and V in one tensor, and gate and up in another.
    "phi3": (small("mistral", head_dim=8) | PHI3, [2, 4, 8, 4]),
    "phi3-partial": (
        small("mistral", head_dim=8, partial_rotary_factor=0.75) | PHI3,
        [4, 2, 4, 8],
    ),
    "phi": (TINY_PHI | {"vocab_size": 256}, [1, 2, 4, 8]),
    "gemma": (tiny_family("gemma", "Gemma", hidden_act="gelu", **WORDS), [2, 4, 2, 8]),
    "gemma2": (TINY_GEMMA2 | WORDS, [1, 2, 4, 8]),
    "gemma3": (TINY_GEMMA3 | WORDS, [1, 8, 2, 4]),
    "granite": (tiny_family("granite", "Granite", **GRANITE, **WORDS), [4, 2, 8, 2]),
    "gpt2": (TINY_GPT2 | WORDS, [4, 6, 3, 2]),
}
REAL_MODELS = {"openai-community/gpt2": [2, 3, 4], "HuggingFaceTB/SmolLM2-135M-Instruct": [3]}
TEXTS = [
    "Tensor parallelism cuts every weight matrix of a layer into slices, one for each device. "
    "Each device multiplies by its own slice, and the partial results must then be added up, so "
    "the devices spend part of every step waiting for one another. If the rows of a batch are cut "
    "into blocks, one block can travel while the next is being multiplied, and the wait is hidden.",
    "Yes",
    "Yes<|im_end|> and no",
    "def mean(values):\n    return sum(values) / len(values)\n",
    "Les gradients doivent être exacts, même lorsque les séquences n'ont pas la même longueur.",
]

Batches = Sequence[Sequence[Example]]


def run_tpo(device: Device, plan: Path, checkpoint: Path, batches: Batches) -> Results:
    """An inference plan gives no gradients, and NaN for its losses."""
    flags: list[object] = ["--weights", checkpoint, "-o", plan.parent / "results", "--json"]
    for batch in batches:
        ids = [token for example in batch for token in example.input_ids]
        labels = [label for example in batch for label in example.labels]
        lengths = [len(example.input_ids) for example in batch]
        for flag, values in [("token-ids", ids), ("labels", labels), ("lengths", lengths)]:
            flags.append(f"--{flag}={','.join(map(str, values))}")
    report = report_of(device.run(plan, *flags))
    logits = load_file(plan.parent / "results/outputs.safetensors")["logits"]
    is_training = report["mode"] == "train"
    gradients = load_file(plan.parent / "results/gradients.safetensors") if is_training else {}
    # A real model's take half a gigabyte, and pytest keeps its folders.
    shutil.rmtree(plan.parent / "results")
    losses = torch.tensor([b["loss"] if is_training else torch.nan for b in report["per_batch"]])
    return Results(logits, losses, gradients)


def compile_for(
    folder: Path, checkpoint: Path, batches: Batches, strategy: str, flags: str
) -> Path:
    tokens = sum(len(example.input_ids) for example in batches[0])
    flags += f" --mode train --strategy {strategy} --max-tokens {tokens}"
    plan = compile_model(folder, checkpoint, flags)
    expect_strategy(plan, strategy, tokens)
    return plan


def random_batches(lengths: Sequence[Sequence[int]]) -> Batches:
    return [random_examples(each, VOCABULARY, seed) for seed, each in enumerate(lengths)]


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory: pytest.TempPathFactory) -> Any:
    """Gives a small model's checkpoint, in many files, and what transformers makes of it."""

    @functools.cache
    def make(name: str) -> tuple[Path, Results]:
        folder = tmp_path_factory.mktemp(name)
        model = random_model(MODELS[name][0])
        model.save_pretrained(folder, max_shard_size="200KB")
        assert (folder / "model.safetensors.index.json").exists()
        return folder, run_transformers(model, random_batches(LENGTHS))

    return make


@pytest.mark.parametrize("strategy", ALL_STRATEGIES)
@pytest.mark.parametrize("name", MODELS)
def test_small_model(tmp_path: Path, saved_model: Any, name: str, strategy: str) -> None:
    checkpoint, expected = saved_model(name)
    tp = MODELS[name][1][ALL_STRATEGIES.index(strategy)]
    batches = random_batches(LENGTHS)
    plan = compile_for(tmp_path, checkpoint, batches, strategy, f"--tp {tp} --dtype f32")
    expect_close(run_tpo(Device("cpu"), plan, checkpoint, batches), expected)


@pytest.mark.parametrize(
    ("name", "options", "frozen"),
    [
        ("qwen3", "--recompute selective", None),
        ("qwen3", "--recompute full", None),
        ("qwen3", "--regather", None),
        ("olmo2", "--recompute selective --regather", "k_norm"),
        ("olmo2", "--recompute full", None),
        ("gemma2", "--recompute selective --regather", "post_"),
        ("phi", "--recompute full", "lm_head"),
        ("gpt2", "--recompute selective --regather", None),
        ("gpt2", "--recompute full", "wte|ln_1"),
        ("llama", "", r"k_proj|up_proj\.weight|lm_head"),
        ("qwen3", "--regather", r"embed|layers\.0\.|q_norm"),
    ],
)
def test_memory_options_and_frozen_weights(
    tmp_path: Path, saved_model: Any, name: str, options: str, frozen: str | None
) -> None:
    checkpoint, expected = saved_model(name)
    if frozen:
        options += f" --freeze {frozen}"
        trained = {key: g for key, g in expected.gradients.items() if not re.search(frozen, key)}
        assert len(trained) < len(expected.gradients)
        expected = dataclasses.replace(expected, gradients=trained)
    batches = random_batches(LENGTHS)
    plan = compile_for(tmp_path, checkpoint, batches, "pipelined", f"--tp 4 --dtype f32 {options}")
    expect_close(run_tpo(Device("cpu"), plan, checkpoint, batches), expected)


@pytest.mark.parametrize("sequence_parallel", ["on", "off"])
@pytest.mark.parametrize("name", ["mistral", "qwen3", "gpt2", "gemma2", "gemma3", "phi"])
def test_inference(
    tmp_path: Path, saved_model: Any, device: Device, name: str, sequence_parallel: str
) -> None:
    checkpoint, expected = saved_model(name)
    flags = f"--tp 4 --dtype {device.dtype} --max-tokens {CAPACITY}"
    plan = compile_model(tmp_path, checkpoint, f"{flags} --sequence-parallel {sequence_parallel}")
    logits = run_tpo(device, plan, checkpoint, random_batches(LENGTHS)).logits
    error = (logits - expected.logits).norm() / expected.logits.norm()
    assert error <= TOLERANCE[device.dtype]


@pytest.mark.parametrize("has_original_names", [True, False])
def test_gemma3_runs_text_from_beside_its_vision_tower(
    tmp_path: Path, has_original_names: bool
) -> None:
    text = random_model(MODELS["gemma3"][0])
    tower = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    tower |= {"num_attention_heads": 1, "image_size": 4, "patch_size": 2}
    config = transformers.Gemma3Config(
        text_config=text.config.to_dict(), vision_config=tower, mm_tokens_per_image=4
    )
    model = transformers.Gemma3ForConditionalGeneration(config).eval()
    model.model.language_model.load_state_dict(text.model.state_dict())
    checkpoint = tmp_path / "checkpoint"
    model.save_pretrained(checkpoint, save_original_format=has_original_names)
    (example,) = batch = random_examples([70], VOCABULARY, 0)
    plan = compile_model(tmp_path, checkpoint, "--tp 2 --dtype f32 --max-tokens 128")
    logits = run_tpo(Device("cpu"), plan, checkpoint, [batch]).logits
    expected = model(torch.tensor([example.input_ids])).logits[0]
    assert (logits - expected).norm() / expected.norm() <= TOLERANCE["f32"]

    with tpo.Group(tpo.Ranks(0, 1, lambda mine: [mine]), device="cpu") as group:
        logits = tpo.shard(model, group, max_tokens=128)(torch.tensor([example.input_ids])).logits
    assert (logits[0] - expected).norm() / expected.norm() <= TOLERANCE["f32"]


@pytest.fixture(scope="module")
def halved_model(tmp_path_factory: pytest.TempPathFactory) -> Any:
    """Gives a checkpoint, batches, the results in f32, and transformers' own errors in bf16."""

    @functools.cache
    def make(name: str, device_name: str) -> tuple[Path, Batches, Results, dict[str, float]]:
        folder = tmp_path_factory.mktemp(name)
        # The error of a few numbers says little. So there are many losses, and long norms.
        config = MODELS[name][0] | ({"n_embd": 192} if name == "gpt2" else {"head_dim": 64})
        batches = random_batches([LENGTHS[0], *[[4 + index % 3] for index in range(95)]])
        model = random_model(config)
        model.save_pretrained(folder)
        exact = run_transformers(model, batches)
        halved = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
        errors = errors_of(run_transformers(halved.to(device_name), batches), exact)
        return folder, batches, exact, errors

    return make


@pytest.mark.parametrize(
    ("name", "device_name", "strategy"),
    [
        ("qwen3", "cpu", "pipelined"),
        *[
            pytest.param(name, "cuda", strategy, marks=pytest.mark.gpu)
            for name in MODELS
            for strategy in ALL_STRATEGIES
        ],
    ],
)
def test_bf16_is_as_exact_as_in_transformers(
    tmp_path: Path, halved_model: Any, name: str, device_name: str, strategy: str
) -> None:
    checkpoint, batches, exact, allowed = halved_model(name, device_name)
    tp = MODELS[name][1][ALL_STRATEGIES.index(strategy)]
    plan = compile_for(tmp_path, checkpoint, batches, strategy, f"--tp {tp} --dtype bf16")
    errors = errors_of(run_tpo(Device(device_name), plan, checkpoint, batches), exact)
    ratios = {key: errors[key] / allowed[key] for key in errors}
    print(
        f"{name}, {strategy}, tp={tp}: at most {max(ratios.values()):.2f} times the error; "
        f"the largest is {max(errors.values()):.1e}, and theirs {max(allowed.values()):.1e}"
    )
    assert {key: ratio for key, ratio in ratios.items() if not ratio <= 1.5} == {}


@functools.lru_cache(maxsize=1)
def real_model(name: str) -> tuple[Path, Batches, Results] | OSError:
    try:
        files = ["config.json", "model.safetensors", "tokenizer.json"]
        folder = Path(huggingface_hub.snapshot_download(name, allow_patterns=files))
    except OSError as error:
        return error
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    batches = [
        [Example(ids, [-100, -100, *ids[2:]][: len(ids)]) for ids in tokenizer(TEXTS).input_ids]
    ]
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = run_transformers(model, batches)
    # GPT-2's file lacks this prefix, and tpo-run writes the file's names.
    gradients = {key.removeprefix("transformer."): g for key, g in expected.gradients.items()}
    return folder, batches, dataclasses.replace(expected, gradients=gradients)


@pytest.mark.parametrize("strategy", ALL_STRATEGIES)
@pytest.mark.parametrize(
    ("name", "tp"), [(name, tp) for name, sizes in REAL_MODELS.items() for tp in sizes]
)
def test_real_model(tmp_path: Path, name: str, tp: int, strategy: str) -> None:
    found = real_model(name)
    if isinstance(found, OSError):
        pytest.skip(f"{name} cannot be downloaded: {type(found).__name__}")
    checkpoint, batches, expected = found
    plan = compile_for(
        tmp_path, checkpoint, batches, strategy, f"--tp {tp} --dtype f32 --no-dropout"
    )
    expect_close(run_tpo(Device("cpu"), plan, checkpoint, batches), expected)
