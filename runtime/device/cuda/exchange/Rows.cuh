// The arithmetic of `reduce_add_norm` and `norm_grad` on one row, for threads that are only a part
// of their kernel, or span several blocks of it.
//
// A `Team` has `thread()`, `size()` and `sum(floats)`. A `Source` has a `batch` of packets that it
// keeps in flight, `load(column)`, `sum(column, loaded)` and `finish()`. A thread reads back only
// what it wrote to `cache`, which has room for the row.
#pragma once

#include "device/cuda/Packet.cuh"
#include "device/cuda/exchange/Parameters.h"

namespace tpo::runtime::cuda::exchange {

using Sums = Floats<wideLanes>;

/// Calls `use(column, load(column))` for each of the thread's packets, `Batch` loads at a time.
template <int Batch, typename Team, typename Load, typename Use>
__device__ void sweep(const Team &team, int columns, Load load, Use use) {
  const int stride = team.size() * wideLanes;
#pragma unroll 1
  for (int first = team.thread() * wideLanes; first < columns; first += Batch * stride) {
    decltype(load(0)) loaded[Batch] = {};
#pragma unroll
    for (int index = 0; index < Batch; ++index)
      if (first + index * stride < columns)
        loaded[index] = load(first + index * stride);
#pragma unroll
    for (int index = 0; index < Batch; ++index)
      if (first + index * stride < columns)
        use(first + index * stride, loaded[index]);
  }
}

template <typename P>
__device__ P loadIfAny(const Matrix &matrix, int64_t row, int column) {
  return matrix.data ? P::load(matrix, row, column) : P{};
}

template <typename P, typename Team>
__device__ float meanOf(const Team &team, const void *row, int columns) {
  float total[1] = {};
  sweep<4>(
      team, columns, [&](int column) { return P::load(row, column); },
      [&](int, const P &packet) {
#pragma unroll
        for (int lane = 0; lane < wideLanes; ++lane)
          total[0] += packet[lane];
      });
  team.sum(total);
  return total[0] / static_cast<float>(columns);
}

/// Tells `onStore(isSum, column, packet)` what it writes.
template <typename P, typename Team, typename Source, typename OnStore>
__device__ void addAndNorm(const RowWork &work, int64_t row, const Team &team, Source &source,
                           void *cache, OnStore onStore) {
  struct Addends {
    typename Source::Loaded partials;
    P residual;
  };
  float squares[1] = {};
  sweep<Source::batch>(
      team, work.columns,
      [&](int column) {
        return Addends{source.load(column), loadIfAny<P>(work.residual, row, column)};
      },
      [&](int column, Addends &addends) {
        Sums total = source.sum(column, addends.partials);
        if (work.bias)
          total += P::load(work.bias, column);
        total += addends.residual;
        const P sum = P::from(total);
        if (work.sum.data)
          sum.store(work.sum, row, column);
        onStore(true, column, sum);
        if (work.norm)
          sum.store(cache, column);
#pragma unroll
        for (int lane = 0; lane < wideLanes; ++lane)
          squares[0] += sum[lane] * sum[lane];
      });
  source.finish();
  if (!work.norm)
    return;

  const float mean = work.isCentered ? meanOf<P>(team, cache, work.columns) : 0;
  if (work.isCentered) {
    // Taking the mean's square from `squares` would lose the variance of a row with a large mean.
    squares[0] = 0;
    sweep<1>(
        team, work.columns, [&](int column) { return P::load(cache, column); },
        [&](int, const P &sum) {
#pragma unroll
          for (int lane = 0; lane < wideLanes; ++lane)
            squares[0] += (sum[lane] - mean) * (sum[lane] - mean);
        });
  }
  team.sum(squares);
  const float scale = rsqrtf(squares[0] / static_cast<float>(work.columns) + work.epsilon);

  struct Factors {
    P sum;
    P weight;
  };
  sweep<4 * Source::batch / 2>(
      team, work.columns,
      [&](int column) { return Factors{P::load(cache, column), P::load(work.norm, column)}; },
      [&](int column, const Factors &factors) {
        const P bias = work.normBias ? P::load(work.normBias, column) : P{};
        const P normed = P::from([&](int lane) {
          return (factors.sum[lane] - mean) * scale * (work.offset + factors.weight[lane]) +
                 bias[lane];
        });
        normed.store(work.result, row, column);
        onStore(false, column, normed);
      });
}

/// A row of partial sums for a vector's gradient, which one item adds its rows to.
struct ColumnSums {
  [[nodiscard]] __device__ Sums load(int column) const {
    return sums && !isFirst ? *reinterpret_cast<const Sums *>(sums + column) : Sums{};
  }
  __device__ void store(int column, const Sums &values) const {
    if (sums)
      *reinterpret_cast<Sums *>(sums + column) = values;
  }

  float *sums;
  bool isFirst;
};

template <typename P, typename Team, typename Source>
__device__ void differentiateNorm(const RowWork &work, int64_t row, const Team &team,
                                  Source &source, void *cache, ColumnSums normSums,
                                  ColumnSums biasSums) {
  sweep<Source::batch>(
      team, work.columns, [&](int column) { return source.load(column); },
      [&](int column, typename Source::Loaded &partials) {
        const P grad = P::from(source.sum(column, partials));
        grad.store(cache, column);
        if (biasSums.sums) {
          Sums total = biasSums.load(column);
          total += grad;
          biasSums.store(column, total);
        }
      });
  source.finish();

  const uint16_t *input = static_cast<const uint16_t *>(work.sum.data) + row * work.sum.pitch;
  const float mean = work.isCentered ? meanOf<P>(team, input, work.columns) : 0;
  struct Factors {
    P input;
    P weight;
  };
  const auto loadFactors = [&](int column) {
    return Factors{P::load(input, column), P::load(work.norm, column)};
  };
  enum { Squares, Products, Weighted, MomentCount };
  float moments[MomentCount] = {};
  sweep<8>(team, work.columns, loadFactors, [&](int column, const Factors &factors) {
    const P grad = P::load(cache, column);
#pragma unroll
    for (int lane = 0; lane < wideLanes; ++lane) {
      const float centered = factors.input[lane] - mean;
      const float direct = grad[lane] * (work.offset + factors.weight[lane]);
      moments[Squares] += centered * centered;
      moments[Products] += direct * centered;
      moments[Weighted] += direct;
    }
  });
  team.sum(moments);
  const float perColumn = 1 / static_cast<float>(work.columns);
  const float scale = rsqrtf(moments[Squares] * perColumn + work.epsilon);
  // What moves the row's mean or its length does not pass the norm.
  const float alongMean = work.isCentered ? moments[Weighted] * perColumn : 0;
  const float alongRow = moments[Products] * perColumn * scale;

  struct Terms {
    Factors factors;
    P residual;
    Sums normSum;
  };
  sweep<3>(
      team, work.columns,
      [&](int column) {
        return Terms{loadFactors(column), loadIfAny<P>(work.residual, row, column),
                     normSums.load(column)};
      },
      [&](int column, Terms &terms) {
        const P grad = P::load(cache, column);
        P::from([&](int lane) {
          const float normed = (terms.factors.input[lane] - mean) * scale;
          terms.normSum[lane] += grad[lane] * normed;
          const float direct = grad[lane] * (work.offset + terms.factors.weight[lane]);
          return (direct - alongMean - normed * alongRow) * scale + terms.residual[lane];
        }).store(work.result, row, column);
        normSums.store(column, terms.normSum);
      });
}

} // namespace tpo::runtime::cuda::exchange
