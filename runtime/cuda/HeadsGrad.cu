// Takes heads' gradients back through the rotation and the norm, from token order to block order.
#include "cuda/ColumnSums.h"
#include "cuda/Heads.cuh"
#include "cuda/RowMap.cuh"

namespace tpo::runtime::cuda {
namespace {

constexpr int threads = 128;
/// Where blocks leave partials: as many as 128 SMs hold at once.
constexpr int64_t mostSummingBlocks = 6 * 128;
/// Each team's sums lie in 48 KB of shared memory.
constexpr int64_t maxHeadDim = 48 * 1024 / sizeof(float) / (threads / warpLanes);

struct Section {
  Matrix outputGrad;
  Matrix input;
  Matrix inputGrad;
  const void *normWeight;
  const float *frequencies;
  float rotaryFactor;
  float epsilon;
  int heads;
  int firstHead;
  bool wantsWeightGradient;
  Interleaving inputInterleaving;
  Interleaving inputGradInterleaving;
};

struct Parameters {
  RowMap map;
  Section sections[plan::Heads::maxSections];
  const int32_t *positions;
  /// A row for each block, head by head.
  float *partials;
  int headDim;
  int heads;
  int teamSize;
};

/// One thread's packets of one head.
template <typename P>
struct Share {
  __device__ void load(const Section &section, RowMap::Place place, int column, int headDim,
                       float position, int index) {
    Pair<P> grad;
    grad.load(section.outputGrad.data, place.inputRow * section.outputGrad.pitch + column, headDim,
              index);
    if (section.normWeight) {
      input.load(section.input.data,
                 place.outputRow * section.input.pitch + placeOf(column, section.inputInterleaving),
                 headDim, index);
      weight.load(section.normWeight, 0, headDim, index);
    }
    const Rotation<P::lanes> rotation(section.frequencies, position, index);
#pragma unroll
    for (int lane = 0; lane < P::lanes; ++lane) {
      const float x = grad.low[lane] * section.rotaryFactor;
      const float y = grad.high[lane] * section.rotaryFactor;
      low[lane] = section.frequencies ? x * rotation.cosines[lane] + y * rotation.sines[lane] : x;
      high[lane] = section.frequencies ? y * rotation.cosines[lane] - x * rotation.sines[lane] : y;
    }
  }

