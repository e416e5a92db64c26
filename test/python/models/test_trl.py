"""Ten steps of TRL's trainers on a sharded model, against the same on the unsharded one."""

import copy
import os
import subprocess
import sys
import warnings
from pathlib import Path

import datasets
import peft
import pytest
import tokenizers
import torch
import torch.distributed as dist
import transformers
import trl
from comparing import expect_all_close, expect_close
from oracle import random_model
from ranks import Pool, preload
from sharding import QWEN, VOCABULARY, mesh_of, shard_on
from tuning import as_torchrun, lora, with_lora

import tpo

preload(*(f"trl.trainer.{name}_trainer" for name in ("sft", "dpo", "grpo")))

EXAMPLE = Path(__file__).parents[3] / "examples" / "finetune_lora.py"
STEPS = 10
CONFIG = QWEN | {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
FIGURES = {
    "sft": ("loss", "grad_norm", "entropy", "mean_token_accuracy", "num_tokens"),
    "dpo": ("loss", "grad_norm", "entropy", "logps/chosen", "logits/chosen", "rewards/margins"),
    "grpo": ("grad_norm", "entropy", "reward", "kl", "completions/mean_length"),
}


@pytest.fixture(scope="module")
def pools():
    """Of their own, since accelerate keeps its state for the life of a process."""
    with Pool(2) as two, Pool(4) as four:
        yield {2: two, 4: four}


def make_tokenizer():
    words = ["<pad>", "<end>", *(f"w{index}" for index in range(2, VOCABULARY))]
    inner = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: index for index, word in enumerate(words)}, "<pad>")
    )
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, pad_token="<pad>", eos_token="<end>"
    )


def text(seed):
    generator = torch.Generator().manual_seed(seed)
    words = torch.randint(2, VOCABULARY, (3 + seed % 7,), generator=generator)
    return "".join(f" w{each}" for each in words.tolist())


def count_even_words(completion_ids, **_):
    return [sum(token % 2 for token in each) / 4 for each in completion_ids]


