"""The example engine against transformers, and the interfaces that it stands on."""

import json
import random
import sys

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import ranks  # noqa: E402
from oracle import random_model  # noqa: E402
from running import (  # noqa: E402
    ALL_STRATEGIES,
    BIN_DIR,
    TINY_GEMMA2,
    TINY_GPT2,
    TINY_PHI,
    TOLERANCE,
    Device,
    tiny_config,
)
from serving import __main__ as command  # noqa: E402
from serving.engine import DTYPES, Engine  # noqa: E402
from serving.scheduler import Limits, Request, Scheduler  # noqa: E402
from serving.weights import shard_model  # noqa: E402

import tpo  # noqa: E402

ranks.preload(__name__)

C_ATTENTION = BIN_DIR.parent / "lib" / "libtpo-paged-attention.so"
GPT2 = "openai-community/gpt2"
PROMPTS = [
    "The",
    "Tensor parallelism cuts every weight matrix of a layer into slices, one for each device. "
    "Each device multiplies by its own slice, and the partial results must then be added up, so "
    "the devices spend part of every step",
    "One, two, three,",
    "def mean(values):\n    return",
    "The capital of France is",
    "She opened the door, looked down the empty street, and",
    "Les gradients doivent être exacts, même lorsque les séquences",
    "It was late",
]
# The longest prompt takes three chunks, and half of the prompts wait for their turn.
GPT2_FLAGS = "--device cpu --new-tokens 10 --step-tokens 24 --sequences 5 --length 64 --pages 16"

VOCABULARY = 203
TINY = {
    "qwen3": tiny_config("qwen3", vocab_size=VOCABULARY, num_key_value_heads=1),
    "mistral": tiny_config("mistral", vocab_size=VOCABULARY),
    "qwen2": tiny_config("qwen2", vocab_size=VOCABULARY, tie_word_embeddings=True),
    "gpt2": TINY_GPT2 | {"vocab_size": VOCABULARY},
    "gemma2": TINY_GEMMA2 | {"vocab_size": VOCABULARY},
}
# Too few pages for the requests together.
TIGHT = Limits(step_tokens=16, sequences=6, length=64, pages=24, page_tokens=4)
ALONE = tpo.Ranks(0, 1, lambda mine: [mine])


@pytest.fixture(scope="module")
def gpt2_answers():
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
        model = transformers.AutoModelForCausalLM.from_pretrained(GPT2, dtype=torch.float32)
    except OSError as error:
        pytest.skip(f"{GPT2} cannot be downloaded: {type(error).__name__}")
    prompts = [tokenizer(prompt, return_tensors="pt") for prompt in PROMPTS]
    assert len({prompt.input_ids.numel() for prompt in prompts}) == 8
    answers = []
    for prompt in prompts:
        tokens = model.generate(**prompt, max_new_tokens=10, do_sample=False, pad_token_id=0)[0]
        answers.append(tokens[prompt.input_ids.numel() :].tolist())
    return answers


def serve_gpt2():
    sys.argv = ["serving", GPT2, *PROMPTS, *GPT2_FLAGS.split()]
    with tpo.Group(device="cpu") as group:
        return command.serve(command.parse_options(), group)


def test_gpt2_on_two_ranks_chooses_the_tokens_of_transformers(gpt2_answers, two_ranks):
    for result in two_ranks.run(serve_gpt2):
        assert [answer["tokens"] for answer in result["answers"]] == gpt2_answers
        assert result["steps"]["mixed"] >= 3


def test_so_does_the_command_with_the_c_attention(gpt2_answers, monkeypatch, capsys):
    flags = [*GPT2_FLAGS.split(), "--json", "--attention", str(C_ATTENTION)]
    monkeypatch.setattr(sys, "argv", ["serving", GPT2, *PROMPTS, *flags])
    command.main()
    answers = json.loads(capsys.readouterr().out)["answers"]
    assert [answer["tokens"] for answer in answers] == gpt2_answers


def make_engine(model, group, dtype, limits=TIGHT, **options):
    parameters = shard_model(model, group.rank, group.size, group.device)
    parameters = {name: tensor.to(DTYPES[dtype]) for name, tensor in parameters.items()}
    return Engine(model.config, parameters, group, limits, **options), parameters


def serve_requests(engine):
    """Requests keep arriving while others run. Gives each with its rows of logits."""
    draw = random.Random(1)
    sizes = [(1, 30), (37, 9), (5, 20), (2, 1), (18, 24), (3, 17), (29, 12), (1, 8), (7, 26)]
    requests = [Request(draw.choices(range(VOCABULARY), k=n), new) for n, new in sizes]
    logits, run = {request: [] for request in requests}, engine.run

    def record(chunks):
        rows = run(chunks)
        for chunk, row in zip((c for c in chunks if c.is_last), rows, strict=True):
            logits[chunk.request].append(row.float().cpu().clone())
        return rows

    engine.run = record
    for request in requests:
        engine.add(request)
        engine.step()
    while engine.step():
        pass
    engine.close()
    assert engine.scheduler.evictions > 0
    assert engine.counts["mixed"] > 0
    assert [len(request.answer) for request in requests] == [new for _, new in sizes]
    return {request: torch.stack(rows) for request, rows in logits.items()}


