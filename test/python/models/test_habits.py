"""Everyday code that touches parameters does to the slices what it does to the whole."""

import copy
import functools
import io

import pytest
import torch
import torch.distributed as dist
from comparing import expect_all_close, expect_close, group_on
from oracle import random_model
from ranks import Pool
from sharding import AWKWARD, batch_of, fsdp, mesh_of, shard_on
from torch import nn
from torch.distributed.tensor import Shard, distribute_tensor

import tpo


def head(model):
    return model.lm_head.weight


def descend_by_data(model):
    for each in model.parameters():
        each.grad.data = each.grad.data.clamp(-0.01, 0.01)
        each.data = each.data - each.grad


def swap_data_back(model):
    kept = head(model).data
    head(model).data = head(model).data * 0
    head(model).data = kept * 2 + head(model).data


def average_new_tokens(model):
    head(model)[-4:] = head(model)[:-4].mean(0)
    head(model).data[:2] *= 3


def write_through_views(model):
    head(model)[3].zero_()
    nn.init.constant_(head(model)[40:60].data[5:], 2)
    head(model).grad[:60].zero_()
    head(model).narrow(0, 70, 9)[1, 2:4] = 5
    head(model).chunk(3)[2].mul_(-1)
    head(model).sub_(head(model).grad)
    head(model)[4].clone().zero_()
    model.model.layers[0].mlp.down_proj.weight[:, 7].fill_(1)


def write_through_other_views(model):
    for each in (model.model.layers[0].mlp.down_proj, model.model.layers[0].self_attn.o_proj):
        each.weight.reshape(-1)[:70].zero_()
        each.weight.data.ravel()[100:900] = 0.5
        torch.flatten(each.weight)[950:990].neg_()
    nn.init.constant_(torch.chunk(head(model).data, 4)[1], 0.25)
    torch.narrow(head(model), 0, 2, 5)[1:] *= 2
    head(model).tensor_split(5)[4].data.mul_(3)
    head(model).diagonal().add_(1)
    nn.functional.relu(head(model)[9], inplace=True)
    torch._foreach_mul_([head(model)[10], head(model)[11]], 2)
    torch.mul(head(model)[12], 2, out=head(model)[13])
    head(model)[14:18].data[:, 2:5].fill_(1)


def write_through_views_from_functions(model):
    weight = head(model)
    torch.relu_(torch.narrow(weight, 0, 2, 5))
    torch.narrow(weight, 0, 8, 3).data.add_(1)
    nn.functional.relu(torch.select(weight, 0, 12), inplace=True)
    torch._foreach_mul_(list(torch.unbind(torch.narrow(weight, 0, 13, 2))), 2)
    torch.mul(torch.select(weight, 0, 15), 2, out=torch.select(weight, 0, 16))
    torch.clamp_(torch.split(weight, 20)[1], 0, 0.01)
    torch.fill_(torch.diagonal(weight), 0.5)
    torch.ops.aten.mul_.Scalar(torch.ops.aten.slice(weight, 0, 60, 64), 3)
    torch.neg_(weight[70:75, 2])


def write_through_kept_views(model):
    first, second = head(model)[:8], torch.narrow(head(model), 0, 4, 8)
    head(model).mul_(2)
    first.data.add_(1)
    second.mul_(-1)
    first[6] = first[6].neg_() * 3


def clip_by_hand(model):
    norm = sum(each.grad.norm().item() ** 2 for each in model.parameters()) ** 0.5
    largest = float(head(model).abs().max()) + head(model)[7:90].mean().item()
    largest += float(f"{head(model).norm():.2f}") + head(model).sum(0).tolist()[3]
    assert (head(model) == head(model).max()).any()
    for each in model.parameters():
        each.sub_(each.grad * largest / norm)


def start_afresh(model):
    torch.manual_seed(1)
    model.model.embed_tokens.padding_idx = 60
    for module in model.modules():
        model._init_weights(module)
    nn.init.xavier_uniform_(model.model.layers[0].self_attn.k_proj.weight)
    head(model)[5:9].exponential_()
    model.model.layers[0].mlp.up_proj.weight.log_normal_(-3, 1)


