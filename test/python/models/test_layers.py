"""The layers of tpo.nn on real processes, against the unsharded ones."""

import copy
import re

import pytest
import torch
import torch.distributed as dist
from comparing import dtype_for, expect_all_close, expect_close, gradients_of, group_on
from ranks import Pool, preload
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import tpo
from tpo._runtime.memory import stack_rows

preload("torch._inductor.compile_fx")

HIDDEN, INNER, CAPACITY = 64, 208, 384
SHARDS = {
    2: [[150, 231], [0, 7], [0, 0]],
    4: [[0, 48, 300, 0], [96, 96, 96, 96], [1, 0, 0, 0], [0, 0, 0, 0]],
}


class Block(nn.Module):
    """A column-parallel and a row-parallel layer, and then a gated MLP."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(HIDDEN, INNER), nn.Linear(INNER, HIDDEN)
        self.mlp = nn.ModuleDict(
            {
                "gate_proj": nn.Linear(HIDDEN, INNER),
                "up_proj": nn.Linear(HIDDEN, INNER),
                "down_proj": nn.Linear(INNER, HIDDEN),
            }
        )

    def forward(self, x):
        x, mlp = x + self.second(self.first(x).tanh()), self.mlp
        return mlp.down_proj(nn.functional.silu(mlp.gate_proj(x)) * mlp.up_proj(x))


class ParallelBlock(nn.Module):
    def __init__(self, block, **options):
        super().__init__()
        options = {"max_tokens": CAPACITY, **options}
        self.first = tpo.nn.ColumnParallelLinear.from_linear(block.first, **options)
        self.second = tpo.nn.RowParallelLinear.from_linear(block.second, **options)
        linears = block.mlp.up_proj, block.mlp.down_proj, block.mlp.gate_proj
        self.mlp = tpo.nn.ParallelMLP.from_linears(*linears, **options)

    def forward(self, x, shards):
        # In place, which fails if a layer has saved an output that it does not need.
        y = self.second(self.first(x, shards).tanh_(), shards).add_(x)
        return self.mlp(y, shards)


def make(device, frozen=None, **options):
    torch.manual_seed(0)
    whole = Block()
    for name, parameter in whole.named_parameters():
        parameter.requires_grad_(not (frozen and re.search(frozen, name)))
    options = {"group": group_on(device), "dtype": dtype_for(device), **options}
    return whole, ParallelBlock(whole, **options)


def expect_same_step(whole, parallel, shards, call=None, dtype=None, middle=()):
    """Compares the output, the input's gradient, and every parameter's."""
    mlp = getattr(parallel, "block", parallel).mlp
    group, weight = mlp.group, mlp.up_proj.weight
    rows = tpo.Batch([sum(shards)], shards).rows_of(group.rank, group.size)
    generator = torch.Generator().manual_seed(sum(shards))
    x, gradient = torch.randn(2, sum(shards), *middle, HIDDEN, generator=generator)
    x, mine = (
        x.clone().requires_grad_(),
        x[rows].to(weight.device, weight.dtype, copy=True).requires_grad_(),
    )
    whole.zero_grad()
    parallel.zero_grad()
    expected, actual = whole(x), (parallel if call is None else call)(mine, shards)
    expected.backward(gradient)
    actual.backward(gradient[rows].to(actual))
    dtype = dtype or weight.dtype
    expect_close(actual, expected[rows], dtype, "output")
    expect_close(mine.grad, x.grad[rows], dtype, "input gradient")
    expect_all_close(tpo.full_state_dict(parallel, gradients=True), gradients_of(whole), dtype)


def check_ragged(device, strategy, cluster, transport=None):
    group = tpo.Group(device=device, transport=transport) if transport else group_on(device)
    dtype = torch.bfloat16 if strategy == "fused" else dtype_for(device)
    options = {"strategy": strategy, "cluster": cluster, "group": group, "dtype": dtype}
    whole, parallel = make(device, unit=16, **options)  # The 13 units are split unevenly.
    for shards in SHARDS[group.size]:
        expect_same_step(whole, parallel, shards)
    assert group.link.transport == (transport or "peer")
    return tpo.report(parallel, CAPACITY)


@pytest.mark.parametrize("strategy", ["serial", "chunked", "pipelined", "fused"])
def test_ragged_and_empty_shards(four_ranks, device, slow_cluster, strategy):
    report = four_ranks.run(check_ragged, device.name, strategy, slow_cluster)[0]
    forward = {each.modules: each for each in report.choices if "backward" not in each.region}
    assert {modules: each.collectives for modules, each in forward.items()} == {
        ("first",): ("all-gather",),
        ("second",): ("reduce-scatter",),
        ("mlp",): ("all-gather", "reduce-scatter"),
    }
    assert forward["mlp",].strategy == strategy
    assert forward["mlp",].is_overlapped == (strategy != "serial")


@pytest.mark.gpu
def test_over_nccl_with_one_copy_of_each_library(slow_cluster):
    with Pool(2, "nccl") as pool:
        report = pool.run(check_ragged, "cuda", "pipelined", slow_cluster, "nccl")[0]
        libraries = pool.run(loaded_libraries)[0]
    assert "NCCL moves rows on SMs" in str(report)
    for name in ("libnccl.so", "libcublasLt.so", "libcudnn.so", "libtpo-cuda.so"):
        assert len([each for each in libraries if name in each]) == 1, (name, libraries)


def loaded_libraries():
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        return {line.split()[-1] for line in maps if ".so" in line}


def check_frozen(device, frozen):
    expect_same_step(*make(device, frozen), [150, 231])


@pytest.mark.parametrize("frozen", ["gate_proj.weight|second.bias|first.weight", "."])
def test_frozen_weights(two_ranks, device, frozen):
    two_ranks.run(check_frozen, device.name, frozen)


def check_no_grad(device):
    whole, parallel = make(device)
    x = torch.randn(2, 9, HIDDEN, generator=torch.Generator().manual_seed(1))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            actual = parallel(x[dist.get_rank()].to(device, dtype_for(device)), None)
        assert not actual.requires_grad
        assert not parallel.mlp.current_plan().is_training
        expect_close(actual, whole(x)[dist.get_rank()], actual.dtype)
    expect_same_step(whole, parallel, [5, 3])


def test_no_grad_runs_a_plan_that_saves_nothing(two_ranks, device):
    two_ranks.run(check_no_grad, device.name)


def check_wrappers(device):
    whole, parallel = make(device)
    for reentrant in (False, True):

        def call(x, shards, reentrant=reentrant):
            return checkpoint(parallel, x, shards, use_reentrant=reentrant)

        expect_same_step(whole, parallel, [0, 37], call)
    with torch.autograd.graph.saved_tensors_hooks(misaligned_copy, lambda each: each):
        expect_same_step(whole, parallel, [20, 37])
    with FlopCounterMode(display=False):  # Under a mode, calls go through the custom operators.
        expect_same_step(whole, parallel, [20, 37])
    expect_same_step(whole, parallel, [7, 0], middle=(3,))
    expect_same_step(whole, copy.deepcopy(parallel), [7, 9])
    expect_same_step(whole, parallel, [7, 9], lambda x, s: parallel(x.T.contiguous().T, s))

    def mixed(x, shards):
        with torch.autocast(device, torch.bfloat16):
            return parallel(x, shards)

    expect_same_step(whole, parallel.float(), [150, 99], mixed, torch.bfloat16)
    assert parallel.mlp.gate_proj.weight.grad.dtype == torch.float32
    for mlp in (parallel.mlp, copy.deepcopy(parallel.mlp)):
        gate, up = mlp.gate_proj.weight.to_local(), mlp.up_proj.weight.to_local()
        assert stack_rows([gate, up], torch.float32).data_ptr() == gate.data_ptr()


def misaligned_copy(tensor):
    return tensor.new_empty(tensor.numel() + 1)[1:].view_as(tensor).copy_(tensor)


def test_checkpointing_hooks_batches_copies_and_autocast(two_ranks, device):
    two_ranks.run(check_wrappers, device.name)


class Adapted(nn.Module):
    def __init__(self, linear, state, scale):
        super().__init__()
        self.weight, self.bias, self.scale = linear.weight, linear.bias, scale
        self.lora_A, self.lora_B = nn.Parameter(state["lora_A"]), nn.Parameter(state["lora_B"])

    def forward(self, x):
        merged = self.weight + self.scale * self.lora_B @ self.lora_A
        return nn.functional.linear(x, merged, self.bias)


def check_lora(device, cluster):
    whole, parallel = make(device, strategy="pipelined", cluster=cluster)
    for layer in parallel.children():
        layer.add_lora(8, alpha=16)
    state = {name: each.float() for name, each in tpo.full_state_dict(parallel).items()}
    for name, linear in list(whole.requires_grad_(False).named_modules()):
        if isinstance(linear, nn.Linear):
            assert state[f"{name}.lora_A"].all()
            assert not state[f"{name}.lora_B"].any()
            state[f"{name}.lora_B"].normal_(0, 0.1)
            adapters = {key: state[f"{name}.{key}"] for key in ("lora_A", "lora_B")}
            whole.set_submodule(name, Adapted(linear, adapters, 2))
    tpo.load_full_state_dict(parallel, state)
    for shards in SHARDS[4][:3]:
        expect_same_step(whole, parallel, shards)


def test_lora(four_ranks, device, slow_cluster):
    four_ranks.run(check_lora, device.name, slow_cluster)


def check_compiled(device, backend):
    whole, parallel = make(device)
    torch._dynamo.reset()
    compiled = torch.compile(parallel, fullgraph=True, backend=backend)
    for shards in ([40, 24], [17, 90]):
        expect_same_step(whole, parallel, shards, compiled)
    with torch.compiler.set_stance("fail_on_recompile"):
        expect_same_step(whole, parallel, [200, 33], compiled)

    def recomputed(x, shards):
        return checkpoint(parallel, x, shards, use_reentrant=False)

    compiled = torch.compile(recomputed, fullgraph=True, backend=backend)
    expect_same_step(whole, parallel, [0, 9], compiled)


def test_compile_makes_one_graph_for_all_sizes(two_ranks, device):
    # On the CPU, Inductor would spend a minute in the C++ compiler.
    two_ranks.run(check_compiled, device.name, "aot_eager" if device.name == "cpu" else "inductor")


def check_empty_result(device):
    _, parallel = make(device)
    torch._dynamo.reset()
    x = torch.randn(9, HIDDEN)
    mine = x[: 9 * parallel.mlp.group.rank].to(device, dtype_for(device))
    with torch.no_grad():
        actual = torch.compile(lambda: parallel.mlp(mine, [0, 9]) * 2, fullgraph=True)()
        assert torch.equal(actual, parallel.mlp(mine, [0, 9]) * 2)


def test_inductor_keeps_a_layer_that_gives_this_rank_no_rows(two_ranks, device):
    two_ranks.run(check_empty_result, device.name)


def latest_first(nodes):
    """As valid a schedule as Inductor's own."""
    ordered, made = [], set()
    while nodes:
        ready = [each for each in nodes if {dep.name for dep in each.unmet_dependencies} <= made]
        ordered.append(ready[-1])
        made.update(ready[-1].get_buffer_names())
        nodes = [each for each in nodes if each is not ready[-1]]
    return ordered


