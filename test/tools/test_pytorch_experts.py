"""Mixtures of experts against transformers: logits, both losses and every gradient."""

import contextlib
import copy
import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest
from running import TINY_MIXTURES, Device, Json, compile_model, expect_strategy, message_of

torch = pytest.importorskip("torch", reason="comparing with PyTorch needs torch")
transformers = pytest.importorskip("transformers", reason="comparing with PyTorch needs it")

from engine import Engine, Tensors  # noqa: E402
from oracle import Example, count_labelled, random_examples, random_model  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402
from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func  # noqa: E402

import tpo  # noqa: E402

TOLERANCE = 1e-4
VOCABULARY = 203
# The first fills a batch. The second has fewer tokens than most plans have ranks.
BATCHES = [random_examples(each, VOCABULARY) for each in ([150, 1, 37, 196], [3])]
CAPACITY = 384
BALANCED = {"output_router_logits": True, "router_aux_loss_coef": 0.5}

Batch = Sequence[Example]


def routers_of(model: Any) -> dict[int, Any]:
    layers = enumerate(model.model.layers)
    return {index: each.mlp.gate for index, each in layers if hasattr(each.mlp, "experts")}


def mixture(family: str, **changes: Any) -> Any:
    model = random_model(TINY_MIXTURES[family] | {"vocab_size": VOCABULARY} | changes)
    with torch.no_grad():
        for each in model.parameters():
            if each.dim() == 3:
                each.copy_(torch.randn_like(each).mul(each.size(2) ** -0.5).bfloat16())
    return model


def favour(model: Any, experts: Sequence[int]) -> None:
    """Gives every token a large first feature, for which the routers shun all other experts."""
    with torch.no_grad():
        model.model.embed_tokens.weight.mul_(8)[:, 0] = 16
        # Attention must still tell the tokens apart, or its gradients would be mostly rounding.
        for layer in model.model.layers:
            layer.input_layernorm.weight[0] = 0
        for index, router in routers_of(model).items():
            model.model.layers[index].post_attention_layernorm.weight[0] = 1
            router.weight.mul_(0.25)
            router.weight[:, 0] = -0.5
            router.weight[experts, 0] = 0


@contextlib.contextmanager
def watching(model: Any, replayed: Tensors | None) -> Iterator[dict[str, list[Any]]]:
    """Gives each router's results, call by call. Its tokens take their rows of `replayed`."""
    seen: dict[str, list[Any]] = {f"routing.{index}": [] for index in routers_of(model)}

    def watch(name: str, router: Any, _: Any, result: Any) -> Any:
        logits, weights, _ = result
        if replayed:
            first = sum(len(each[0]) for each in seen[name])
            chosen = replayed[name][first : first + len(logits)].long().to(logits.device)
            exact = logits.float().softmax(-1).gather(1, chosen)
            if getattr(router, "norm_topk_prob", True):
                exact = exact / exact.sum(-1, keepdim=True)
            result = logits, exact.to(weights.dtype), chosen
        seen[name].append(result)
        return result

    with contextlib.ExitStack() as stack:
        for name, router in zip(seen, routers_of(model).values(), strict=True):
            stack.enter_context(router.register_forward_hook(functools.partial(watch, name)))
        yield seen


def run_transformers(
    model: Any, batches: Sequence[Batch], replayed: Tensors | None = None
) -> tuple[Tensors, Tensors]:
    """The outputs as a plan names them, and the gradients of the sum of the mean losses."""
    model.zero_grad()
    config, count = model.config, count_labelled(batches)
    logits, losses = (
        [],
        {"loss": 0.0} | ({"balance_loss": 0.0} if config.output_router_logits else {}),
    )
    with watching(model, replayed) as seen:
        for batch in batches:
            for example in batch:
                ids = torch.tensor([example.input_ids], device=model.device)
                logits.append(model(ids, use_cache=False, output_router_logits=False).logits[0])
                targets = torch.tensor(example.targets, device=model.device)
                total = torch.nn.functional.cross_entropy(
                    logits[-1].double(), targets, reduction="sum"
                )
                losses["loss"] += total / count
            if config.output_router_logits:
                scores = tuple(torch.cat([e[0] for e in s[-len(batch) :]]) for s in seen.values())
                loss = load_balancing_loss_func(
                    scores, scores[0].size(1), config.num_experts_per_tok
                )
                losses["balance_loss"] += (
                    config.router_aux_loss_coef * loss * count_labelled([batch]) / count
                )
    torch.autograd.backward(list(losses.values()))
    outputs = {name: torch.cat([each[2] for each in calls]) for name, calls in seen.items()}
    outputs |= losses | {"logits": torch.cat(logits)}
    gradients = {name: each.grad.float().cpu() for name, each in model.named_parameters()}
    return {name: each.detach().float().cpu() for name, each in outputs.items()}, gradients