def compare_with_transformers(name, device, attention):
    model = random_model(TINY[name])
    with tpo.Group(device=device.name) as group:
        is_gpu = device.name == "cuda"
        options = {"uses_graphs": is_gpu, "attention_library": attention}
        engine, _ = make_engine(model, group, device.dtype, **options)
        for request, logits in serve_requests(engine).items():
            with torch.no_grad():
                whole = model(torch.tensor([request.prompt + request.answer])).logits[0]
            expected = whole[len(request.prompt) - 1 : -1]
            own = expected.narrow(1, engine.vocabulary.first_column, engine.vocabulary.columns)
            assert ((logits - own).norm(dim=1) / own.norm(dim=1)).max() < TOLERANCE[device.dtype]
            chosen = expected.gather(1, torch.tensor(request.answer)[:, None])[:, 0]
            assert (expected.amax(dim=1) - chosen).max() < TOLERANCE[device.dtype]


@pytest.mark.parametrize("name", TINY)
def test_every_step_has_the_logits_of_transformers(name, device, two_ranks):
    two_ranks.run(compare_with_transformers, name, device, None)


@pytest.mark.parametrize("name", ["qwen3", "mistral", "gemma2"])
def test_the_c_attention_has_them_too(name, two_ranks):
    two_ranks.run(compare_with_transformers, name, Device("cpu"), C_ATTENTION)


def compare_replay_with_eager(name, dtype, members, transport="auto"):
    model = random_model(TINY[name])
    with tpo.Group(members, device="cuda", transport=transport) as group:
        eager = serve_requests(make_engine(model, group, dtype)[0])
        engine, _ = make_engine(model, group, dtype, uses_graphs=True)
        assert sorted(engine.graphs) == [1, 2, 4, 6]
        replayed = serve_requests(engine)
    assert engine.counts["replayed"] == engine.counts["decode"] > 20
    for ours, theirs in zip(replayed.values(), eager.values(), strict=True):
        assert torch.equal(ours, theirs)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "dtype"), [("qwen3", "bf16"), ("gpt2", "f16")])
def test_replay_equals_eager(name, dtype, two_ranks):
    two_ranks.run(compare_replay_with_eager, name, dtype, None)


@pytest.mark.gpu
def test_replay_equals_eager_on_one_rank():
    compare_replay_with_eager("mistral", "bf16", ALONE)


@pytest.mark.gpu
def test_replay_equals_eager_over_nccl():
    with ranks.Pool(2, "nccl") as pool:
        pool.run(compare_replay_with_eager, "mistral", "bf16", None, "nccl")


def test_the_weights_are_lent_in_the_merged_layout():
    with tpo.Group(ALONE, device="cpu") as group:
        engine, parameters = make_engine(random_model(TINY["mistral"]), group, "f32")
        assert set(engine.weights.addresses) == {p.data_ptr() for p in parameters.values()}
        assert parameters["model.layers.1.self_attn.qkv_proj.weight"].shape == (
            (8 + 4 + 4) * 16,
            64,
        )
        engine.add(Request([1, 2, 3], 2))
        engine.step()
        parameters["model.layers.1.mlp.gate_up_proj.weight"][2 * 192 - 1] = float("nan")
        with pytest.raises(FloatingPointError):
            engine.step()


def test_the_engine_refuses_what_it_cannot_serve():
    model = random_model(TINY["gpt2"])
    with tpo.Group(ALONE, device="cpu") as group:
        with pytest.raises(ValueError, match="the model has 512 positions, not 1024"):
            make_engine(model, group, "f32", Limits(step_tokens=16))
        engine, _ = make_engine(model, group, "f32")
        for request, message in [
            (Request([], 1), "at least one token"),
            (Request([1], 0), "asks for one more"),
            (Request([VOCABULARY], 1), "token 203 is not in the vocabulary of 203"),
            (Request([1] * 60, 5), "60 tokens and 5 new ones do not fit a length of 64"),
        ]:
            with pytest.raises(ValueError, match=message):
                engine.add(request)
        assert not engine.step()


@pytest.mark.parametrize("seed", range(20))
def test_the_scheduler_finishes_every_request_within_its_limits(seed):
    draw = random.Random(seed)
    limits = Limits(draw.randint(1, 9), draw.randint(1, 5), 24, draw.randint(8, 12), 3)
    scheduler = Scheduler(limits)
    requests = [Request([1] * draw.randint(1, 12), 12, frozenset([0])) for _ in range(12)]
    for request in requests:
        scheduler.add(request)
    for _ in range(2000):
        chunks = scheduler.next_step()
        assert sum(len(chunk.tokens) for chunk in chunks) <= limits.step_tokens
        assert len(chunks) <= limits.sequences
        held = [page for request in requests for page in request.pages]
        assert sorted(held + scheduler.free_pages) == list(range(limits.pages))
        for chunk in chunks:
            if chunk.is_last:
                scheduler.append(chunk.request, draw.randrange(10))
    assert all(request.is_done and 0 not in request.answer[:-1] for request in requests)
    assert len(scheduler.free_pages) == limits.pages


