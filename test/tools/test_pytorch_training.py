"""An engine's view of training, with its own pipeline and optimizer, against PyTorch."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import pytest
from running import TINY_GPT2, Device, Json, compile_model, expect_strategy, tiny_config

torch = pytest.importorskip("torch", reason="comparing with PyTorch needs torch")
pytest.importorskip("transformers", reason="comparing with PyTorch needs it")

from engine import Engine, Tensors  # noqa: E402
from oracle import (  # noqa: E402
    Example,
    Results,
    count_labelled,
    errors_of,
    random_examples,
    random_model,
    run_transformers,
)

import tpo  # noqa: E402

STEPS = 50
CAPACITY = 384
BYTE_MODEL = tiny_config(vocab_size=256, num_key_value_heads=2, tie_word_embeddings=True)

Batch = Sequence[Example]


def packed(batch: Batch) -> tpo.Batch:
    return tpo.Batch(len(example.input_ids) for example in batch)


def inputs_of(batch: Batch) -> Tensors:
    return {
        "token_ids": torch.tensor([[token] for each in batch for token in each.input_ids]),
        "labels": torch.tensor([[target] for each in batch for target in each.targets]),
    }


def mean_loss_gradient(batches: Sequence[Batch]) -> Tensors:
    return {"grad.loss": torch.tensor([[1 / count_labelled(batches), torch.nan]])}


@pytest.mark.parametrize(
    ("config", "options"),
    [
        (tiny_config(num_hidden_layers=4, num_key_value_heads=2, vocab_size=101), ""),
        (TINY_GPT2 | {"n_layer": 4}, "--recompute full"),
    ],
    ids=["qwen3", "gpt2"],
)
def test_pipeline_with_four_forwards_outstanding(
    tmp_path: Path, device: Device, config: Json, options: str
) -> None:
    model = random_model(config)
    state = model.state_dict()
    lengths = [[200, 1, 183], [5], [40, 77], [2, 1]]
    batches = [random_examples(each, 101, seed) for seed, each in enumerate(lengths)]
    flags = f"--mode train --tp 4 --dtype {device.dtype} --strategy pipelined {options}"
    flags += f" --max-tokens {CAPACITY} --layer-range"

    with contextlib.ExitStack() as stack:
        stages = []
        for layers in ["0:1", "1:3", "3:4"]:
            plan = compile_model(tmp_path, config, f"{flags} {layers}")
            stages.append(stack.enter_context(contextlib.closing(Engine(plan, device.name))))
            stages[-1].load(state)

        finished, outstanding = [], []
        for batch in batches:
            tensors, calls = inputs_of(batch), []
            for stage in stages:
                outputs, call = stage.forward(packed(batch), tensors)
                tensors |= outputs | {"hidden_states": outputs.get("output")}
                calls.append(call)
            finished.append(outputs)
            outstanding.append(calls)
        for index in [2, 0, 3, 1]:
            gradients = mean_loss_gradient(batches)
            for stage, call in zip(reversed(stages), reversed(outstanding[index]), strict=True):
                gradients = {
                    "grad.output": stage.backward(call, gradients).get("grad.hidden_states")
                }

        # The first and the last stage each hold a share of a tied table's gradient.
        sums: Tensors = {}
        for stage in stages:
            for name, gradient in stage.take_gradients(state).items():
                sums[name] = sums.get(name, 0) + gradient

    logits = torch.cat([outputs["logits"] for outputs in finished])
    losses = torch.stack([outputs["loss"][0, 0] / outputs["loss"][0, 1] for outputs in finished])
    errors = errors_of(Results(logits, losses, sums), run_transformers(model, batches))
    tolerance = 1e-3 if device.dtype == "f32" else 2e-2
    assert {name: error for name, error in errors.items() if not error <= tolerance} == {}


def text_steps() -> list[list[Batch]]:
    """Python's own manual, byte by byte: for each step, two batches of three sentences."""
    words = " ".join(topics[name] for name in sorted(topics)).split()
    sentences = (list(each.encode()[: CAPACITY // 3]) for each in " ".join(words).split(". "))
    examples = (Example(ids, ids) for ids in sentences if ids)
    return [[list(itertools.islice(examples, 3)) for _ in range(2)] for _ in range(STEPS)]


def train(model: Any, differentiate: Callable[[Any, list[Batch]], float]) -> list[float]:
    """`differentiate` sets the gradients of a step's mean loss, and returns that loss."""
    model = copy.deepcopy(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    curve = []
    for batches in text_steps():
        curve.append(differentiate(model, batches))
        optimizer.step()
    return curve


def differentiate_with_pytorch(model: Any, batches: list[Batch]) -> float:
    return float(run_transformers(model, [[each for batch in batches for each in batch]]).losses)


def train_with_tpo(model: Any, plan: Path, device: Device) -> list[float]:
    def differentiate(master: Any, batches: list[Batch]) -> float:
        state = master.state_dict()
        engine.load(state)
        total = 0.0
        for batch in batches:
            outputs, calls = engine.forward(packed(batch), inputs_of(batch))
            engine.backward(calls, mean_loss_gradient(batches))
            total += float(outputs["loss"][0, 0])
        gradients = engine.take_gradients(state)
        for name, parameter in master.named_parameters():
            parameter.grad = gradients[name]
        return total / count_labelled(batches)

    with contextlib.closing(Engine(plan, device.name)) as engine:
        return train(model.to(device.name), differentiate)


@functools.cache
def pytorch_curve() -> list[float]:
    curve = train(random_model(BYTE_MODEL), differentiate_with_pytorch)
    assert curve[-1] < 0.6 * curve[0]
    return curve


@pytest.mark.parametrize("strategy", ["serial", "pipelined"])
def test_fifty_steps_follow_pytorch_and_repeat_exactly(
    tmp_path: Path, device: Device, strategy: str
) -> None:
    model, expected = random_model(BYTE_MODEL), pytorch_curve()
    flags = f"--mode train --deterministic --tp 4 --max-tokens {CAPACITY}"
    flags += f" --dtype {'f32' if device.name == 'cpu' else 'bf16'}"
    plan = compile_model(tmp_path, BYTE_MODEL, f"{flags} --strategy {strategy}")
    expect_strategy(plan, strategy, CAPACITY // 2)
    curve = train_with_tpo(model, plan, device)
    gap = max(abs(ours / theirs - 1) for ours, theirs in zip(curve, expected, strict=True))
    print(f"{strategy}: loss {curve[0]:.3f} to {curve[-1]:.3f}, at most {gap:.1e} from PyTorch")
    assert curve == pytest.approx(expected, rel=0.01)
    assert train_with_tpo(model, plan, device) == curve
