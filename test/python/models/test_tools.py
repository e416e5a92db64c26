"""A sharded model in PyTorch's own tools, against the unsharded one."""

import copy
import re

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from comparing import expect_all_close, expect_close, gradients_of
from oracle import random_model
from safetensors.torch import load_file, save
from sharding import AWKWARD, GPT2, batch_of, ddp, expect_same_training, fsdp, mesh_of, shard_on
from torch.distributed._composable import replicate
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grad_norm_

import tpo

LAYOUTS = [(2, 2), (4, 4), (4, 2)]


@pytest.fixture(params=LAYOUTS, ids=["tp2", "tp4", "dp2-tp2"])
def run(request, pools):
    """Calls a check on each rank, with the size of the tensor-parallel group."""
    pool, tp = pools[request.param[0]], request.param[1]
    return lambda check, *arguments: pool.run(check, tp, *arguments)


def adamw(model):
    """With its default epsilon, the rounding of a gradient near zero decides a whole step."""
    return [torch.optim.AdamW(model.parameters(), 0.02, eps=1e-3)]


def fused_adamw(model):
    return [torch.optim.AdamW(model.parameters(), 0.02, eps=1e-3, fused=True)]


def muon(model):
    matrices = [each for name, each in model.named_parameters() if "proj" in name]
    others = [each for name, each in model.named_parameters() if "proj" not in name]
    return [torch.optim.Muon(matrices, 0.02), torch.optim.SGD(others, 0.1)]


class Twins:
    """Trains the sharded model and the original alike."""

    def __init__(self, mesh, wrap=None, make=adamw, config=AWKWARD):
        self.original = random_model(config)
        self.before = copy.deepcopy(self.original.state_dict())
        self.theirs, self.steps, self.make = make(self.original), 0, make
        self.start(mesh, wrap)

    def start(self, mesh, wrap, source=None):
        self.mesh, self.model = mesh, shard_on(mesh, source or self.original)
        self.wrapped = wrap(self.model, mesh) if wrap else self.model
        self.ours, self.replicas = self.make(self.model), mesh["dp"].size() if wrap else 1
        self.dtype = torch.float32 if mesh.device_type == "cpu" else torch.bfloat16

    def train(self, steps):
        own = self.mesh["dp"].get_local_rank() % self.replicas
        for step in range(self.steps, self.steps + steps):
            losses = [self.original(**batch_of(step, i)).loss for i in range(self.replicas)]
            (sum(losses) / self.replicas).backward()
            (loss := self.wrapped(**batch_of(step, own)).loss).backward()
            expect_close(loss, losses[own], self.dtype, f"loss {step}")
            norms = [
                clip_grad_norm_(each.parameters(), 0.5) for each in (self.model, self.original)
            ]
            assert norms[1] > 0.5
            expect_close(norms[0].full_tensor(), norms[1], self.dtype, "norm")
            for optimizer in self.ours + self.theirs:
                optimizer.step()
                optimizer.zero_grad()
        self.steps += steps
        state, device = tpo.full_state_dict(self.model), self.mesh.device_type
        expect_same_training(state, self.original.state_dict(), self.before, device)


def ddp_by_process_group(model, mesh):
    options = {"gradient_as_bucket_view": True, "find_unused_parameters": True}
    return DistributedDataParallel(model, process_group=mesh.get_group("dp"), **options)


def check_training(tp, wrap, make=adamw, config=AWKWARD):
    Twins(mesh_of(tp), wrap, make, config).train(3)


def test_clipping_and_ddp(run):
    run(check_training, ddp, fused_adamw)


def test_fsdp(run):
    run(check_training, fsdp)


@pytest.mark.parametrize("wrap", [ddp_by_process_group, fsdp])
def test_gpt2_with_its_fused_and_transposed_weights(pools, wrap):
    pools[4].run(check_training, 2, wrap, adamw, GPT2)


def check_data_parallel_only(wrap):
    Twins(mesh_of(1), wrap).train(2)


@pytest.mark.parametrize("wrap", [ddp, fsdp])
def test_groups_of_one(pools, wrap):
    pools[2].run(check_data_parallel_only, wrap)