def start_whole_model(group, dtype, config=TINY["qwen3"], **options):
    """Gives an executable with the built-in attention, its weights and 1,200 token ids."""
    plan = tpo.compile(config, tp=group.size, dtype=dtype, max_tokens=1200, **options)
    executable = tpo.Executable(plan, group)
    weights = executable.load_weights(random_model(config).state_dict())
    return executable, weights, torch.randint(VOCABULARY, (1200,)).to(group.device, torch.int32)


def compare_chosen_rows_with_all(device, options):
    with tpo.Group(device=device.name) as group:
        executable, weights, ids = start_whole_model(group, device.dtype, **options)
        for shards in (None, [1200, 0]):
            (whole,) = executable.launch(tpo.Batch([700, 500], shards), [ids], weights)
            for rows in ([], [0], [699, 1199], [0, 1, 5], range(1, 1200), range(1200)):
                batch = tpo.Batch([700, 500], shards, logit_rows=rows)
                logits = torch.full_like(whole, 7)
                executable.launch(batch, [ids], weights, [logits[: len(rows)]])
                expected, tolerance = whole[list(rows)], TOLERANCE[device.dtype]
                torch.testing.assert_close(logits[: len(rows)], expected, atol=tolerance, rtol=0)
                assert (logits[len(rows) :] == 7).all()


@pytest.mark.parametrize(
    "options",
    [
        {"sequence_parallel": False},
        {"strategy": "pipelined", "flow": "always"},
        *({"strategy": name} for name in ALL_STRATEGIES[2:]),
    ],
)
def test_chosen_rows_have_the_logits_of_the_whole_batch(options, device, two_ranks, slow_cluster):
    two_ranks.run(compare_chosen_rows_with_all, device, options | {"cluster": slow_cluster})


@pytest.mark.parametrize("config", [TINY_GEMMA2, TINY_PHI], ids=["soft_cap", "bias"])
def test_rows_can_be_chosen_whatever_follows_the_head(config, device, two_ranks):
    options = {"config": config | {"vocab_size": VOCABULARY}}
    two_ranks.run(compare_chosen_rows_with_all, device, options)


def test_bad_rows_are_refused_and_leave_the_group_usable():
    with tpo.Group(ALONE, device="cpu") as group:
        executable, weights, ids = start_whole_model(group, "f32")
        for rows, message in [
            ([5], "logit row 5 is not among the batch's 5 tokens"),
            ([3, 1], "logit row 1 follows row 3; list each once, in rising order"),
            ([2, 2], "logit row 2 follows row 2"),
        ]:
            with pytest.raises(tpo.ArgumentError, match=message):
                executable.launch(tpo.Batch([5], logit_rows=rows), [ids[:5]], weights)
        (logits,) = executable.launch(tpo.Batch([5], logit_rows=[4]), [ids[:5]], weights)
        assert logits.isfinite().all()

        headless, weights, ids = start_whole_model(group, "f32", ends="embedding")
        with pytest.raises(tpo.ArgumentError, match="but the plan has none to choose from"):
            headless.launch(tpo.Batch([5], logit_rows=[4]), [ids[:5]], weights)


def choose_another_row_on_each_rank():
    with tpo.Group(device="cpu") as group:
        executable, weights, ids = start_whole_model(group, "f32")
        with pytest.raises(tpo.MismatchError):
            executable.launch(tpo.Batch([5], logit_rows=[group.rank]), [ids[:5]], weights)


def test_ranks_must_choose_the_same_rows(two_ranks):
    two_ranks.run(choose_another_row_on_each_rank)


@pytest.mark.gpu
def test_a_replay_chooses_rows_of_its_own_within_the_bucket():
    with tpo.Group(ALONE, device="cuda") as group:
        executable, weights, ids = start_whole_model(group, "bf16")
        inputs, graph = ids[:40].clone(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            bucket = tpo.Batch([40], logit_rows=range(3))
            (logits,) = executable.launch(bucket, [inputs], weights)
        for rows in ([7, 20, 32], [], [32]):
            batch = tpo.Batch([33], logit_rows=rows)
            executable.prepare_replay(40, batch)
            graph.replay()
            (eager,) = executable.launch(batch, [ids[:33]], weights)
            torch.testing.assert_close(logits[: len(rows)], eager, atol=2e-2, rtol=0)
            assert not logits[len(rows) :].any()
        with pytest.raises(tpo.ArgumentError, match="4 logit rows, but the bucket holds 3"):
            executable.prepare_replay(40, tpo.Batch([33], logit_rows=range(4)))
        with pytest.raises(tpo.ArgumentError, match="was captured with logit_rows"):
            executable.prepare_replay(40, tpo.Batch([3]))
        del graph


def test_a_plan_describes_the_cache_that_it_needs():
    plan = tpo.compile(tiny_config("qwen2"), tp=8, max_tokens=16)
    assert plan.attentions(5) == [tpo.AttentionInfo(1, 1, 16, window) for window in (0, 24)]
    with pytest.raises(tpo.ArgumentError, match="there is no rank 8"):
        plan.attentions(8)
