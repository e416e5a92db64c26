// Takes heads' gradients back through the rotation and the norm, from token order to block order.
#include "device/cuda/ColumnSums.h"
#include "device/cuda/Context.h"
#include "device/cuda/RowMap.cuh"
#include "kernels/qk_norm_rope/Heads.cuh"
#include "kernels/qk_norm_rope/QkNormRope.h"

namespace tpo::kernels {

using namespace runtime;
using namespace runtime::cuda;

namespace {

constexpr int threads = 128;
constexpr int blocksPerSm = 6;
/// What an H100 holds at once. It does not follow the GPU, since it decides the order of the sums.
constexpr int64_t mostBlocks = 132 * blocksPerSm;
/// Each team's sums lie in 48 KB of shared memory.
constexpr int64_t maxHeadDim = 48 * 1024 / sizeof(float) / (threads / warpLanes);

struct Section {
  Matrix outputGrad;
  Matrix input;
  Matrix inputGrad;
  const void *normWeight;
  const float *frequencies;
  float rotaryFactor;
  RotaryForm form;
  float epsilon;
  float offset;
  int heads;
  int firstHead;
  bool wantsWeightGradient;
  Interleaving inputInterleaving;
  Interleaving inputGradInterleaving;
};

struct Parameters {
  RowMap map;
  Section sections[HeadKernel::maxSections];
  const int32_t *positions;
  /// A row for each block, head by head.
  float *partials;
  int headDim;
  int heads;
  int teamSize;
};

/// Where a head starts in a row of each of its section's matrices.
struct Columns {
  int outputGrad;
  int input;
  int inputGrad;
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
  float scale = 1;
  /// What only changes the head's length does not pass the norm.
  float alongInput = 0;
};

/// One thread's packets of one head, with the gradient as it was before the rotation.
template <typename P, bool IsByHalves, bool IsNormed, bool IsRotated>
struct Share {
  using Sums = Floats<P::lanes>;

  __device__ void load(const Parameters &call, const Section &section, const auto &pairing,
                       RowMap::Place place, const Columns &columns, int index) {
    Pair<P> grad;
    grad.load(section.outputGrad.data,
              place.inputRow * section.outputGrad.pitch + columns.outputGrad, pairing, index);
    if constexpr (IsNormed) {
      input.load(section.input.data, place.outputRow * section.input.pitch + columns.input, pairing,
                 index);
      weight.load(section.normWeight, 0, pairing, index);
    }
    const float position = IsRotated ? -call.positions[place.token] : 0;
    const Sums frequencies = IsRotated ? pairing.frequenciesAt(section.frequencies, index) : Sums{};
#pragma unroll
    for (int lane = 0; lane < P::lanes; ++lane) {
      low[lane] = grad.low[lane];
      high[lane] = grad.high[lane];
      if constexpr (IsRotated && IsByHalves)
        Rotation(position, frequencies[lane]).turn(low[lane], high[lane]);
    }
    if constexpr (IsRotated && !IsByHalves)
      pairing.turn(position, frequencies, index, low, high);
  }

  __device__ void addTo(Moments &moments, float offset) const {
    moments.squares += input.squares();
#pragma unroll
    for (int lane = 0; lane < P::lanes; ++lane) {
      moments.products += low[lane] * input.low[lane] * (offset + weight.low[lane]);
      moments.products += high[lane] * input.high[lane] * (offset + weight.high[lane]);
    }
  }

  /// Also adds the weight's gradient to `sums`, unless that is null.
  __device__ static P throughNorm(const Sums &grad, const P &values, const P &weights, float offset,
                                  float scale, float alongInput, float *sums) {
    if (IsNormed && sums) {
      Sums terms = *reinterpret_cast<Sums *>(sums);
#pragma unroll
      for (int lane = 0; lane < P::lanes; ++lane)
        terms[lane] += grad[lane] * values[lane] * scale;
      *reinterpret_cast<Sums *>(sums) = terms;
    }
    return P::from([&](int lane) {
      return (IsNormed ? grad[lane] * (offset + weights[lane]) - values[lane] * alongInput
                       : grad[lane]) *
             scale;
    });
  }