def check_fsdp_gathers_a_few_layers():
    mesh, original = mesh_of(2), random_model(AWKWARD | {"tie_word_embeddings": False})
    model, gathered = shard_on(mesh, original, layers_per_call=1), []
    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32, output_dtype=torch.bfloat16)
    inner = [model.model.embed_tokens, *model.model.layers, [model.model.norm, model.lm_head]]
    for each in (*inner, model.model):
        fully_shard(each, mesh=mesh["dp"], mp_policy=policy)
    fully_shard(model, mesh=mesh["dp"])
    forward = tpo.Executable.forward

    def spy(*arguments, **keywords):
        gathered.append([each.mlp.up_proj.weight.device_mesh.ndim == 1 for each in inner[1:-1]])
        return forward(*arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tpo.Executable, "forward", spy)
        loss = model(**batch_of(0)).loss
    assert gathered == torch.eye(4, 3).bool().tolist()  # The last call is the head.
    assert loss.dtype == torch.float32
    for each in (loss, expected := original(**batch_of(0)).loss):
        each.backward()
    expect_close(loss, expected, torch.bfloat16)
    norms = tpo.clip_grad_norm_(model, 1), clip_grad_norm_(original.parameters(), 1)
    expect_close(*norms, torch.bfloat16)


def test_fsdp_holds_only_the_layers_of_one_call(pools):
    pools[4].run(check_fsdp_gathers_a_few_layers)


