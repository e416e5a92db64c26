"""Ways to look into a block that only newer releases have. `test_newest_release.py` runs this file.

A function without `test_` runs on every rank.
"""

import pytest
import ranks
import torch
import torch.distributed as dist
from megatron.core.tensor_observation import capture_tensor_observations
from megatron_twins import build_twins, pad, tiny, tolerance, use_layout
from test_megatron_edits import THREE_LAYERS, recompute_later

from tpo.megatron import SettingError

ranks.preload(__name__)


def extracted_layers():
    use_layout(2)
    stock, ours = build_twins(tiny(**THREE_LAYERS))
    generator = torch.Generator().manual_seed(0)
    hidden = torch.randn(8, 2, 64, generator=generator).to(ours.config.params_dtype).cuda()
    options = {"rotary_pos_emb": ours.rotary_pos_emb(8), "extract_layer_indices": {1}}
    _, (whole,) = stock.decoder(hidden, None, **options)
    own, expected = (each.chunk(2)[dist.get_rank()] for each in (hidden, whole))
    _, (found,) = ours.decoder(own, None, **options)
    assert (found - expected).norm() <= tolerance() * expected.norm()
    recompute_later(ours.decoder)
    with pytest.raises(SettingError, match="extract_layer_indices with recompute_granularity"):
        ours.decoder(own, None, **options)


def test_an_extracted_layers_result_matches_stock(two):
    two.run(extracted_layers)


def observed_residuals():
    use_layout(2)
    models, seen = build_twins(tiny()), []
    batch, kinds = pad([torch.arange(9), torch.arange(20, 27)], 2), {"residual_contribution"}
    with capture_tensor_observations(lambda *call: seen.append(call[3]), frozenset(kinds)):
        for model in models:
            model(**batch)
        recompute_later(models[1].decoder)
        with pytest.raises(SettingError, match="a tensor metric of residual_contribution with"):
            models[1](**batch)
    for whole, found in zip(seen[:2], seen[2:], strict=True):
        expected = whole.chunk(2)[dist.get_rank()]
        assert (found - expected).norm() <= tolerance() * expected.norm()


def test_tensor_metrics_see_each_layers_residuals(two):
    two.run(observed_residuals)
