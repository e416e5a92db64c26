"""Models and batches, and what Hugging Face transformers makes of them."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from running import Json
from torch.nn.functional import cross_entropy

IGNORED = -100
TOLERANCE = 1e-3

Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Example:
    """One sequence, with labels as transformers takes them: not yet shifted."""

    input_ids: list[int]
    labels: list[int]

    @property
    def targets(self) -> list[int]:
        return [*self.labels[1:], IGNORED]


@dataclass(frozen=True)
class Results:
    #: Every example's rows, in order.
    logits: torch.Tensor
    #: Each batch's mean over its labelled tokens.
    losses: torch.Tensor
    #: Of the mean loss over all batches.
    gradients: Tensors


def random_examples(lengths: Sequence[int], vocabulary: int, seed: int = 0) -> list[Example]:
    """The first third of each is a prompt, whose labels are ignored."""
    generator = torch.Generator().manual_seed(seed)
    examples = []
    for length in lengths:
        ids = torch.randint(vocabulary, (length,), generator=generator).tolist()
        # The ends of the vocabulary are where a wrong split shows.
        ids[-2:] = [0, vocabulary - 1][-length:]
        examples.append(Example(ids, [IGNORED] * (length // 3) + ids[length // 3 :]))
    return examples


def random_model(config: Json) -> Any:
    """Unlike a fresh model's, its biases and norm weights matter, and its attention is sharp."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**copy.deepcopy(config)), dtype=torch.float32
    )
    # Gemma's norms multiply by one plus their weight.
    norm_mean = 0 if config["model_type"].startswith("gemma") else 1
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.dim() == 2:
                parameter.normal_(0, model.config.hidden_size**-0.5)
            else:
                parameter.normal_(0 if name.endswith("bias") else norm_mean, 0.25)
            # Every type then holds the same model.
            parameter.copy_(parameter.bfloat16())
    return model.eval()


def count_labelled(batches: Sequence[Sequence[Example]]) -> int:
    return sum(target != IGNORED for batch in batches for each in batch for target in each.targets)


def run_transformers(model: Any, batches: Sequence[Sequence[Example]]) -> Results:
    """Runs each example alone, so that nothing here knows about packing.

    The gradients start from the model's logits with a softmax in f64. On the CPU, PyTorch's own in
    f32 misses a sum of 1 by enough to put GPT-2's gradients 7e-3 from those of a model in f64.
    """
    model.zero_grad()
    count = count_labelled(batches)
    logits, losses = [], torch.zeros(len(batches))
    for index, batch in enumerate(batches):
        for example in batch:
            output = model(
                input_ids=torch.tensor([example.input_ids], device=model.device),
                labels=torch.tensor([example.labels], device=model.device),
                num_items_in_batch=count,
                use_cache=False,
            )
            targets = torch.tensor(example.targets, device=model.device)
            total = cross_entropy(output.logits[0].double(), targets, reduction="sum")
            (total / count).backward()
            logits.append(output.logits[0].detach().float().cpu())
            losses[index] += output.loss.item() * count / count_labelled([batch])
    gradients = {
        name: parameter.grad.float().cpu()
        for name, parameter in model.named_parameters()
        if parameter.requires_grad
    }
    return Results(torch.cat(logits), losses, gradients)


def errors_of(actual: Results, expected: Results) -> dict[str, float]:
    """||actual - expected|| / ||expected|| for the logits, the losses and every gradient."""
    assert actual.gradients.keys() == expected.gradients.keys()
    ours, theirs = (
        {"logits": results.logits, "loss": results.losses, **results.gradients}
        for results in (actual, expected)
    )
    assert {name: ours[name].shape for name in ours} == {name: theirs[name].shape for name in ours}
    return {name: float((ours[name] - theirs[name]).norm() / theirs[name].norm()) for name in ours}


def expect_close(actual: Results, expected: Results) -> None:
    errors = errors_of(actual, expected)
    print(f"largest of {len(errors)} relative errors: {max(errors.values()):.1e}")
    assert {name: error for name, error in errors.items() if not error <= TOLERANCE} == {}
