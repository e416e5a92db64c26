// Takes heads' gradients back through the rotation and the norm, from token order to block order.
#include "cuda/ColumnSums.h"
#include "cuda/Heads.cuh"
#include "cuda/RowMap.cuh"

namespace tpo::runtime::cuda {
namespace {

constexpr int threads = 128;
/// A team of threads takes this many heads of a row, which share their sines.
constexpr int groupHeads = 4;
/// Twice what an H100 holds at once. It does not follow the GPU, since it decides the order of the
/// sums.
constexpr int64_t mostBlocks = 1024;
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
  int firstGroup;
  bool wantsWeightGradient;
  Interleaving inputInterleaving;
  Interleaving inputGradInterleaving;
};

struct Parameters {
  RowMap map;
  Section sections[plan::Heads::maxSections];
  const int32_t *positions;
  /// A row for each block, group by group.
  float *partials;
  int headDim;
  int groups;
  int teamSize;
};

/// One thread's packets of one head.
template <typename P>
struct Share {
  __device__ void load(const Section &section, RowMap::Place place, int column, int headDim,
                       int index) {
    grad.load(section.outputGrad.data, place.inputRow * section.outputGrad.pitch + column, headDim,
              index);
    if (section.normWeight)
      input.load(section.input.data,
                 place.outputRow * section.input.pitch + placeOf(column, section.inputInterleaving),
                 headDim, index);
  }

  Pair<P> grad;
  Pair<P> input;
};

/// What a norm's gradient needs to know of the whole head.
struct Moments {
  /// Replaces this thread's sums with the team's figures.
  __device__ void complete(const Parameters &call, const Section &section) {
    scale = rsqrtf(__fdividef(teamSum(squares, call.teamSize), call.headDim) + section.epsilon);
    alongInput = __fdividef(teamSum(products, call.teamSize), call.headDim) * scale * scale;
  }

  float squares = 0;
  float products = 0;
  float scale = 0;
  /// What only changes the head's length does not pass the norm.
  float alongInput = 0;
};

/// A share's gradient before the rotation.
template <typename P>
struct Unrotated {
  using Sums = Floats<P::lanes>;

  __device__ Unrotated(const Section &section, const Share<P> &share,
                       const Rotation<P::lanes> &rotation)
      : input(share.input) {
#pragma unroll
    for (int lane = 0; lane < P::lanes; ++lane) {
      const float x = share.grad.low[lane] * section.rotaryFactor;
      const float y = share.grad.high[lane] * section.rotaryFactor;
      low[lane] = section.frequencies ? x * rotation.cosines[lane] + y * rotation.sines[lane] : x;
      high[lane] = section.frequencies ? y * rotation.cosines[lane] - x * rotation.sines[lane] : y;
    }
  }

  __device__ void addTo(Moments &moments, const Pair<P> &weight) const {
#pragma unroll
    for (int lane = 0; lane < P::lanes; ++lane) {
      moments.squares += input.low[lane] * input.low[lane];
      moments.squares += input.high[lane] * input.high[lane];
      moments.products += low[lane] * input.low[lane] * weight.low[lane];
      moments.products += high[lane] * input.high[lane] * weight.high[lane];
    }
  }

  /// Also adds the weight's gradient to the sums.
  __device__ Pair<P> throughNorm(const Section &section, const Moments &moments,
                                 const Pair<P> &weight, Sums &lowSums, Sums &highSums) const {
    const auto half = [&](const Sums &grad, const P &values, const P &weights, Sums &sums) {
      if (!section.normWeight)
        return P::from(grad);
      return P::from([&](int lane) {
        sums[lane] += grad[lane] * values[lane] * moments.scale;
        return (grad[lane] * weights[lane] - values[lane] * moments.alongInput) * moments.scale;
      });
    };
    return {half(low, input.low, weight.low, lowSums),
            half(high, input.high, weight.high, highSums)};
  }