  /// The gradient before the rotation.
  Floats<P::lanes> low;
  Floats<P::lanes> high;
  Pair<P> input;
  Pair<P> weight;
};

/// `weightSums` are the team's, in which each thread touches only its own columns.
template <typename P>
__device__ void differentiateHead(const Parameters &call, const Section &section, int column,
                                  RowMap::Place place, float *weightSums) {
  using Sums = Floats<P::lanes>;
  const int headDim = call.headDim;
  const int half = Pair<P>::halfOf(headDim);
  const int first = (threadIdx.x & (call.teamSize - 1)) * P::lanes;
  const int stride = call.teamSize * P::lanes;
  const float position = section.frequencies ? static_cast<float>(call.positions[place.token]) : 0;

  Share<P> share;
  float scale = 0;
  // What only changes the head's length does not pass the norm.
  float alongInput = 0;
  if (section.normWeight) {
    float squares = 0;
    float products = 0;
    for (int index = first; index < half; index += stride) {
      share.load(section, place, column, headDim, position, index);
      const auto &[low, high] = share.input;
#pragma unroll
      for (int lane = 0; lane < P::lanes; ++lane) {
        squares += low[lane] * low[lane] + high[lane] * high[lane];
        products += share.low[lane] * share.weight.low[lane] * low[lane] +
                    share.high[lane] * share.weight.high[lane] * high[lane];
      }
    }
    scale = rsqrtf(__fdividef(teamSum(squares, call.teamSize), headDim) + section.epsilon);
    alongInput = __fdividef(teamSum(products, call.teamSize), headDim) * scale * scale;
  }

  const auto throughNorm = [&](const Sums &grad, const P &input, const P &weight, int index) {
    if (!section.normWeight)
      return P::from([&](int lane) { return grad[lane]; });
    if (section.wantsWeightGradient && index < headDim) {
      Sums &sums = *reinterpret_cast<Sums *>(weightSums + index);
#pragma unroll
      for (int lane = 0; lane < P::lanes; ++lane)
        sums[lane] += grad[lane] * input[lane] * scale;
    }
    return P::from(
        [&](int lane) { return (grad[lane] * weight[lane] - input[lane] * alongInput) * scale; });
  };
  for (int index = first; index < half; index += stride) {
    // With one pair a thread, the norm has left it in registers.
    if (!section.normWeight || half > stride)
      share.load(section, place, column, headDim, position, index);
    const Pair<P> result{
        throughNorm(share.low, share.input.low, share.weight.low, index),
        throughNorm(share.high, share.input.high, share.weight.high, half + index)};
    result.store(section.inputGrad.data,
                 place.outputRow * section.inputGrad.pitch +
                     placeOf(column, section.inputGradInterleaving),
                 headDim, index);
  }
}

/// A block takes one head in many rows, so that its threads all branch alike.
template <typename P>
__global__ void __launch_bounds__(threads, 6)
    headsGradKernel(const __grid_constant__ Parameters call) {
  awaitPreviousKernel();
  extern __shared__ uint4 shared[];
  auto *const teamSums = reinterpret_cast<float *>(shared);
  const int head = blockIdx.x % call.heads;
  const int rowBlock = blockIdx.x / call.heads;
  const int rowBlocks = gridDim.x / call.heads;
  const int teams = threads / call.teamSize;
  const int team = threadIdx.x / call.teamSize;
  const Section &section =
      call.sections[(head >= call.sections[1].firstHead) + (head >= call.sections[2].firstHead)];
  if (section.wantsWeightGradient) {
    for (int index = threadIdx.x; index < teams * call.headDim; index += threads)
      teamSums[index] = 0;
    __syncthreads();
  }

  const int headColumn = (head - section.firstHead) * call.headDim;
  const int stride = rowBlocks * teams;
  for (int row = rowBlock * teams + team; row < call.map.rows; row += stride) {
    // One head a team is too little to keep the memory busy.
    if (const int index = 2 * (threadIdx.x & (call.teamSize - 1)) * P::lanes;
        row + stride < call.map.rows && index < call.headDim) {
      const RowMap::Place next = call.map[row + stride];
      prefetch(section.outputGrad, next.inputRow, headColumn + index);
      prefetch(section.input, next.outputRow,
               placeOf(headColumn, section.inputInterleaving) + index);
    }
    differentiateHead<P>(call, section, headColumn, call.map[row], teamSums + team * call.headDim);
  }

  if (!section.wantsWeightGradient)
    return;
  __syncthreads();
  for (int column = threadIdx.x; column < call.headDim; column += threads) {
    float sum = 0;
    for (int other = 0; other < teams; ++other)
      sum += teamSums[other * call.headDim + column];
    call.partials[(head * rowBlocks + rowBlock) * call.headDim + column] = sum;
  }
}

template <typename P>
void launchOverMap(const HeadsGradCall &call, const Parameters &parameters, Queue queue) {
  const int teams = threads / parameters.teamSize;
  const bool sums = std::any_of(call.sections.begin(), call.sections.end(),
                                [](const auto &section) { return section.weightGrad; });
  int64_t rowBlocks = ceilDiv(parameters.map.rows, teams);
  if (sums) {
    const int64_t blocks = std::min(mostSummingBlocks, plan::partialFloats / call.headDim);
    const int64_t most = std::max<int64_t>(blocks / parameters.heads, 1);
    rowBlocks = ceilDiv(rowBlocks, ceilDiv(rowBlocks, most));
  }
  launchKernel<headsGradKernel<P>>(rowBlocks * parameters.heads, threads,
                                   sums ? teams * call.headDim * sizeof(float) : 0, queue,
                                   parameters);

  ColumnSum targets[plan::Heads::maxSections];
  for (size_t index = 0; index < call.sections.size(); ++index)
    if (const Section &section = parameters.sections[index]; section.wantsWeightGradient)
      targets[index] = {parameters.partials + section.firstHead * rowBlocks * call.headDim,
                        section.heads * rowBlocks, call.sections[index].weightGrad};
  launchColumnSums(targets, call.headDim, queue);
}

} // namespace

void launchHeadsGrad(plan::DType dtype, const HeadsGradCall &call, const RotaryTables &tables,
                     float *partials, Queue queue) {
  Parameters parameters{.map = RowMap({}),
                        .positions = tables.positions,
                        .partials = partials,
                        .headDim = static_cast<int>(call.headDim)};
  bool wide = call.headDim % (2 * wideLanes) == 0;
  for (size_t index = 0; index < plan::Heads::maxSections; ++index) {
    const auto section =
        index < call.sections.size() ? call.sections[index] : HeadsGradCall::Section{};
    const auto heads = static_cast<int>(section.outputGrad.columns / call.headDim);
    parameters.sections[index] = {section.outputGrad,
                                  section.input,
                                  section.inputGrad,
                                  section.normWeight,
                                  tables.frequencies[index],
                                  static_cast<float>(section.scaling.attentionFactor),
                                  static_cast<float>(section.epsilon),
                                  heads,
                                  parameters.heads,
                                  section.weightGrad != nullptr,
                                  section.inputInterleaving,
                                  section.inputGradInterleaving};
    parameters.heads += heads;
    wide = wide && isWide(section.outputGrad) && isWide(section.input) &&
           isWide(section.inputGrad) && section.inputInterleaving.gap % wideLanes == 0 &&
           section.inputGradInterleaving.gap % wideLanes == 0;
  }

  withPacket(dtype, wide, [&]<typename P>(P) {
    parameters.teamSize = teamSizeFor(call.headDim, P::lanes);
    forEachRowMap(call.runs, [&](const RowMap &map) {
      parameters.map = map;
      launchOverMap<P>(call, parameters, queue);
    });
  });
}

void loadHeadsGradKernels(plan::DType dtype, int64_t headDim, int64_t columns) {
  requireAtMost(headDim, maxHeadDim, "a head's gradient");
  requireAtMost(columns, plan::partialFloats, "the gradient of heads");
  withEachPacket(dtype, []<typename P>(P) { loadKernel(headsGradKernel<P>); });
  loadColumnSumKernel();
}

} // namespace tpo::runtime::cuda