def check_order(device):
    torch.manual_seed(0)
    options = {"group": group_on(device), "dtype": dtype_for(device), "max_tokens": CAPACITY}
    first, second = (tpo.nn.ParallelMLP(HIDDEN, INNER, gated=False, **options) for _ in range(2))
    x = torch.randn(9, HIDDEN).to(device, dtype_for(device))

    def both(x):
        return first(x), second(x)

    settings = {"reorder_for_peak_memory": False, "force_disable_caches": True}
    if dist.get_rank() == 1:
        settings["_post_fusion_custom_pass"] = latest_first
    with torch.no_grad(), torch._inductor.config.patch(settings):
        assert all(map(torch.equal, torch.compile(both, fullgraph=True)(x), both(x)))


def test_inductor_keeps_independent_layers_in_order(two_ranks, device):
    two_ranks.run(check_order, device.name)


def check_projections(device):
    torch.manual_seed(0)
    linears = [nn.Linear(HIDDEN, heads * 16, bias=False) for heads in (5, 2, 2)]
    options = {"group": group_on(device), "dtype": dtype_for(device), "max_tokens": CAPACITY}
    layer = tpo.nn.ColumnParallelLinear.from_linear(linears, unit=16, **options)
    rank, x = dist.get_rank(), torch.randn(30, HIDDEN)
    mine = x[[slice(0, 11), slice(11, 30)][rank]].to(device, options["dtype"])
    query, key, _ = layer(mine, layer.group.exchange_rows(len(mine)))
    expect_close(query, linears[0](x)[:, [slice(0, 48), slice(48, 80)][rank]], query.dtype)
    (query.square().sum() + key.sum()).backward()
    (linears[0](x).square().sum() + linears[1](x).sum() + 0 * linears[2](x).sum()).backward()
    expected = gradients_of(nn.ModuleList(linears))
    expect_all_close(tpo.full_state_dict(layer, gradients=True), expected, query.dtype)