def errors_of(actual: Tensors, expected: Tensors) -> dict[str, float]:
    """||actual - expected|| / ||expected||, which is 0 for an expert that neither has used."""
    assert {k: v.shape for k, v in actual.items()} == {k: v.shape for k, v in expected.items()}
    return {
        name: float((actual[name] - wanted).norm() / wanted.norm().clamp(min=1e-30))
        for name, wanted in expected.items()
    }


def expect_close(actual: Tensors, expected: Tensors) -> None:
    errors = errors_of(actual, expected)
    worst = max(errors, key=errors.__getitem__)
    print(f"largest of {len(errors)} relative errors: {errors[worst]:.1e}, in {worst}")
    assert {name: error for name, error in errors.items() if not error <= TOLERANCE} == {}


def batch_flags(batches: Sequence[Batch]) -> Iterator[str]:
    for batch in batches:
        ids = [token for example in batch for token in example.input_ids]
        labels = [label for example in batch for label in example.labels]
        lengths = [len(example.input_ids) for example in batch]
        for flag, values in [("token-ids", ids), ("labels", labels), ("lengths", lengths)]:
            yield f"--{flag}={','.join(map(str, values))}"


def expect_as_in_transformers(
    folder: Path, model: Any, flags: str, frozen: str = "", is_stacked: bool = False
) -> Tensors:
    """From a checkpoint in many files. Returns the routings."""
    outputs, gradients = run_transformers(model, BATCHES)
    model.save_pretrained(folder, max_shard_size="200KB", save_original_format=not is_stacked)
    flags += f" --mode train --dtype f32 --max-tokens {CAPACITY} --routing output"
    plan = compile_model(folder, folder, flags + f" --freeze {frozen}" * bool(frozen))
    if "pipelined" in flags:
        expect_strategy(plan, "pipelined", CAPACITY)
    result = Device("cpu").run(
        plan, "--weights", folder, "-o", folder / "out", *batch_flags(BATCHES)
    )
    assert result.returncode == 0, result.stderr

    # tpo-run names and shapes the gradients as the checkpoint does the weights.
    twin = copy.deepcopy(model)
    twin.load_state_dict(gradients)
    twin.save_pretrained(folder / "expected", save_original_format=not is_stacked)
    stored = load_file(folder / "expected/model.safetensors")
    trained = {name: each for name, each in stored.items() if not re.search(frozen or "^$", name)}
    expect_close(load_file(folder / "out/gradients.safetensors"), trained)
    expect_close(load_file(folder / "out/outputs.safetensors"), outputs)
    return {name: each for name, each in outputs.items() if name.startswith("routing.")}


@pytest.mark.parametrize(
    ("family", "changes", "flags"),
    [
        ("qwen3_moe", BALANCED, "--tp 2 --ep 2 --strategy serial"),
        ("qwen3_moe", BALANCED, "--tp 4 --strategy pipelined --recompute full"),
        ("qwen3_moe", {"norm_topk_prob": False}, "--tp 1 --strategy serial"),
        ("mixtral", BALANCED, "--tp 2 --strategy pipelined --flow always"),
        ("mixtral", {}, "--tp 4 --strategy chunked --recompute selective --regather"),
        ("qwen2_moe", BALANCED, "--tp 2 --strategy pipelined"),
        ("qwen2_moe", {}, "--tp 4 --strategy direct"),
    ],
    ids=lambda each: each if isinstance(each, str) else "+".join(each),
)
def test_training(tmp_path: Path, family: str, changes: Json, flags: str) -> None:
    expect_as_in_transformers(tmp_path, mixture(family, **changes), flags)