  Sums low;
  Sums high;
  Pair<P> input;
};

/// Some heads of every `rowStride`th row.
template <typename P>
struct Team {
  using Sums = Floats<P::lanes>;

  /// For a head of one pair a thread. The heads of a row share their sines, the sums stay in
  /// registers, and each head is loaded while the one before it is worked on.
  __device__ void differentiateShortHeads(int row) const {
    const bool hasPair = firstIndex < Pair<P>::halfOf(call.headDim);
    const int index = hasPair ? firstIndex : 0;
    const Pair<P> weight = weightAt(index);
    Sums lowSums;
    Sums highSums;
    // A thread with nothing to do adds zeros, since the whole warp takes part in each sum.
    const auto hasWork = [&](int at) { return hasPair && at < call.map.rows; };
    const auto fetch = [&](int at, RowMap::Place place, int column) {
      Share<P> share;
      if (hasWork(at))
        share.load(section, place, column, call.headDim, index);
      return share;
    };
    RowMap::Place nextPlace = call.map[min(row, call.map.rows - 1)];
    int nextPosition = positionOf(nextPlace);
    Share<P> next = fetch(row, nextPlace, firstColumn);
    for (; __any_sync(~0U, row < call.map.rows); row += rowStride) {
      const RowMap::Place place = nextPlace;
      const Rotation<P::lanes> rotation(section.frequencies, nextPosition, index);
      nextPlace = call.map[min(row + rowStride, call.map.rows - 1)];
      nextPosition = positionOf(nextPlace);
      for (int column = firstColumn; column < endColumn; column += call.headDim) {
        const Unrotated<P> grad(section, next, rotation);
        const bool endsRow = column + call.headDim == endColumn;
        next = fetch(endsRow ? row + rowStride : row, endsRow ? nextPlace : place,
                     endsRow ? firstColumn : column + call.headDim);
        Moments moments;
        if (section.normWeight) {
          grad.addTo(moments, weight);
          moments.complete(call, section);
        }
        if (hasWork(row))
          store(grad.throughNorm(section, moments, weight, lowSums, highSums), place, column,
                index);
      }
    }
    if (hasPair)
      addToWeightSums(lowSums, highSums, index);
  }

  /// For any head. With a norm, it is read twice.
  __device__ void differentiateLongHead(RowMap::Place place, int column) const {
    const auto forEachPair = [&](auto visit) {
      for (int index = firstIndex; index < Pair<P>::halfOf(call.headDim);
           index += call.teamSize * P::lanes) {
        Share<P> share;
        share.load(section, place, column, call.headDim, index);
        const Rotation<P::lanes> rotation(section.frequencies, positionOf(place), index);
        visit(Unrotated<P>(section, share, rotation), weightAt(index), index);
      }
    };
    Moments moments;
    if (section.normWeight) {
      forEachPair([&](const auto &grad, const auto &weight, int) { grad.addTo(moments, weight); });
      moments.complete(call, section);
    }
    forEachPair([&](const auto &grad, const auto &weight, int index) {
      Sums lowSums;
      Sums highSums;
      store(grad.throughNorm(section, moments, weight, lowSums, highSums), place, column, index);
      addToWeightSums(lowSums, highSums, index);
    });
  }

  __device__ Pair<P> weightAt(int index) const {
    Pair<P> weight;
    if (section.normWeight)
      weight.load(section.normWeight, 0, call.headDim, index);
    return weight;
  }

  __device__ int positionOf(RowMap::Place place) const {
    return section.frequencies ? call.positions[place.token] : 0;
  }

  __device__ void store(const Pair<P> &result, RowMap::Place place, int column, int index) const {
    result.store(section.inputGrad.data,
                 place.outputRow * section.inputGrad.pitch +
                     placeOf(column, section.inputGradInterleaving),
                 call.headDim, index);
  }

