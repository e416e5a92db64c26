"""Models with adapters, padded batches, and the scores that plain transformers gives them."""

import copy
import os

import peft
import torch
import torch.distributed as dist
from oracle import random_model
from ranks import preload
from sharding import VOCABULARY

preload("peft")


def lora(**changes):
    """Unlike fresh adapters, these change the model."""
    settings = {"r": 4, "lora_alpha": 12, "target_modules": "all-linear"}
    settings |= {"task_type": "CAUSAL_LM", "init_lora_weights": False}
    return peft.LoraConfig(**settings | changes)


def with_lora(model, config):
    torch.manual_seed(1)
    return peft.get_peft_model(model, copy.deepcopy(config))


def adapted(config, adapters):
    return with_lora(random_model(config), adapters)


def padded_batch(seed=0):
    """With a prompt that is not scored, and padding at both ends."""
    ids = torch.randint(3, VOCABULARY, (3, 21), generator=torch.Generator().manual_seed(seed))
    mask = torch.ones_like(ids)
    mask[1, 15:] = mask[2, :4] = 0
    labels = ids.masked_fill((mask == 0) | (mask.cumsum(1) <= 5), -100)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    return {"input_ids": ids, "attention_mask": mask, "position_ids": positions, "labels": labels}


def plain_scores(model, batch, temperature=1.0):
    """As `return_log_probs` places them."""
    inputs = {name: each for name, each in batch.items() if name != "labels"}
    logits = model(**inputs, use_cache=False).logits[:, :-1].float() / temperature
    labels, log_probs = batch["labels"][:, 1:].to(logits.device), logits.log_softmax(-1)
    scores = {
        "log_probs": log_probs.gather(-1, labels.clamp(min=0)[..., None])[..., 0],
        "entropy": -(log_probs.exp() * log_probs).sum(-1),
        "is_top1": logits.argmax(-1) == labels,
        "mean_logits": logits.mean(-1),
        "log_sum_sq_probs": (2 * log_probs).logsumexp(-1),
    }
    return {
        name: torch.nn.functional.pad(each * (labels != -100), (1, 0))
        for name, each in scores.items()
    }


def objective(scores):
    """Each token's log-probability and entropy get a gradient of their own."""
    log_probs, entropy = scores["log_probs"], scores["entropy"]
    weights = torch.linspace(-1, 2, log_probs.numel(), device=log_probs.device).view_as(log_probs)
    return (weights * log_probs + weights.flip(1) * entropy).sum()


def as_torchrun():
    """Sets what it would, and keeps TRL from reporting its use."""
    os.environ.update(CI="1", HF_HUB_DISABLE_TELEMETRY="1", OMP_NUM_THREADS="1")
    if (size := dist.get_world_size()) > 1:
        rank = dist.get_rank()
        local = 0 if dist.get_backend() == "nccl" else rank  # The ranks share one GPU.
        place = {"RANK": rank, "LOCAL_RANK": local, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
        os.environ.update(
            {name: str(each) for name, each in place.items()}, MASTER_ADDR="127.0.0.1"
        )