@pytest.mark.parametrize(
    ("family", "experts"), [("qwen2_moe", [4]), ("mixtral", [0, 1]), ("qwen3_moe", [0, 5, 6])]
)
def test_all_tokens_choose_the_same_experts(
    tmp_path: Path, family: str, experts: list[int]
) -> None:
    """The other experts get nothing, and so do whole ranks."""
    model = mixture(family, num_experts_per_tok=len(experts), **BALANCED)
    favour(model, experts)
    routings = expect_as_in_transformers(tmp_path, model, "--tp 4 --strategy pipelined")
    assert all(each.unique().tolist() == experts for each in routings.values())


def test_frozen_experts_from_a_stacked_checkpoint(tmp_path: Path) -> None:
    flags = "--tp 2 --strategy serial --recompute full"
    expect_as_in_transformers(tmp_path, mixture("qwen2_moe"), flags, "experts", is_stacked=True)
    assert (tmp_path / "model.safetensors.index.json").read_text().count("gate_up_proj") == 2


def test_checkpoint_with_other_experts_is_refused(tmp_path: Path) -> None:
    mixture("mixtral").save_pretrained(tmp_path)
    plan = compile_model(tmp_path, tmp_path, "--tp 2 --strategy serial --max-tokens 16")
    stored = load_file(tmp_path / "model.safetensors")
    name = "model.layers.1.block_sparse_moe.experts.{}.w3.weight"
    for tensors, problem in [
        ({k: v for k, v in stored.items() if k != name.format(2)}, f"no tensor '{name.format(2)}'"),
        (stored | {name.format(9): torch.ones(1)}, f"has tensor '{name.format(9)}', but"),
    ]:
        save_file(tensors, tmp_path / "other.safetensors")
        result = Device("cpu").run(plan, "--weights", tmp_path / "other.safetensors", "--lengths=3")
        assert problem in message_of(result)


def random_routings(model: Any, seed: int = 1) -> Tensors:
    torch.manual_seed(seed)
    return {
        f"routing.{index}": torch.rand(CAPACITY, len(each.weight)).topk(each.top_k).indices
        for index, each in routers_of(model).items()
    }


def replay(folder: Path, model: Any, device: Device, flags: str, *draws: Tensors) -> list[Tensors]:
    """The logits and the gradients of the first batch, under each draw of the routings."""
    model.config.save_pretrained(folder)
    flags += f" --mode train --max-tokens {CAPACITY} --routing input"
    batch, state = BATCHES[0], model.state_dict()
    shape = tpo.Batch(len(each.input_ids) for each in batch)
    inputs = {
        "token_ids": torch.tensor([[token] for each in batch for token in each.input_ids]),
        "labels": torch.tensor([[target] for each in batch for target in each.targets]),
    }
    results = []
    with contextlib.closing(Engine(compile_model(folder, folder, flags), device.name)) as engine:
        engine.load(state)
        for routings in draws:
            outputs, calls = engine.forward(shape, inputs | routings)
            engine.backward(calls, {"grad.loss": torch.tensor([[1 / count_labelled([batch]), 0]])})
            results.append(engine.take_gradients(state) | {"logits": outputs["logits"]})
    return results


def replay_in_transformers(model: Any, routings: Tensors) -> Tensors:
    outputs, gradients = run_transformers(model, BATCHES[:1], routings)
    return gradients | {"logits": outputs["logits"]}


def stacked(results: Sequence[Tensors]) -> Tensors:
    return {name: torch.stack([each[name] for each in results]) for name in results[0]}


def test_a_given_routing_is_replayed(tmp_path: Path) -> None:
    model = mixture("qwen3_moe")
    routings = random_routings(model)
    (actual,) = replay(
        tmp_path, model, Device("cpu"), "--tp 4 --dtype f32 --strategy pipelined", routings
    )
    expect_close(actual, replay_in_transformers(model, routings))


