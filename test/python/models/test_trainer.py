"""tpo.Trainer against transformers' own on the unsharded model."""

import copy
import os
import re

import pytest
import torch
import torch.distributed as dist
import transformers
from comparing import expect_close
from oracle import random_examples, random_model
from ranks import Pool, preload
from sharding import AWKWARD, GPT2, VOCABULARY, expect_same_training, fsdp, mesh_of, shard_on

import tpo

preload("transformers.trainer")

STEPS, MICRO_BATCHES = 4, 4


@pytest.fixture(scope="module")
def alone():
    with Pool(1) as pool:
        yield pool


def examples(count, seed):
    lengths = [5 + (7 * index) % 23 for index in range(count)]
    return [vars(each) for each in random_examples(lengths, VOCABULARY, seed)]


def score(prediction):
    """The mean logit of the labels, where the batches' padding does not count."""
    logits, labels = map(torch.tensor, (prediction.predictions, prediction.label_ids))
    picked = logits.gather(-1, labels.clamp(min=0)[..., None])[..., 0]
    return {"score": float(picked[labels != -100].square().mean())}


def make(kind, model, folder, replicas=1, **changes):
    """However many replicas there are, a step takes the same examples."""
    rank, size = dist.get_rank(), dist.get_world_size()
    if size > 1:  # What torchrun sets
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
        os.environ.update({name: str(value) for name, value in place.items()})
        os.environ.update(MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS="1")
    options = {
        "use_cpu": dist.get_backend() == "gloo",
        "ddp_backend": dist.get_backend() if size > 1 else None,
        "max_steps": STEPS,
        "per_device_train_batch_size": 2,
        "per_device_eval_batch_size": 4 // replicas,
        "gradient_accumulation_steps": MICRO_BATCHES // replicas,
        "learning_rate": 0.02,
        "adam_epsilon": 1e-3,
        "weight_decay": 0.1,
        "max_grad_norm": 0.5,
        "eval_strategy": "steps",
        "eval_steps": 2,
        "save_steps": 2,
        "logging_steps": 1,
        "report_to": [],
        "disable_tqdm": True,
        "dataloader_pin_memory": False,
        **changes,
    }
    trainer = kind(
        model,
        transformers.TrainingArguments(str(folder), **options),
        transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=kind is tpo.Trainer),
        examples(24, 0),  # The last step begins a second epoch.
        examples(8, 1),
    )
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def figures_of(trainer):
    history = trainer.state.log_history
    return {
        key: torch.tensor([each[key] for each in history if key in each])
        for key in ("loss", "grad_norm", "eval_loss")
    }


def train_plainly(config, folder, resume=None):
    trainer = make(transformers.Trainer, random_model(config), folder)
    trainer.train(resume)
    trainer.compute_metrics = score
    trainer.data_collator = transformers.DataCollatorWithFlattening()
    trainer.args.per_device_eval_batch_size = 1
    figures = figures_of(trainer) | {"score": torch.tensor(trainer.evaluate()["eval_score"])}
    torch.save([figures, trainer.model.state_dict()], folder / "expected.pt")
    return trainer.state.total_flos


