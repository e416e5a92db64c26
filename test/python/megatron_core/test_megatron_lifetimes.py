"""Nothing of tpo.megatron's piles up. A function without `test_` runs on every rank."""

import gc
import weakref
from unittest import mock

import pytest
import ranks
import torch

pytest.importorskip("megatron.core", reason="megatron-core is not installed")

from megatron.core import parallel_state
from megatron_gpt import Trainer, pack
from megatron_twins import build, gradients_of, leave_layout, tiny, use_layout

ranks.preload(__name__)


def batch():
    return pack([torch.arange(250, 263)], 2)


def count_alive(references):
    gc.collect()
    return sum(each() is not None for each in references)


def sets_of_frozen_weights():
    use_layout(2)
    model, executables, losses = build(tiny(num_layers=1, layernorm_epsilon=2e-5)), [], []
    layer = model.decoder.layers[0]
    model(**batch()).sum().backward()
    expected = gradients_of(layer)
    model.zero_grad()
    pending = model(**batch()).sum()
    for weight in layer.parameters():
        weight.requires_grad_(False)
        losses.append(model(**batch()).sum())
        losses[-1].backward()
        assert layer.executable not in [each() for each in executables]
        executables.append(weakref.ref(layer.executable))
        weight.requires_grad_(True)
    assert (len(executables), count_alive(executables)) == (6, 4)

    model.zero_grad()
    pending.backward()
    torch.testing.assert_close(gradients_of(layer), expected)


def test_a_layer_keeps_its_latest_executables_and_those_that_a_backward_pass_needs(two):
    two.run(sets_of_frozen_weights)


def train_and_drop(**settings):
    model = build(tiny(**settings))
    Trainer(model).step([batch()])
    layer = model.decoder.layers[-1]
    parts = layer, layer.mlp.linear_fc1.weight, layer.executable, layer.executable.group
    return list(map(weakref.ref, parts))


def dropped_model():
    use_layout(2)
    *parts, _ = train_and_drop(layernorm_epsilon=3e-5)
    assert [count_alive([each]) for each in parts] == [0, 0, 0]


def test_a_dropped_model_frees_its_weights_and_executables(two):
    two.run(dropped_model)


def process_groups_made_anew():
    use_layout(2)
    first = build(tiny())
    expected, group = first(**batch()), first.decoder.layers[-1].executable.group
    for _ in range(2):
        with mock.patch("torch.distributed.destroy_process_group"):  # Newer releases call it.
            parallel_state.destroy_model_parallel()
        parallel_state.initialize_model_parallel(2)
        assert train_and_drop()[-1]() is group
    assert torch.equal(first(**batch()), expected)

    executable = first.decoder.layers[-1].executable
    leave_layout()
    use_layout(2)
    assert train_and_drop()[-1]() is not group
    assert executable.is_closed


def test_the_same_ranks_keep_one_default_group_until_their_process_group_is_destroyed(two):
    two.run(process_groups_made_anew)