@pytest.mark.parametrize(
    ("family", "device_name", "flags"),
    [
        ("mixtral", "cpu", "--tp 2 --strategy serial"),
        *[
            pytest.param(family, "cuda", flags, marks=pytest.mark.gpu)
            for family in TINY_MIXTURES
            for flags in ["--tp 2 --strategy serial", "--tp 4 --strategy pipelined"]
        ],
    ],
)
def test_bf16_is_as_exact_as_in_transformers(
    tmp_path: Path, family: str, device_name: str, flags: str
) -> None:
    # The error of a few numbers says little. So the norms of heads are long, and errors are pooled
    # over many routings: that of a gate's gradient lies mostly along the tokens' mean.
    model = mixture(family, head_dim=64)
    draws = [random_routings(model, seed) for seed in range(2 if device_name == "cpu" else 16)]
    exact = stacked([replay_in_transformers(model, each) for each in draws])
    model.save_pretrained(tmp_path / "weights")
    halved = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "weights", dtype=torch.bfloat16
    ).to(device_name)
    allowed = errors_of(stacked([replay_in_transformers(halved, each) for each in draws]), exact)
    actual = stacked(replay(tmp_path, model, Device(device_name), f"{flags} --dtype bf16", *draws))
    ratios = {name: error / allowed[name] for name, error in errors_of(actual, exact).items()}
    print(f"{family} {flags}: at most {max(ratios.values()):.2f} times the error")
    assert {name: ratio for name, ratio in ratios.items() if not ratio <= 1.5} == {}


def test_bad_routing_gives_nan_to_its_tokens_alone(tmp_path: Path, device: Device) -> None:
    model = mixture("mixtral", num_hidden_layers=1)
    routings = random_routings(model)
    bad = {0: -1, 7: model.config.num_local_experts, 200: 2**31 - 1, CAPACITY - 1: -(2**31)}
    for token, index in bad.items():
        routings["routing.0"][token, token % 2] = index
    flags = f"--tp 4 --dtype {device.dtype} --strategy pipelined"
    logits = replay(tmp_path, model, device, flags, routings)[0]["logits"]
    assert logits.isnan().any(1).nonzero().flatten().tolist() == list(bad)


def test_nan_among_the_logits_gives_nan_and_a_valid_routing(tmp_path: Path, device: Device) -> None:
    model = mixture("qwen3_moe", num_hidden_layers=1)
    with torch.no_grad():
        routers_of(model)[0].weight[5, 0] = torch.nan
    model.save_pretrained(tmp_path)
    flags = f"--tp 2 --dtype {device.dtype} --strategy serial --max-tokens 16 --routing output"
    plan = compile_model(tmp_path, tmp_path, flags)
    with contextlib.closing(Engine(plan, device.name)) as engine:
        engine.load(model.state_dict())
        outputs = engine.launch(tpo.Batch([9]), {"token_ids": torch.arange(9)[:, None]})
    assert outputs["logits"].isnan().all()
    for chosen in outputs["routing.0"].tolist():
        assert chosen[0] == 5
        assert len(set(chosen) & set(range(model.config.num_experts))) == len(chosen)


@pytest.mark.gpu
def test_a_cuda_graph_follows_each_routing(tmp_path: Path) -> None:
    model = mixture("qwen2_moe")
    model.config.save_pretrained(tmp_path)
    plan = compile_model(tmp_path, tmp_path, "--tp 1 --max-tokens 16 --routing output")
    with contextlib.closing(Engine(plan, "cuda")) as engine:
        engine.load(model.state_dict())
        executable, weights = engine.ranks[0].executable, engine.ranks[0].weights
        batch, graph = tpo.Batch([1] * 8), torch.cuda.CUDAGraph()
        ids = torch.zeros(8, 1, dtype=torch.int32, device="cuda")
        with torch.cuda.graph(graph):
            replayed = executable.launch(batch, [ids], weights)
        routings = set()
        for _ in range(3):
            ids.random_(VOCABULARY)
            executable.prepare_replay(batch.tokens, batch)
            graph.replay()
            torch.testing.assert_close(replayed, executable.launch(batch, [ids], weights))
            routings.add(str(replayed[1].tolist()))
        assert len(routings) == 3
        del graph
