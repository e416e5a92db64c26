"""Tensor-parallel layers that overlap their collectives, for any number of rows on each rank.

Between layers each rank holds a shard: its own rows, with all features. Between a column-parallel
and a row-parallel layer it holds all rows, in rank order, with its own features.
"""

from tpo.nn._base import ParallelLayer
from tpo.nn._layers import ColumnParallelLinear, ParallelMLP, RowParallelLinear
from tpo.nn._sequence_parallel import sequence_parallel

__all__ = [
    "ColumnParallelLinear",
    "ParallelLayer",
    "ParallelMLP",
    "RowParallelLinear",
    "sequence_parallel",
]