def test_several_projections_share_one_gather(two_ranks, device):
    two_ranks.run(check_projections, device.name)


def fresh_state():
    torch.manual_seed(dist.get_rank())
    layer = tpo.nn.RowParallelLinear(INNER, HIDDEN, group=group_on("cpu"), max_tokens=CAPACITY)
    return layer.bias.to_local().tolist(), tpo.full_state_dict(layer)["weight"].tolist()


def test_fresh_weights_depend_on_neither_rank_nor_group_size(two_ranks, four_ranks):
    states = two_ranks.run(fresh_state) + four_ranks.run(fresh_state)
    assert all(state == states[0] for state in states)
    weight = torch.tensor(states[0][1])
    assert len(weight.unique()) > 0.99 * weight.numel()
    assert weight.abs().max() == pytest.approx(INNER**-0.5, rel=0.01)


class Normed(nn.Module):
    def __init__(self, norm, block):
        super().__init__()
        self.norm, self.block = norm, block

    def forward(self, x, *shards):
        return self.block(self.norm(x), *shards)


def check_sequence_parallel(device):
    whole, parallel = make(device)
    norm = nn.LayerNorm(HIDDEN)
    nn.init.normal_(norm.weight)
    ours = copy.deepcopy(norm).to(device, dtype_for(device))
    ours.bias.data += dist.get_rank()  # Rank 0's values count.
    tied = nn.LayerNorm(HIDDEN, bias=False)
    tied.weight = ours.weight
    ours, tied = (tpo.nn.sequence_parallel(each, group_on(device)) for each in (ours, tied))
    assert ours.weight is tied.weight
    assert isinstance(ours, nn.LayerNorm)
    whole, parallel = Normed(norm, whole), Normed(ours, parallel)
    for shards in SHARDS[2][:2]:
        expect_same_step(whole, parallel, shards)
    expect_same_step(whole, copy.deepcopy(parallel), [7, 9])
    torch._dynamo.reset()
    compiled = torch.compile(parallel, fullgraph=True, backend="aot_eager")
    expect_same_step(whole, parallel, [17, 9], compiled)
    norms = [nn.utils.clip_grad_norm_(each.parameters(), 1) for each in (parallel, whole)]
    expect_close(norms[0].full_tensor(), norms[1], dtype_for(device))


