"""The benchmark, at a size that the CPU runs. A function without `test_` runs on every rank."""

import argparse

import pytest
import ranks

pytest.importorskip("megatron.core", reason="megatron-core is not installed")

from megatron_twins import use_layout

import megatron_step

ranks.preload(__name__)


def measure():
    use_layout(1)
    return megatron_step.measure(argparse.Namespace(layers=2, hidden=64, tokens=16, steps=1))


def test_each_variant_trains_the_same_model():
    with ranks.Pool(1) as pool:
        (lines,) = pool.run(measure)
    rows = [line.strip("| ").split(" | ") for line in lines[2:]]
    assert [row[0] for row in rows] == list(megatron_step.VARIANTS)
    for *_, first, last in rows:
        assert float(last) < float(first)
        assert float(last) == pytest.approx(float(rows[0][-1]), rel=megatron_step.LOSS_TOLERANCE)