def make_trainer(name, model, folder, replicas, **changes):
    """However many replicas there are, a step takes equally many examples."""
    as_torchrun()
    datasets.disable_progress_bars()
    given = {"processing_class": make_tokenizer(), "peft_config": changes.pop("adapters", None)}
    options = {"use_cpu": True, "ddp_backend": "gloo", "bf16": False, "max_steps": STEPS}
    options |= {"per_device_train_batch_size": 4 // replicas, "gradient_accumulation_steps": 2}
    options |= {"learning_rate": 0.003, "adam_epsilon": 1e-3, "logging_steps": 1, "save_steps": 5}
    options |= {"report_to": [], "disable_tqdm": True, "dataloader_pin_memory": False}
    rows = [{"prompt": text(index)} for index in range(96)]
    if name == "sft":
        options |= {"packing": True, "max_length": 32}
        rows = [row | {"completion": text(100 + index)} for index, row in enumerate(rows)]
    elif name == "dpo":
        rows = [
            e | {"chosen": text(100 + i), "rejected": text(300 + i)} for i, e in enumerate(rows)
        ]
    else:
        options |= {"num_generations": 4, "max_completion_length": 6, "beta": 0.1}
        options |= {"temperature": 0.8}
        given["reward_funcs"] = count_even_words
    config, kind = (getattr(trl, f"{name.upper()}{each}") for each in ("Config", "Trainer"))
    dataset = datasets.Dataset.from_list(rows)
    trainer = kind(
        model, args=config(str(folder), **options | changes), train_dataset=dataset, **given
    )
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def load_model(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder / "start")


def results_of(name, trainer, weights):
    history = [each for each in trainer.state.log_history if "loss" in each]
    figures = {key: torch.tensor([each[key] for each in history]) for key in FIGURES[name]}
    return figures, weights


def train_plainly(name, folder, has_adapters):
    changes = {"adapters": lora(init_lora_weights=True)} if has_adapters else {}
    if dist.get_world_size() == 1:
        changes["ddp_backend"] = None
    trainer = make_trainer(
        name, load_model(folder), folder / "plain", dist.get_world_size(), **changes
    )
    trainer.train()
    if dist.get_rank() == 0:
        torch.save(results_of(name, trainer, trainer.model.state_dict()), folder / "expected.pt")


def check_training(name, folder, has_adapters, resume=None):
    mesh = mesh_of(2)
    changes = {"adapters": lora(init_lora_weights=True)} if has_adapters else {}
    model = shard_on(mesh, load_model(folder), max_tokens=512, head_tokens=32)
    trainer = make_trainer(name, model, folder / "ours", mesh["dp"].size(), **changes)
    if getattr(trainer, "ref_model", None) is not None:
        assert isinstance(trainer.ref_model, tpo.ShardedCausalLM)
    trainer.train(resume)
    figures, weights = results_of(name, trainer, tpo.full_state_dict(trainer.model))
    expected = torch.load(folder / "expected.pt")
    assert len(figures["grad_norm"]) == STEPS
    assert figures["grad_norm"].all()
    for key, values in expected[0].items():
        if not (resume and key == "num_tokens"):  # TRL starts that count again.
            expect_close(figures[key], values, torch.float32, key)
    expect_all_close(weights, expected[1], torch.float32)


@pytest.fixture(scope="module")
def alone():
    with Pool(1) as pool:
        yield pool


@pytest.mark.parametrize("replicas", [1, 2], ids=["tp2", "tp2-dp2"])
@pytest.mark.parametrize("name", FIGURES)
def test_ten_steps_match_the_unsharded_model(alone, pools, tmp_path, name, replicas):
    """Each trainer runs once with adapters, and once with a reference model of its own."""
    has_adapters = (replicas == 2) == (name == "sft")
    random_model(CONFIG).save_pretrained(tmp_path / "start")
    (alone if replicas == 1 else pools[2]).run(train_plainly, name, tmp_path, has_adapters)
    pools[2 * replicas].run(check_training, name, tmp_path, has_adapters)
    if name == "sft" and has_adapters:
        resume = str(tmp_path / "ours/checkpoint-5")
        pools[4].run(check_training, name, tmp_path, has_adapters, resume)


def check_resuming_a_trained_adapter(folder):
    def train(name, resume=None):
        model = shard_on(mesh_of(2), load_model(folder), max_tokens=512, head_tokens=32)
        trainer = make_trainer(
            "dpo", with_lora(model, lora()), folder / name, 1, max_steps=2, save_steps=1
        )
        trainer.train(resume)
        assert set(trainer.model.peft_config) == {"default", "ref"}
        return tpo.full_state_dict(trainer.model)

    whole = train("whole")
    expect_all_close(train("resumed", str(folder / "whole/checkpoint-1")), whole, torch.float32)


def test_resuming_loads_the_trained_adapter_beside_the_reference_one(pools, tmp_path):
    random_model(CONFIG).save_pretrained(tmp_path / "start")
    pools[2].run(check_resuming_a_trained_adapter, tmp_path)


def check_on_gpu(name, folder, has_adapters):
    """With TRL's defaults there: autocast to bfloat16, and gradient checkpointing."""
    mesh, original = mesh_of(dist.get_world_size()), load_model(folder)
    changes = {"use_cpu": False, "ddp_backend": None, "bf16": True, "dataloader_pin_memory": True}
    changes |= {"adapters": lora(init_lora_weights=True, r=8)} if has_adapters else {}
    model = tpo.shard(original, mesh["tp"], max_tokens=512, head_tokens=32)
    trainer = make_trainer(name, model, folder / "ours", 1, **changes)
    trainer.train()
    figures, weights = results_of(name, trainer, tpo.full_state_dict(trainer.model))
    assert all(each.isfinite().all() for each in (*figures.values(), *weights.values()))
    assert len(figures["grad_norm"]) == STEPS
    assert figures["grad_norm"].all()
    assert all(each.any() for key, each in weights.items() if "lora_B" in key)
    if not has_adapters:
        expected, state = torch.load(folder / "expected.pt")
        for key in ("loss", "grad_norm", "entropy"):
            expect_close(figures[key], expected[key], torch.bfloat16, key)
        expect_all_close(weights, state, torch.bfloat16)
    return {key: each.tolist() for key, each in figures.items()}


@pytest.mark.gpu
@pytest.mark.parametrize("name", FIGURES)
def test_the_trainers_run_on_a_gpu(alone, tmp_path, name):
    """Adapters and sampled tokens follow the device's random numbers, so they have no reference."""
    random_model(CONFIG).save_pretrained(tmp_path / "start")
    with Pool(2, "nccl") as pool:
        first, second = pool.run(check_on_gpu, name, tmp_path, True)
        assert first == second
        if name != "grpo":
            alone.run(train_plainly, name, tmp_path, False)
            pool.run(check_on_gpu, name, tmp_path, False)


def check_refusals(folder):
    refused = {
        "use_vllm": ("grpo", {"use_vllm": True}),
        "no multiple of num_generations=8": (
            "grpo",
            {"num_generations": 8, "gradient_accumulation_steps": 1},
        ),
        "cast_lm_head_to_fp32": ("grpo", {"cast_lm_head_to_fp32": True}),
        "precompute_ref_log_probs": ("dpo", {"precompute_ref_log_probs": True}),
        "neftune_noise_alpha": ("sft", {"neftune_noise_alpha": 5}),
        "activation_offloading": ("sft", {"activation_offloading": True}),
    }
    model = with_lora(shard_on(mesh_of(2), random_model(CONFIG)), lora(init_lora_weights=True))
    for message, (name, changes) in refused.items():
        with pytest.raises(tpo.ArgumentError, match=message):
            make_trainer(name, model, folder, 1, **changes)


def test_settings_are_refused_by_name(pools, tmp_path):
    pools[2].run(check_refusals, tmp_path)


def check_later_trainers(folder):
    model, ids = shard_on(mesh_of(2), random_model(CONFIG)), torch.arange(2, 12)[None]
    make_trainer("sft", model, folder, 1)
    reference = copy.deepcopy(model)
    with torch.no_grad():
        expected = model(ids, labels=ids).loss
        model.model.norm.weight.mul_(2)
        for is_fused in (False, True):
            assert model(ids, labels=ids, fused_lm_head=is_fused).loss != expected
            loss = reference(ids, labels=ids, fused_lm_head=is_fused).loss
            expect_close(loss, expected, torch.float32)

    given = {"tokenizer": make_tokenizer(), "max_new_tokens": 3}
    assert torch.equal(
        reference.generate(ids, **given), random_model(CONFIG).generate(ids, **given)
    )

    # DPO turns dropout off by default.
    trainer = make_trainer("dpo", model, folder, 1, adapters=lora(lora_dropout=0.05))
    assert trainer.model.train()(ids, labels=ids).loss.isfinite()
    changes = {"generation_batch_size": 16, "max_completion_length": 32, "beta": 0}
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        make_trainer("grpo", reference, folder, 1, **changes)
    expected = ("generation_batch_size is 8, and not 16", "may exceed max_tokens=128")
    return [any(each in str(warning.message) for warning in seen) for each in expected]


def test_a_trained_model_is_copied_and_goes_to_other_trainers(pools, tmp_path):
    assert pools[2].run(check_later_trainers, tmp_path) == [[True] * 2, [False] * 2]


def test_the_example_tunes_gpt2_resumes_and_merges(tmp_path):
    name, text = "openai-community/gpt2", "Each rank holds a slice.\n\nNo batch is padded."
    (tmp_path / "text.txt").write_text(text)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += [EXAMPLE, name, "text.txt", "tuned", "--max-tokens=32", "--save-steps=2"]
    environment = {"CI": "1", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    logged = []
    for steps in (2, 3):
        done = subprocess.run(
            [*command, f"--steps={steps}"],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        logged.append(done.stdout.count("'grad_norm'"))
    assert logged == [2, 1]

    load = transformers.AutoModelForCausalLM.from_pretrained
    ids = transformers.AutoTokenizer.from_pretrained(name)(text.split("\n")[0], return_tensors="pt")
    with torch.no_grad():
        original = load(name)
        before = original(**ids, labels=ids.input_ids).loss
        adapted = peft.PeftModel.from_pretrained(original, tmp_path / "tuned/adapter")
        after = [
            e(**ids, labels=ids.input_ids).loss for e in (load(tmp_path / "tuned/merged"), adapted)
        ]
    expect_close(*after, torch.float32)
    assert after[0] < before