def check_muon_in_float32(tp):
    """In bfloat16, its iteration turns a gradient's last bits into 1e-3 of a weight."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
        Twins(mesh_of(tp), ddp, muon).train(3)


def check_muon(tp):
    """Its iteration is in bfloat16, so both take the same gradients."""
    mesh, original = mesh_of(tp), random_model(AWKWARD)
    model, before = shard_on(mesh, original), copy.deepcopy(original.state_dict())
    optimizers = muon(model) + muon(original)
    for step in range(2):
        model(**batch_of(step)).loss.backward()
        for name, gradient in tpo.full_state_dict(model, gradients=True).items():
            original.get_parameter(name).grad = gradient
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    state = tpo.full_state_dict(model)
    expect_same_training(state, original.state_dict(), before, mesh.device_type)


def test_muon(run):
    run(check_muon)


def test_muon_from_end_to_end(two_ranks, four_ranks):
    for pool, tp in [(two_ranks, 2), (four_ranks, 4), (four_ranks, 2)]:
        pool.run(check_muon_in_float32, tp)


def check_scaler(tp):
    mesh, original = mesh_of(tp), random_model(AWKWARD)
    model, before = shard_on(mesh, original), copy.deepcopy(original.state_dict())
    results = []
    for each, device in [(model, mesh.device_type), (original, "cpu")]:
        # A whole parameter comes first, and a plain one last.
        plain = torch.nn.Parameter(torch.ones((), device=device))
        parameters = [*sorted(each.parameters(), key=torch.Tensor.dim), plain]
        optimizer = torch.optim.SGD(parameters, 0.1, 0.9, foreach=True)
        scaler = torch.amp.GradScaler(device, 256.0, growth_interval=2)
        for step in range(4):
            scaler.scale(each(**batch_of(step)).loss * plain).backward()
            gradient = each.lm_head.weight.grad
            if step == 1 and (each is original or mesh["tp"].get_local_rank() == 1):
                (gradient if each is original else gradient.to_local())[0, 0] = torch.inf
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            results.append(scaler.get_scale())
    assert results == [256, 128, 128, 256] * 2
    state = tpo.full_state_dict(model)
    expect_same_training(state, original.state_dict(), before, mesh.device_type)


def test_grad_scaler_skips_on_all_ranks_what_overflowed_on_one(run):
    run(check_scaler)


def check_resharding(first, second, wrap, folder):
    twins = Twins(mesh_of(first), wrap)
    twins.train(2)
    weights, moments = get_state_dict(twins.wrapped, twins.ours)
    dcp.save({"model": weights, "optimizer": moments}, checkpoint_id=folder)

    with torch.device("meta"):
        empty = type(twins.original)(twins.original.config)
    twins.start(mesh_of(second), wrap, empty)
    weights, moments = get_state_dict(twins.wrapped, twins.ours)
    dcp.load({"model": weights, "optimizer": moments}, checkpoint_id=folder)
    set_state_dict(twins.wrapped, twins.ours, model_state_dict=weights, optim_state_dict=moments)
    twins.train(2)


@pytest.mark.parametrize(
    ("pool", "first", "second", "wrap"),
    [(2, 2, 1, None), (4, 4, 2, ddp), (4, 2, 4, fsdp), (4, 4, 2, fsdp)],
)
def test_distributed_checkpoint_at_another_size(pools, tmp_path, pool, first, second, wrap):
    pools[pool].run(check_resharding, first, second, wrap, tmp_path)


def check_saving(tp, folder, config, wrap):
    mesh, original = mesh_of(tp), random_model(config)
    model = shard_on(mesh, original)
    wrap(model, mesh)
    model.save_pretrained(folder, max_shard_size="100KB")
    dist.barrier()
    assert len(list(folder.glob("*.safetensors"))) > 1
    loaded = transformers.AutoModelForCausalLM.from_pretrained(folder)
    assert loaded.config.architectures == [type(original).__name__]
    torch.testing.assert_close(loaded.state_dict(), original.state_dict(), rtol=0, atol=0)

    with torch.device("meta"):
        empty = transformers.AutoModelForCausalLM.from_config(loaded.config)
    wrapped = wrap(model := shard_on(mesh, empty), mesh)
    model.to_empty(device=mesh.device_type)
    tpo.load_checkpoint(model, folder)
    torch.testing.assert_close(tpo.full_state_dict(model), original.state_dict(), rtol=0, atol=0)
    dtype = torch.float32 if mesh.device_type == "cpu" else torch.bfloat16
    expect_close(wrapped(**batch_of(0)).loss, original(**batch_of(0)).loss, dtype)


def test_save_pretrained_and_loading_from_the_meta_device(run, tmp_path):
    run(check_saving, tmp_path / "qwen", AWKWARD, fsdp)
    run(check_saving, tmp_path / "gpt2", GPT2, ddp)


def check_stale_copy(folder):
    mesh, original = mesh_of(2), random_model(AWKWARD)
    (model := shard_on(mesh, original)).save_pretrained(folder, max_shard_size="100KB")
    if dist.get_rank() == 0:
        first, *_, last = sorted(folder.glob("*.safetensors"))
        stale = {name: each + 1 for name, each in load_file(first).items()}
        last.write_bytes(save(load_file(last) | stale))
    dist.barrier()
    tpo.load_checkpoint(model, folder)
    torch.testing.assert_close(tpo.full_state_dict(model), original.state_dict(), rtol=0, atol=0)


def test_the_index_says_which_file_has_a_tensor(two_ranks, tmp_path):
    two_ranks.run(check_stale_copy, tmp_path)


def check_reading(folder):
    import safetensors

    mesh, original, counts = mesh_of(4), random_model(AWKWARD), []
    (model := shard_on(mesh, original)).save_pretrained(folder)

    class Counted:
        """Counts the elements that are read through it."""

        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

        def get_slice(self, name):
            return Counted(self.inner.get_slice(name))

        def __getitem__(self, index):
            counts.append(self.inner[index].numel())
            return self.inner[index]

    with pytest.MonkeyPatch.context() as patch:
        stock = safetensors.safe_open
        patch.setattr(safetensors, "safe_open", lambda *a, **k: Counted(stock(*a, **k)))
        tpo.load_checkpoint(model, folder)
    assert sum(counts) == sum(each.to_local().numel() for each in model.parameters())
    assert sum(counts) < original.num_parameters() / 3


def test_each_rank_reads_only_its_slices(pools, tmp_path):
    pools[4].run(check_reading, tmp_path)


class InPlaceOnMemory(torch.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {})

    @torch.no_grad()
    def step(self, closure=None):
        for each in self.param_groups[0]["params"]:
            each.mul_(0.5)
            each.copy_(torch.from_numpy(each.detach().cpu().numpy()))


def check_refusals(folder):
    mesh, original, rank = mesh_of(2), random_model(AWKWARD), dist.get_rank()
    model = shard_on(mesh, original)
    model(**batch_of(0)).loss.backward()
    trained = torch.optim.SGD(model.parameters(), 0, momentum=0.9)
    trained.step()
    torch.save([model.state_dict(), trained.state_dict()], folder / f"{rank}.pt")
    if rank == 0:
        random_model(AWKWARD | {"num_hidden_layers": 2}).save_pretrained(folder / "shallow")
        random_model(AWKWARD | {"tie_word_embeddings": False}).save_pretrained(folder / "untied")
        original.save_pretrained(folder / "cut")
        (folder / "cut/model.safetensors").write_bytes(b"\xff" * 9)
    dist.barrier()
    weights, moments = torch.load(folder / "0.pt", weights_only=False)
    weights = {name: each.zero_() for name, each in weights.items()}

    def resume():
        optimizer = torch.optim.SGD(model.parameters(), 1, momentum=0.9)
        optimizer.load_state_dict(moments)
        optimizer.param_groups[0]["lr"] = 1
        optimizer.step()

    copies = [copy.deepcopy(model) for _ in range(2)]
    plain = {name: each.to_local() for name, each in weights.items()}
    mistakes = {
        "would overwrite the slices of rank 1": lambda: DistributedDataParallel(model),
        'device_mesh=mesh["dp"]': lambda: DistributedDataParallel(model, device_mesh=mesh["tp"]),
        "fully_shard would mix the slices": lambda: fully_shard(model.model.layers[0]),
        'fully_shard(model, mesh=mesh["dp"])': lambda: fully_shard(model, mesh=mesh["tp"]),
        "give all equally many batches": lambda: ddp(copies[0], mesh).join(),
        "FSDP1 would flatten": lambda: FullyShardedDataParallel(model),
        "replicate would take": lambda: replicate(copies[1])(**batch_of(0)),
        "holds the original's parameters": torch.optim.SGD(original.parameters()).step,
        "ZeroRedundancyOptimizer cannot work on slices": lambda: ZeroRedundancyOptimizer(
            model.parameters(), torch.optim.SGD, lr=1
        ).step(),
        "another rank's slice of model.embed_tokens": lambda: model.load_state_dict(weights),
        "another rank's slice": lambda: tpo.load_full_state_dict(model, weights),
        "but [101, 64] in the whole model": lambda: model.load_state_dict(plain),
        "another rank's slice of the optimizer's momentum_buffer": resume,
        "Adafactor cannot work on slices": torch.optim.Adafactor(model.parameters()).step,
        "InPlaceOnMemory cannot work on slices": InPlaceOnMemory(model.parameters()).step,
        "holds no model.safetensors": lambda: tpo.load_checkpoint(model, folder),
        "lacks 11 of the model's tensors": lambda: tpo.load_checkpoint(model, folder / "shallow"),
        "their stored values differ": lambda: tpo.load_checkpoint(model, folder / "untied"),
        "cannot read": lambda: tpo.load_checkpoint(model, folder / "cut"),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(tpo.ArgumentError, match=re.escape(message)):
            mistake()
    torch.testing.assert_close(tpo.full_state_dict(model), original.state_dict(), rtol=0, atol=0)

    weights, moments = torch.load(folder / f"{rank}.pt", weights_only=False)
    for state in (weights, original.state_dict()):
        model.load_state_dict({name: each * 0 for name, each in state.items()})
        assert not model.lm_head.weight.to_local().any()
        model.load_state_dict(state)
        expect_all_close(tpo.full_state_dict(model), original.state_dict(), torch.float32)
    resume()


def test_what_would_spoil_the_slices_is_refused(pools, tmp_path):
    pools[2].run(check_refusals, tmp_path)


def check_ranks_of_our_own():
    """DTensor's collectives go through the given all-gather."""

    def all_gather(mine):
        dist.all_gather_object(everyone := [None, None], mine)
        return everyone

    original = random_model(AWKWARD)
    with tpo.Group(tpo.Ranks(dist.get_rank(), 2, all_gather), device="cpu") as group:
        model = tpo.shard(original, group, max_tokens=128)
        norms = []
        for each in (model, original):
            each(**batch_of(0)).loss.backward()
            norms.append(clip_grad_norm_(each.parameters(), 0.5))
        expect_close(norms[0].full_tensor(), norms[1], torch.float32)
        gradients = tpo.full_state_dict(model, gradients=True)
        expect_all_close(gradients, gradients_of(original), torch.float32)
        assert torch.equal(model.lm_head.weight.full_tensor(), original.lm_head.weight)


def test_ranks_that_torch_distributed_does_not_know(two_ranks):
    two_ranks.run(check_ranks_of_our_own)
