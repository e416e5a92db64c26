// Cross-entropy over a vocabulary that is split between the ranks, and its gradient.
#include "device/cuda/Context.h"
#include "device/cuda/RowMap.cuh"
#include "device/cuda/RowSums.cuh"
#include "device/cuda/Vocabulary.cuh"
#include "kernels/loss/Loss.h"

#include <cfloat>

namespace tpo::kernels {

using namespace runtime;
using namespace runtime::cuda;

namespace {

constexpr int threads = 256;
/// A thread has this many packets of logits in flight.
constexpr int packetsPerRound = 4;

/// A sum of exponentials, kept as `sum` * exp(`largest`) so that it cannot overflow.
struct ExpSum {
  __device__ void raiseTo(float value) {
    const float raised = fmaxf(largest, value);
    sum *= __expf(largest - raised);
    largest = raised;
  }
  /// `value` is at most `largest`, or NaN.
  __device__ void add(float value) { sum += __expf(value - largest); }
  __device__ float logarithm() const { return largest + logf(sum); }

  /// Finite, so that a logit of minus infinity adds 0 and not NaN.
  float largest = -FLT_MAX;
  float sum = 0;
};

__device__ float blockMax(float value) {
  __shared__ float warpMaxima[threads / warpLanes];
  for (int distance = warpLanes / 2; distance > 0; distance /= 2)
    value = fmaxf(value, __shfl_xor_sync(~0U, value, distance));
  if (threadIdx.x % warpLanes == 0)
    warpMaxima[threadIdx.x / warpLanes] = value;
  __syncthreads();
  for (const float other : warpMaxima)
    value = fmaxf(value, other);
  return value;
}

/// Loads a round of a row's packets from `first` on, then calls `visit(packet, column)` for each.
template <typename P, typename Visit>
__device__ void visitRound(const Matrix &logits, int64_t row, int first, Visit &&visit) {
  const auto columnOf = [&](int index) {
    return first + (index * threads + static_cast<int>(threadIdx.x)) * P::lanes;
  };
  P packets[packetsPerRound] = {};
#pragma unroll
  for (int index = 0; index < packetsPerRound; ++index)
    if (columnOf(index) < logits.columns)
      packets[index] = P::load(logits, row, columnOf(index));
#pragma unroll
  for (int index = 0; index < packetsPerRound; ++index)
    if (columnOf(index) < logits.columns)
      visit(packets[index], columnOf(index));
}

template <typename P>
constexpr int columnsPerRound = packetsPerRound * threads * P::lanes;

struct StatsParameters {
  RowMap map;
  Matrix logits;
  const int32_t *labels;
  Share vocabulary;
  Matrix stats;
};

/// One block a row.
template <typename P>
__global__ void __launch_bounds__(threads)
    logitStatsKernel(const __grid_constant__ StatsParameters call) {
  awaitPreviousKernel();
  const RowMap::Place place = call.map[blockIdx.x];
  const int label = localIndex(call.vocabulary, call.labels[place.token]);
  const float labelLogit =
      threadIdx.x == 0 && label >= 0 ? P::Single::load(call.logits, place.inputRow, label)[0] : 0;

  ExpSum total;
  for (int first = 0; first < call.logits.columns; first += columnsPerRound<P>)
    visitRound<P>(call.logits, place.inputRow, first, [&](const P &logits, int) {
      float largest = logits[0];
#pragma unroll
      for (int lane = 1; lane < P::lanes; ++lane)
        largest = fmaxf(largest, logits[lane]);
      total.raiseTo(largest);
#pragma unroll
      for (int lane = 0; lane < P::lanes; ++lane)
        total.add(logits[lane]);
    });
  total.raiseTo(blockMax(total.largest));
  total.sum = blockSum(total.sum);

  if (threadIdx.x == 0) {
    float *const stats = rowOf<float>(call.stats, place.outputRow);
    stats[0] = total.logarithm();
    stats[1] = labelLogit;
  }
}

struct LossParameters {
  RowMap map;
  Addends<plan::maxRanks> stats;
  const int32_t *labels;
  int64_t vocabularySize;
  Matrix result;
};

/// One thread a row.
__global__ void __launch_bounds__(threads) lossKernel(const __grid_constant__ LossParameters call) {
  awaitPreviousKernel();
  const int row = blockIdx.x * threads + threadIdx.x;
  if (row >= call.map.rows)
    return;
  const RowMap::Place place = call.map[row];
  ExpSum total;
  float labelLogit = 0;
  for (int rank = 0; rank < call.stats.count; ++rank) {
    const float *const stats = rowOf<float>(call.stats.matrices[rank], place.inputRow);
    total.raiseTo(stats[0]);
    total.add(stats[0]);
    labelLogit += stats[1];
  }
  const int32_t label = call.labels[place.token];
  const float loss = isBelow(label, call.vocabularySize) ? total.logarithm() - labelLogit : NAN;
  float *const result = rowOf<float>(call.result, place.outputRow);
  result[0] = total.logarithm();
  // A row of NaN spoils the gradients even without a label, so the loss shows it.
  result[1] = label == plan::ignoredLabel && !isnan(total.sum) ? 0 : loss;
}

constexpr int sumThreads = 1024;

struct SumParameters {
  int64_t rows;
  Matrix losses;
  const int32_t *labels;
  float *totals;
};

/// One block.
__global__ void __launch_bounds__(sumThreads)
    lossSumKernel(const __grid_constant__ SumParameters call) {
  awaitPreviousKernel();
  double sum = 0;
  int count = 0;
  for (int row = threadIdx.x; row < call.rows; row += sumThreads) {
    sum += rowOf<float>(call.losses, row)[1];
    count += call.labels[row] != plan::ignoredLabel;
  }
  float totals[] = {static_cast<float>(sum), static_cast<float>(count)};
  sumOverBlock(totals);
  if (threadIdx.x == 0) {
    call.totals[0] = totals[0];
    call.totals[1] = totals[1];
  }
}

struct GradParameters {
  RowMap map;
  Matrix logits;
  const int32_t *labels;
  Matrix losses;
  const float *scale;
  Share vocabulary;
  Matrix logitsGrad;
  int roundsPerRow;
};

/// One block for each round of each row.
template <typename P>
__global__ void __launch_bounds__(threads)
    lossGradKernel(const __grid_constant__ GradParameters call) {
  awaitPreviousKernel();
  const RowMap::Place place = call.map[blockIdx.x / call.roundsPerRow];
  const int first = blockIdx.x % call.roundsPerRow * columnsPerRound<P>;
  const int32_t label = call.labels[place.token];
  const int labelColumn = localIndex(call.vocabulary, label);
  const float logSumExp = rowOf<float>(call.losses, place.token)[0];
  const float scale = isBelow(label, call.vocabulary.size) ? *call.scale : NAN;
  visitRound<P>(call.logits, place.inputRow, first, [&](const P &logits, int column) {
    const P grad = P::from([&](int lane) {
      return (__expf(logits[lane] - logSumExp) - (column + lane == labelColumn ? 1 : 0)) * scale;
    });
    // Not a scale of 0: with no label at all, a caller's 1 / count is infinite.
    (label == plan::ignoredLabel ? P{} : grad).store(call.logitsGrad, place.outputRow, column);
  });
}

} // namespace

Launcher LogitStats::prepare(Context &context, const Arguments & /*shapes*/) const {
  withEachPacket(context.dtype, []<typename P>(P) { loadKernel(logitStatsKernel<P>); });
  return [this, &context](const Arguments &args) {
    withPacket(context.dtype, isWide(args[logits]), [&]<typename P>(P) {
      forEachRowMap(args.runs, [&](const RowMap &map) {
        launchKernel<logitStatsKernel<P>>(map.rows, threads, 0, context.queue,
                                          StatsParameters{map, args[logits],
                                                          args.data<int32_t>(labels),
                                                          args.at(logits).share, args[stats]});
      });
    });
  };
}

Launcher Loss::prepare(Context &context, const Arguments & /*shapes*/) const {
  loadKernel(lossKernel);
  return [this, &context](const Arguments &args) {
    forEachRowMap(args.runs, [&](const RowMap &map) {
      launchKernel<lossKernel>(ceilDiv(map.rows, threads), threads, 0, context.queue,
                               LossParameters{map, Addends<plan::maxRanks>(args.partials),
                                              args.data<int32_t>(labels), args[vocabularySize],
                                              args[result]});
    });
  };
}

Launcher LossSum::prepare(Context &context, const Arguments & /*shapes*/) const {
  loadKernel(lossSumKernel);
  return [this, &context](const Arguments &args) {
    launchKernel<lossSumKernel>(1, sumThreads, 0, context.queue,
                                SumParameters{args.rows, args[losses], args.data<int32_t>(labels),
                                              args.data<float>(totals)});
  };
}

Launcher LossGrad::prepare(Context &context, const Arguments & /*shapes*/) const {
  withEachPacket(context.dtype, []<typename P>(P) { loadKernel(lossGradKernel<P>); });
  return [this, &context](const Arguments &args) {
    withPacket(context.dtype, isWide(args[logits]) && isWide(args[logitsGrad]), [&]<typename P>(P) {
      const int64_t rounds = ceilDiv(args[logits].columns, columnsPerRound<P>);
      forEachRowMap(args.runs, [&](const RowMap &map) {
        launchKernel<lossGradKernel<P>>(
            map.rows * rounds, threads, 0, context.queue,
            GradParameters{map, args[logits], args.data<int32_t>(labels), args[losses],
                           args.data<float>(scale), args.at(logits).share, args[logitsGrad],
                           static_cast<int>(rounds)});
      });
    });
  };
}

} // namespace tpo::kernels