  Sums low;
  Sums high;
  Pair<P> input;
  Pair<P> weight;
};

/// A team takes one head of every `rowStride`th row. Each of its threads touches only its own
/// columns of `weightSums`.
template <typename P, bool IsByHalves, bool IsNormed, bool IsRotated>
__device__ void differentiateHeads(const Parameters &call, const Section &section, int column,
                                   int row, int rowStride, float *weightSums) {
  using Part = Share<P, IsByHalves, IsNormed, IsRotated>;
  const Columns columns{column, placeOf(column, section.inputInterleaving),
                        placeOf(column, section.inputGradInterleaving)};
  const Pairing<P::lanes, IsByHalves> pairing{call.headDim, section.form, section.rotaryFactor};
  const int half = pairing.half();
  const int stride = call.teamSize * P::lanes;
  // A thread with nothing to do adds zeros, since the whole warp takes part in each sum.
  for (; __any_sync(~0U, row < call.map.rows); row += rowStride) {
    const int first = row < call.map.rows ? (threadIdx.x & (call.teamSize - 1)) * P::lanes : half;
    const RowMap::Place place = call.map[row];
    // With a norm, only the pair that was read last stays in registers.
    Part share;
    Moments moments;
    int index = first - stride;
    if constexpr (IsNormed) {
#pragma unroll 1
      while (index + stride < half) {
        share.load(call, section, pairing, place, columns, index += stride);
        share.addTo(moments, section.offset);
      }
      moments.complete(call, section);
    } else {
      while (index + stride < half)
        index += stride;
    }
    const float scale = moments.scale * pairing.commonFactor();
#pragma unroll 1
    for (; index >= first; index -= stride) {
      if (!IsNormed || index + stride < half)
        share.load(call, section, pairing, place, columns, index);
      float *const low = section.wantsWeightGradient ? weightSums + pairing.low(index) : nullptr;
      float *const high = low && pairing.hasHigh(index) ? low + pairing.distance(index) : nullptr;
      const Pair<P> result{Part::throughNorm(share.low, share.input.low, share.weight.low,
                                             section.offset, scale, moments.alongInput, low),
                           Part::throughNorm(share.high, share.input.high, share.weight.high,
                                             section.offset, scale, moments.alongInput, high)};
      result.store(section.inputGrad.data,
                   place.outputRow * section.inputGrad.pitch + columns.inputGrad, pairing, index);
    }
  }
}

/// A block takes one head of many rows, so that its threads all branch alike.
template <typename P, bool IsByHalves>
__global__ void __launch_bounds__(threads, blocksPerSm)
    headsGradKernel(const __grid_constant__ Parameters call) {
  awaitPreviousKernel();
  extern __shared__ uint4 shared[];
  auto *const teamSums = reinterpret_cast<float *>(shared);
  const int rowBlocks = gridDim.x / call.heads;
  const int head = blockIdx.x % call.heads;
  const int rowBlock = blockIdx.x / call.heads;
  const int teams = threads / call.teamSize;
  const int team = threadIdx.x / call.teamSize;
  const Section &section =
      call.sections[(head >= call.sections[1].firstHead) + (head >= call.sections[2].firstHead)];
  if (section.wantsWeightGradient) {
    for (int index = threadIdx.x; index < teams * call.headDim; index += threads)
      teamSums[index] = 0;
    __syncthreads();
  }

  withFeatures(section, [&]<bool IsNormed, bool IsRotated>() {
    differentiateHeads<P, IsByHalves, IsNormed, IsRotated>(
        call, section, (head - section.firstHead) * call.headDim, rowBlock * teams + team,
        rowBlocks * teams, teamSums + team * call.headDim);
  });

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

template <typename P, bool IsByHalves>
void launchOverMap(const Arguments &args, const Parameters &parameters, Queue queue) {
  const int64_t headDim = parameters.headDim;
  const int teams = threads / parameters.teamSize;
  const bool sums = std::ranges::any_of(parameters.sections, &Section::wantsWeightGradient);
  const int64_t blocks = std::min(mostBlocks, plan::partialFloats / headDim);
  const int64_t batches = ceilDiv(parameters.map.rows, teams);
  const int64_t rowBlocks =
      ceilDiv(batches, ceilDiv(batches, std::max<int64_t>(blocks / parameters.heads, 1)));
  launchKernel<headsGradKernel<P, IsByHalves>>(rowBlocks * parameters.heads, threads,
                                               sums ? teams * headDim * sizeof(float) : 0, queue,
                                               parameters);

  static_assert(HeadKernel::maxSections <= mostColumnSums);
  ColumnSum targets[HeadKernel::maxSections];
  for (int index = 0; index < HeadKernel::maxSections; ++index)
    if (const Section &section = parameters.sections[index]; section.wantsWeightGradient)
      targets[index] = {parameters.partials + section.firstHead * rowBlocks * headDim,
                        section.heads * rowBlocks,
                        args.at(qkNormRopeGrad.sections[index].function.norm).gradient};
  launchColumnSums(targets, headDim, queue);
}

void launchHeadsGrad(plan::DType dtype, const Arguments &args, const Rotations &rotations,
                     float *partials, Queue queue) {
  const int64_t headDim = args[qkNormRopeGrad.headDim];
  Parameters parameters{.map = RowMap({}),
                        .positions = rotations.positions,
                        .partials = partials,
                        .headDim = static_cast<int>(headDim)};
  bool wide = headDim % (2 * wideLanes) == 0;
  bool isByHalves = true;
  for (int index = 0; index < HeadKernel::maxSections; ++index) {
    const auto &[outputGrad, function, input, inputGrad] = qkNormRopeGrad.sections[index];
    Section &section = parameters.sections[index];
    section = {args[outputGrad],
               args[input],
               args[inputGrad],
               args[function.norm],
               rotations.tables[index].frequencies,
               rotations.tables[index].factor,
               rotations.tables[index].form,
               static_cast<float>(args[function.epsilon]),
               static_cast<float>(args[function.offset]),
               static_cast<int>(args[outputGrad].columns / headDim),
               parameters.heads,
               args.at(function.norm).gradient != nullptr,
               args.at(input).interleaving,
               args.at(inputGrad).interleaving};
    parameters.heads += section.heads;
    isByHalves &= section.form.isByHalves(headDim);
    wide = wide && section.form.pairs % wideLanes == 0 && isWide(section.outputGrad) &&
           isWide(section.input) && isWide(section.inputGrad) &&
           section.inputInterleaving.gap % wideLanes == 0 &&
           section.inputGradInterleaving.gap % wideLanes == 0;
  }

  withPacket(dtype, wide, [&]<typename P>(P) {
    parameters.teamSize = teamSizeFor(headDim, P::lanes);
    forEachRowMap(args.runs, [&](const RowMap &map) {
      parameters.map = map;
      if (isByHalves)
        launchOverMap<P, true>(args, parameters, queue);
      else
        launchOverMap<P, false>(args, parameters, queue);
    });
  });
}

} // namespace

Launcher QkNormRopeGrad::prepare(Context &context, const Arguments &shapes) const {
  int64_t columns = 0;
  bool hasNorm = false;
  for (const Section &section : sections) {
    columns += shapes[section.outputGrad].columns;
    hasNorm |= shapes.has(section.function.norm);
  }
  if (!hasNorm)
    return prepareReverseRotation(context, shapes);
  requireAtMost(shapes[headDim], maxHeadDim, "a head's gradient");
  requireAtMost(columns, plan::partialFloats, "the gradient of heads");
  withEachPacket(context.dtype, []<typename P>(P) {
    loadKernel(headsGradKernel<P, true>);
    loadKernel(headsGradKernel<P, false>);
  });
  loadColumnSumKernel();
  return [&context, rotations = Rotations(context, shapes, *this),
          partials = context.needPartials()](const Arguments &args) {
    launchHeadsGrad(context.dtype, args, rotations, partials, context.queue);
  };
}

} // namespace tpo::kernels