def check_habit(habit, wrap):
    mesh, original = mesh_of(2), random_model(AWKWARD)
    model, before = shard_on(mesh, original), copy.deepcopy(original.state_dict())
    if wrap:
        wrap(model, mesh)
    for each in (model, original):
        each(**batch_of(0)).loss.backward()
        with torch.no_grad():
            habit(each)
    assert not torch.equal(head(original), before["lm_head.weight"])
    expect_all_close(tpo.full_state_dict(model), original.state_dict(), torch.float32)
    dtype = torch.float32 if mesh.device_type == "cpu" else torch.bfloat16
    expect_close(model(**batch_of(1)).loss, original(**batch_of(1)).loss, dtype)


VIEWS = [write_through_views, write_through_other_views, write_through_kept_views]
VIEWS += [write_through_views_from_functions]
IN_PLACE = [average_new_tokens, *VIEWS, clip_by_hand, start_afresh]
NEEDS_NEWER_VIEWS = pytest.mark.xfail(
    torch.__version__ < "2.13", reason="DTensor raises for some views before PyTorch 2.13"
)


@pytest.mark.parametrize("habit", [descend_by_data, swap_data_back, *IN_PLACE])
def test_a_habit(request, two_ranks, habit):
    if habit is write_through_other_views:
        request.applymarker(NEEDS_NEWER_VIEWS)
    two_ranks.run(check_habit, habit, None)


@pytest.mark.gpu
def test_habits_on_the_gpu():
    """Those that read no gradient, since a GPU's are rounded."""
    with Pool(2, "nccl") as pool:
        for habit in (swap_data_back, average_new_tokens):
            pool.run(check_habit, habit, None)


@NEEDS_NEWER_VIEWS
def test_habits_under_fsdp(four_ranks):
    for habit in IN_PLACE:
        four_ranks.run(check_habit, habit, fsdp)
    with pytest.raises(AssertionError, match="FSDP would not follow an assignment to data"):
        four_ranks.run(check_habit, swap_data_back, fsdp)


class DescentByData(torch.optim.Optimizer):
    """It changes no parameter's version."""

    def __init__(self, params):
        super().__init__(params, {})

    def step(self, closure=None):
        for each in self.param_groups[0]["params"]:
            each.data.sub_(each.grad)