def test_a_norm_on_a_shard_gets_its_whole_gradient(two_ranks, device):
    two_ranks.run(check_sequence_parallel, device.name)


def check_convolution():
    torch.manual_seed(0)
    whole, x = nn.Conv1d(3, 5, 2), torch.randn(4, 3, 6)
    ours = tpo.nn.sequence_parallel(copy.deepcopy(whole), group_on("cpu"))
    whole(x).square().sum().backward()
    ours(x.chunk(2)[dist.get_rank()]).square().sum().backward()
    expect_all_close(tpo.full_state_dict(ours, gradients=True), gradients_of(whole), torch.float32)


def test_sequence_parallel_takes_weights_of_three_dimensions(two_ranks):
    two_ranks.run(check_convolution)


def check_mistakes(device):
    whole, parallel = make(device)
    layer, rank, group = parallel.first, dist.get_rank(), group_on(device)
    x = torch.zeros(4, HIDDEN, device=device, dtype=dtype_for(device))
    kind = {"dtype": x.dtype, "max_tokens": CAPACITY}
    linear, hooked = tpo.nn.ColumnParallelLinear, copy.deepcopy(parallel.mlp)
    hooked.up_proj.register_forward_hook(lambda *_: None)
    watched, unlike = copy.deepcopy(whole.first), copy.deepcopy(whole.second)
    watched.register_forward_hook(lambda *_: None)
    unlike.bias.data += rank
    stale = layer(x).sum()
    with torch.no_grad():
        layer.bias.add_(0)
    mistakes = {
        "changed in place between a call and its backward pass": stale.backward,
        "up_proj is never called, so its hook": lambda: hooked(x),
        "a hook or a part of its own": lambda: linear.from_linear(watched, group=group, **kind),
        "rank 1 holds another bias": lambda: tpo.nn.RowParallelLinear.from_linear(
            unlike, group=group, **kind
        ),
        "that is called, not a ModuleList": lambda: tpo.nn.sequence_parallel(
            nn.ModuleList(), group
        ),
        "the input has shape [4, 63]; it must be [rows, ..., 64]": lambda: layer(x[:, 1:]),
        "the input is no tensor": lambda: layer(None),
        "input x is torch.bfloat16, not": lambda: layer(x.bfloat16()),
        f"4 rows, but the shards give 5 to rank {rank}": lambda: layer(x, [5, 5]),
        "shards must be a list of 2 counts": lambda: layer(x, [4]),
        "a list of 2 counts, one for each rank": lambda: layer(x, 4),
        "shards must be a sequence of integers": lambda: layer(x, [4.0, 4.0]),
        "holds -1, which is not a count": lambda: layer(x, [4, -1] if rank == 0 else [-1, 4]),
        "800 tokens, but the plan was compiled for 384": lambda: layer(x.repeat(100, 1)),
        "48 features cannot be split over 2 ranks in units of 48": lambda: linear(
            8, 48, unit=48, group=group
        ),
        "tpo cannot compute in torch.float64": lambda: linear(
            8, 8, dtype=torch.double, group=group
        ),
        "mode follows from the group and the tensors": lambda: linear(
            8, 8, mode="train", group=group
        ),
        "tpo has no second derivatives": lambda: torch.autograd.grad(
            layer(x).sum(), layer.bias, create_graph=True
        ),
        "the state lacks 2 of the model's tensors": lambda: tpo.load_full_state_dict(layer, {}),
        "has shape [104, 64] in the state, but [208, 64]": lambda: tpo.load_full_state_dict(
            layer, {name: each.to_local() for name, each in layer.state_dict().items()}
        ),
    }
    if device == "cuda":
        mistakes["input x is on cpu, but the group is on cuda:0"] = lambda: layer(x.cpu())
    for message, mistake in mistakes.items():
        with pytest.raises(tpo.ArgumentError, match=re.escape(message)):
            mistake()
    expect_same_step(whole, parallel, [3, 4])


