"""An engine's own attention, with a KV cache, against transformers on the whole sequences."""

import contextlib
from pathlib import Path

import pytest
from running import TINY_GPT2, TOLERANCE, Device, Json, compile_model, tiny_config

torch = pytest.importorskip("torch", reason="comparing with PyTorch needs torch")
pytest.importorskip("transformers", reason="comparing with PyTorch needs it")

from engine import Engine  # noqa: E402
from oracle import random_examples, random_model, run_transformers  # noqa: E402

import tpo  # noqa: E402


class Cache:
    """One rank's keys and values, by layer and sequence."""

    def __init__(self) -> None:
        self.seen: dict[tuple[int, int], torch.Tensor] = {}

    def __call__(self, call: tpo.Attention) -> None:
        tensors = call.query, torch.stack([call.key, call.value], 1), call.output
        pieces = zip(*(tensor.split(call.batch.lengths) for tensor in tensors), strict=True)
        for sequence, (query, new, output) in enumerate(pieces):
            earlier = self.seen.get((call.layer, sequence), new[:0])
            seen = self.seen[call.layer, sequence] = torch.cat([earlier, new])
            positions = torch.arange(len(seen), device=seen.device)
            distance = positions[len(earlier) :, None] - positions
            is_visible = (distance >= 0) & (distance < (call.window or len(seen)))
            operands = (each.transpose(0, 1).float() for each in (query, *seen.unbind(1)))
            attended = torch.nn.functional.scaled_dot_product_attention(
                *operands, is_visible, enable_gqa=True
            )
            output.copy_(attended.transpose(0, 1))


@pytest.mark.parametrize(
    ("config", "options"),
    [
        (tiny_config("qwen2", num_key_value_heads=2, vocab_size=101), "--sequence-parallel off"),
        (TINY_GPT2, "--flow always"),
    ],
    ids=["qwen2", "gpt2, whose flow must give way"],
)
def test_prefill_then_decode(tmp_path: Path, device: Device, config: Json, options: str) -> None:
    model, lengths = random_model(config), [150, 5]
    examples = random_examples(lengths, 101)
    expected = run_transformers(model, [examples]).logits.split(lengths)
    flags = f"--tp 4 --dtype {device.dtype} --max-tokens 256"
    plan = compile_model(tmp_path, config, f"{flags} {options}")

    with contextlib.closing(Engine(plan, device.name)) as engine:
        engine.load(model.state_dict())
        for rank in engine.ranks:
            rank.executable.set_attention(Cache())
        done = [0, 0]
        for counts in [[140, 1], [8, 2], [1, 1], [1, 1]]:
            runs = [slice(first, first + count) for first, count in zip(done, counts, strict=True)]
            ids = [[i] for e, run in zip(examples, runs, strict=True) for i in e.input_ids[run]]
            batch = tpo.Batch(counts, first_positions=done)
            logits = engine.launch(batch, {"token_ids": torch.tensor(ids)})["logits"]
            wanted = torch.cat([whole[run] for whole, run in zip(expected, runs, strict=True)])
            assert (logits - wanted).norm() / wanted.norm() <= TOLERANCE[device.dtype]
            done = [run.stop for run in runs]