  __device__ void addToWeightSums(const Sums &low, const Sums &high, int index) const {
    if (!section.wantsWeightGradient)
      return;
    *reinterpret_cast<Sums *>(weightSums + index) += low;
    if (Pair<P>::hasHigh(call.headDim, index))
      *reinterpret_cast<Sums *>(weightSums + Pair<P>::halfOf(call.headDim) + index) += high;
  }

  const Parameters &call;
  const Section &section;
  int firstColumn;
  int endColumn;
  int rowStride;
  /// The team's, in which each thread touches only its own columns.
  float *weightSums;
  int firstIndex = (threadIdx.x & (call.teamSize - 1)) * P::lanes;
};

/// A block takes one group of heads in many rows, so that its threads all branch alike.
template <typename P>
__global__ void __launch_bounds__(threads, 4)
    headsGradKernel(const __grid_constant__ Parameters call) {
  awaitPreviousKernel();
  extern __shared__ uint4 shared[];
  auto *const teamSums = reinterpret_cast<float *>(shared);
  const int rowBlocks = gridDim.x / call.groups;
  const int group = blockIdx.x / rowBlocks;
  const int rowBlock = blockIdx.x % rowBlocks;
  const int teams = threads / call.teamSize;
  const int teamIndex = threadIdx.x / call.teamSize;
  const Section &section = call.sections[(group >= call.sections[1].firstGroup) +
                                         (group >= call.sections[2].firstGroup)];
  if (section.wantsWeightGradient) {
    for (int index = threadIdx.x; index < teams * call.headDim; index += threads)
      teamSums[index] = 0;
    __syncthreads();
  }

  const int firstHead = (group - section.firstGroup) * groupHeads;
  const Team<P> team{call,
                     section,
                     firstHead * call.headDim,
                     min(firstHead + groupHeads, section.heads) * call.headDim,
                     rowBlocks * teams,
                     teamSums + teamIndex * call.headDim};
  const int firstRow = rowBlock * teams + teamIndex;
  if (call.headDim <= 2 * call.teamSize * P::lanes)
    team.differentiateShortHeads(firstRow);
  else
    for (int row = firstRow; row < call.map.rows; row += team.rowStride)
      for (int column = team.firstColumn; column < team.endColumn; column += call.headDim)
        team.differentiateLongHead(call.map[row], column);

  if (!section.wantsWeightGradient)
    return;
  __syncthreads();
  for (int column = threadIdx.x; column < call.headDim; column += threads) {
    float sum = 0;
    for (int other = 0; other < teams; ++other)
      sum += teamSums[other * call.headDim + column];
    call.partials[(group * rowBlocks + rowBlock) * call.headDim + column] = sum;
  }
}

template <typename P>
void launchOverMap(const HeadsGradCall &call, const Parameters &parameters, Queue queue) {
  const int teams = threads / parameters.teamSize;
  const bool sums = std::any_of(call.sections.begin(), call.sections.end(),
                                [](const auto &section) { return section.weightGrad; });
  const int64_t blocks = std::min(mostBlocks, plan::partialFloats / call.headDim);
  const int64_t batches = ceilDiv(parameters.map.rows, teams);
  const int64_t rowBlocks =
      ceilDiv(batches, ceilDiv(batches, std::max<int64_t>(blocks / parameters.groups, 1)));
  launchKernel<headsGradKernel<P>>(rowBlocks * parameters.groups, threads,
                                   sums ? teams * call.headDim * sizeof(float) : 0, queue,
                                   parameters);

  ColumnSum targets[plan::Heads::maxSections];
  for (size_t index = 0; index < call.sections.size(); ++index)
    if (const Section &section = parameters.sections[index]; section.wantsWeightGradient)
      targets[index] = {parameters.partials + section.firstGroup * rowBlocks * call.headDim,
                        ceilDiv(section.heads, groupHeads) * rowBlocks,
                        call.sections[index].weightGrad};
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
                                  parameters.groups,
                                  section.weightGrad != nullptr,
                                  section.inputInterleaving,
                                  section.inputGradInterleaving};
    parameters.groups += static_cast<int>(ceilDiv(heads, groupHeads));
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