def check_kept_views(make):
    original = random_model(AWKWARD)
    model, readings = shard_on(mesh_of(2), original), []
    for each in (model, original):
        weight, optimizer = head(each), make(each.parameters())
        row, rows, data = weight[3], weight.detach()[40:60], weight.data[45:55]
        each(**batch_of(0)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss = each(**batch_of(1)).loss
        read = [row.tolist(), rows.T[2].tolist(), data.sum(0).tolist()]
        (loss + row.square().sum()).backward()
        with torch.no_grad():
            weight.mul_(2)
        read.append((rows.full_tensor() if each is model else rows).tolist())
        readings.append([torch.tensor(values) for values in read])
    for ours, theirs in zip(*readings, strict=True):
        expect_close(ours, theirs, torch.float32)
    expect_close(head(model).grad.full_tensor(), head(original).grad, torch.float32)


@pytest.mark.parametrize(
    "make", [functools.partial(torch.optim.SGD, lr=1, foreach=True), DescentByData]
)
def test_a_kept_view_follows_its_parameter(two_ranks, make):
    two_ranks.run(check_kept_views, make)


def views_from_functions(weight):
    return [
        torch.narrow(weight, 0, 4, 50),
        torch.select(weight, 0, 3),
        torch.diagonal(weight),
        torch.chunk(weight, 3)[1],
        torch.split(weight, [5, len(weight) - 5])[1],
        torch.tensor_split(weight, 5)[2],
        torch.unbind(torch.narrow(weight, 0, 60, 3))[1],
        torch.narrow(input=weight, dim=0, start=1, length=2).T.detach(),
        torch.ops.aten.slice(weight, 0, 10, 20),
    ]


def check_kept_views_from_functions(wrap):
    mesh, original = mesh_of(2), random_model(AWKWARD)
    model = shard_on(mesh, original)
    if wrap:
        wrap(model, mesh)
    weights = head(model), head(original)
    kept = [
        views_from_functions(each.detach()) + views_from_functions(each.data) for each in weights
    ]
    for each in (model, original):
        each(**batch_of(0)).loss.backward()
    changes = [
        lambda weight: DescentByData([weight]).step(),
        lambda weight: weight.detach().add_(1),
        lambda weight: weight.data.mul_(2),
        lambda weight: weight.data.__setitem__(slice(0, 70), 3),
        lambda weight: torch.neg(weight.data, out=weight.data),
    ]
    for change in changes:
        for weight in weights:
            change(weight)
        for ours, theirs in zip(*kept, strict=True):
            expect_close(torch.mul(ours, 2).full_tensor(), theirs * 2, torch.float32)


@NEEDS_NEWER_VIEWS
def test_a_kept_view_from_a_function_follows_its_parameter(two_ranks, four_ranks):
    two_ranks.run(check_kept_views_from_functions, None)
    four_ranks.run(check_kept_views_from_functions, fsdp)


def check_view_after_other_dtensors():
    other = distribute_tensor(torch.ones(4, 4), mesh_of(2)["tp"], [Shard(0)]).mul_(2)
    assert torch.narrow(other, 0, 1, 2).sum() == 16
    layer = tpo.nn.ParallelMLP(16, 32, group=group_on("cpu"), max_tokens=64)
    rows = torch.narrow(layer.up_proj.weight.detach(), 0, 10, 12)
    layer.up_proj.weight.data.fill_(3)
    assert torch.equal(rows.full_tensor(), torch.full((12, 16), 3.0))


def test_views_follow_where_dtensor_was_in_use_before_tpo():
    with Pool(2) as pool:
        pool.run(check_view_after_other_dtensors)


def check_copied_view():
    weight = head(shard_on(mesh_of(2), random_model(AWKWARD))).detach()
    view = torch.narrow(weight, 0, 4, 50)
    expected = weight.mul_(2).full_tensor()[4:54]
    torch.save(view, file := io.BytesIO())
    copies = copy.deepcopy(view), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    weight.zero_()
    for each in copies:
        assert type(each) is type(weight)
        assert torch.equal(each.to_local(), expected)


def test_a_saved_view_has_the_values_of_that_moment(two_ranks):
    two_ranks.run(check_copied_view)


def squares(model):
    return sum(each.square().sum() for each in model.parameters())


def add_to_the_loss(loss, model):
    kept = loss
    loss += 0.01 * squares(model)
    loss -= head(model).abs().mean()
    assert loss is kept
    return loss


def add_to_zero(loss, model):
    penalty = torch.zeros(())
    for each in model.parameters():
        penalty += each.norm()
    return loss + 0.01 * penalty


def add_to_the_penalty(loss, model):
    total = 0.01 * squares(model)
    total += loss
    return total


def check_penalty(penalize):
    original = random_model(AWKWARD)
    model = shard_on(mesh_of(2), original)
    losses = [penalize(each(**batch_of(0)).loss, each) for each in (model, original)]
    assert type(losses[0]) is torch.Tensor
    expect_close(*losses, torch.float32)
    sum(losses).backward()
    for (name, ours), theirs in zip(model.named_parameters(), original.parameters(), strict=True):
        expect_close(ours.grad.full_tensor(), theirs.grad, torch.float32, name)


@pytest.mark.parametrize("penalize", [add_to_the_loss, add_to_zero, add_to_the_penalty])
def test_a_penalty_may_be_added_in_place(two_ranks, penalize):
    two_ranks.run(check_penalty, penalize)


def check_compiled_terms():
    def terms(loss, weight):
        total = loss * 2
        total += loss
        return total, torch.narrow(weight, 0, 10, 12).square().sum()

    weight = tpo.nn.ParallelMLP(16, 32, group=group_on("cpu"), max_tokens=64).up_proj.weight
    row, whole = weight[3], weight.detach().full_tensor().requires_grad_()
    compiled = torch.compile(terms, backend="aot_eager", fullgraph=True)
    total, penalty = compiled(torch.ones((), requires_grad=True), weight)
    total += penalty + row.sum()
    expected = sum(terms(torch.ones(()), whole)) + whole[3].sum()
    (total + expected).backward()
    expect_close(total, expected, torch.float32)
    expect_close(weight.grad.full_tensor(), whole.grad, torch.float32)


def test_views_and_sums_still_compile_into_one_graph(two_ranks):
    two_ranks.run(check_compiled_terms)


def check_failed_step():
    layer = tpo.nn.ParallelMLP(16, 32, group=group_on("cpu"), max_tokens=64)
    plain = nn.Parameter(torch.ones(()))
    optimizer = torch.optim.SGD([*layer.parameters(), plain], lr=1, foreach=True)
    with pytest.raises(ZeroDivisionError):
        optimizer.step(lambda: 1 / 0)
    with pytest.raises(RuntimeError, match=r"mixed torch\.Tensor and DTensor"):
        layer.up_proj.weight * torch.ones(32, 16)
    (layer(torch.ones(4, 16)).sum() + 3 * plain).backward()
    optimizer.step()
    assert plain == -2


def test_a_failed_step_on_mixed_parameters_leaves_dtensors_checks_on(two_ranks):
    two_ranks.run(check_failed_step)


def check_one_rank_alone():
    rank = dist.get_rank()
    with tpo.Group(dist.new_group(), device="cpu", deadline_s=60) as group:
        layer = tpo.nn.ParallelMLP(16, 32, group=group, max_tokens=64)
        torch.manual_seed(rank)
        norm = tpo.nn.sequence_parallel(nn.LayerNorm(16), group)
        nn.init.normal_(norm.weight)
        assert len(set(group.all_gather(norm.weight.to_local().detach().numpy().tobytes()))) == 1

        with pytest.raises(tpo.ArgumentError, match="the same numbers for every slice"):
            torch.randn_like(layer.up_proj.weight)
        noise = torch.empty_like(layer.up_proj.weight).normal_().full_tensor()
        assert not torch.equal(*noise.chunk(2))

        layer(x := torch.ones(4, 16)).sum().backward()
        largest = max(each.grad.full_tensor().abs().max() for each in layer.parameters())
        total = nn.utils.clip_grad_norm_(layer.parameters(), 1e9, torch.inf)
        if rank == 0:
            assert total.item() == largest
        with pytest.raises(tpo.MismatchError, match="barrier"):
            layer(x) if rank else layer.up_proj.weight.sum().item()


def test_one_rank_can_log_the_total_norm_but_not_a_sum_of_slices(two_ranks):
    two_ranks.run(check_one_rank_alone)


def check_absent_rank(tool):
    """The process group would wait for so long that the pool reports a hang."""
    with tpo.Group(dist.new_group(), device="cpu", deadline_s=60) as group:
        layer = tpo.nn.ParallelMLP(16, 32, group=group, max_tokens=64)
        scaler, optimizer = torch.amp.GradScaler("cpu"), torch.optim.SGD(layer.parameters())
        second = torch.optim.SGD(layer.parameters())
        second.step()
        scaler.scale(layer(x := torch.ones(4, 16)).sum()).backward()
        optimizer.step()
        calls = {
            "second optimizer": second.step,
            "clip": lambda: nn.utils.clip_grad_norm_(layer.parameters(), 1),
            "scaler": lambda: scaler.unscale_(optimizer),
        }
        with pytest.raises(tpo.MismatchError, match="barrier"):
            layer(x) if group.rank else calls[tool]()


@pytest.mark.parametrize("tool", ["second optimizer", "clip", "scaler"])
def test_a_rank_that_leaves_out_a_tools_collective_is_named(two_ranks, tool):
    two_ranks.run(check_absent_rank, tool)