@pytest.fixture(scope="module")
def plain_run(alone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    return folder, alone.run(train_plainly, AWKWARD, folder)[0]


def check_training(tp, config, plain, folder, resume=None, wrap=None, changes=None):
    mesh, original = mesh_of(tp), random_model(config)
    model, before = shard_on(mesh, original), copy.deepcopy(original.state_dict())
    if wrap:
        wrap(model, mesh)
    trainer = make(tpo.Trainer, model, folder, mesh["dp"].size(), **(changes or {}))
    trainer.train(resume)
    trainer.save_model(str(folder / "final"))
    trainer.compute_metrics, trainer.args.per_device_eval_batch_size = score, 1
    figures = figures_of(trainer) | {"score": torch.tensor(trainer.evaluate()["eval_score"])}

    expected, weights = torch.load(plain / "expected.pt")
    assert [len(figures[key]) for key in ("loss", "eval_loss")] == [STEPS, 2]
    dtype = torch.float32 if mesh.device_type == "cpu" else torch.bfloat16
    for key, values in expected.items():
        expect_close(figures[key], values, dtype, key)
    saved = transformers.AutoModelForCausalLM.from_pretrained(folder / "final").state_dict()
    expect_same_training(saved, weights, before, mesh.device_type)
    return trainer.state.total_flos


def test_without_data_parallelism(pools, plain_run, tmp_path):
    plain, flops = plain_run
    counted = pools[2].run(check_training, 2, AWKWARD, plain, tmp_path / "a")[0]
    assert counted == pytest.approx(flops)
    resume = str(tmp_path / "a/checkpoint-2")
    pools[4].run(check_training, 4, AWKWARD, plain, tmp_path / "b", resume)


@pytest.mark.parametrize("wrap", [None, fsdp], ids=["ddp", "fsdp"])
def test_with_data_parallelism(pools, plain_run, tmp_path, wrap):
    plain, changes = plain_run[0], {"gradient_checkpointing": True}
    pools[4].run(check_training, 2, AWKWARD, plain, tmp_path / "a", None, wrap, changes)
    resume = str(tmp_path / "a/checkpoint-2")
    pools[4].run(check_training, 2, AWKWARD, plain, tmp_path / "b", resume, wrap)


def test_checkpoints_pass_between_sharded_and_plain_runs(alone, two_ranks, tmp_path):
    """GPT-2's norms are free of weight decay only by their type."""
    plain, ours, again = (tmp_path / name for name in ("plain", "ours", "again"))
    alone.run(train_plainly, GPT2, plain)
    two_ranks.run(check_training, 2, GPT2, plain, ours, str(plain / "checkpoint-2"))
    two_ranks.run(check_training, 1, GPT2, plain, ours)
    alone.run(train_plainly, GPT2, again, str(ours / "checkpoint-2"))
    expected, actual = (torch.load(each / "expected.pt")[1] for each in (plain, again))
    expect_same_training(actual, expected, random_model(GPT2).state_dict(), "cpu")


def check_stock_trainer_alone(plain, folder):
    model = tpo.shard(original := random_model(AWKWARD), tpo.Group(device="cpu"), max_tokens=128)
    trainer = make(transformers.Trainer, model, folder)
    trainer.train(str(plain / "checkpoint-2"))
    expected, weights = torch.load(plain / "expected.pt")
    expect_close(figures_of(trainer)["eval_loss"], expected["eval_loss"], torch.float32)
    saved = transformers.AutoModelForCausalLM.from_pretrained(folder / "checkpoint-4")
    expect_same_training(saved.state_dict(), weights, original.state_dict(), "cpu")


def test_the_stock_trainer_in_one_process(alone, plain_run, tmp_path):
    alone.run(check_stock_trainer_alone, plain_run[0], tmp_path)


def check_best(folder):
    model = shard_on(mesh_of(2), random_model(AWKWARD))
    changes = {"load_best_model_at_end": True, "greater_is_better": True}
    trainer = make(tpo.Trainer, model, folder, **changes, metric_for_best_model="loss")
    trainer.train()
    losses = figures_of(trainer)["eval_loss"]
    assert losses[0] > losses[1] + 1e-3
    assert trainer.evaluate()["eval_loss"] == pytest.approx(float(losses[0]))


def test_the_best_model_is_loaded_at_the_end(two_ranks, tmp_path):
    two_ranks.run(check_best, tmp_path)


class Penalizing(transformers.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        loss, outputs = super().compute_loss(model, inputs, True, num_items_in_batch)
        loss = loss + outputs.logits.square().mean()
        return (loss, outputs) if return_outputs else loss


class ShardedPenalizing(tpo.TrainerMixin, Penalizing):
    pass


def first_loss(kind, folder):
    model = random_model(AWKWARD)
    model = model if kind is Penalizing else shard_on(mesh_of(2), model)
    return make(kind, model, folder, max_steps=1).train().training_loss


def test_the_mixin_gives_a_loss_of_ones_own_its_logits(alone, two_ranks, tmp_path):
    (expected,) = alone.run(first_loss, Penalizing, tmp_path)
    assert two_ranks.run(first_loss, ShardedPenalizing, tmp_path) == pytest.approx(
        [expected] * 2, rel=1e-4
    )


def check_refusals(folder):
    model = shard_on(mesh_of(2), original := random_model(AWKWARD))
    mistakes = {
        "use tpo.Trainer": lambda: make(transformers.Trainer, model, folder).train(),
        "what tpo.shard returns": lambda: make(tpo.Trainer, original, folder),
        "dispatch_batches would give": lambda: make(
            tpo.Trainer, model, folder, accelerator_config={"dispatch_batches": True}
        ),
        "embed_tokens has a hook": lambda: make(
            tpo.Trainer, model, folder, neftune_noise_alpha=5
        ).train(),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(tpo.ArgumentError, match=re.escape(message)):
            mistake()
    torch.testing.assert_close(tpo.full_state_dict(model), original.state_dict(), rtol=0, atol=0)


def test_refusals(pools, tmp_path):
    pools[2].run(check_refusals, tmp_path)