def test_mistakes_raise_and_leave_the_group_usable(two_ranks, device):
    two_ranks.run(check_mistakes, device.name)


def compare_with_async_tp():
    from torch.distributed import _symmetric_memory  # noqa: F401

    torch.manual_seed(0)
    name, rank, fused = dist.group.WORLD.group_name, dist.get_rank(), torch.ops.symm_mem
    options = {"group": group_on("cuda"), "dtype": torch.bfloat16, "max_tokens": 4096}
    errors = {}
    for strategy in ("auto", "chunked", "pipelined", "fused"):
        column = tpo.nn.ColumnParallelLinear(2048, 4096, False, strategy=strategy, **options)
        row = tpo.nn.RowParallelLinear(4096, 2048, False, strategy=strategy, **options)
        x = torch.randn(2, 2048, 2048, device="cuda").bfloat16()[rank]
        with torch.no_grad():
            _, (inner,) = fused.fused_all_gather_matmul(x, [column.weight.to_local().T], 0, name)
            y = fused.fused_matmul_reduce_scatter(inner, row.weight.to_local().T, "sum", 0, name)
            for kind, ours, theirs in [("column", column(x), inner), ("row", row(inner), y)]:
                difference = (ours.float() - theirs.float()).norm() / theirs.float().norm()
                errors[strategy, kind] = float(difference)
    return errors


@pytest.mark.gpu
def test_equal_to_pytorchs_async_tp_within_rounding():
    with Pool(2, environment={"TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES": "1"}) as pool:
        for errors in pool.run(compare_with_async_tp):
            print(errors)
            assert all(error <= 2**-8 for error in errors.values())
