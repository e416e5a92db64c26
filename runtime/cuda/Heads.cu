// The kernels that move rows between block order and token order: a plain copy, and one that
// normalises and rotates heads on the way.
#include "cuda/Packet.cuh"
#include "cuda/RowKernels.h"

namespace tpo::runtime::cuda {
namespace {

/// Numbers the rows of a few runs from 0.
struct RowMap {
  static constexpr size_t capacity = 8;

  struct Place {
    int inputRow;
    int outputRow;
    int token;
  };

  explicit RowMap(std::span<const RowRun> runs) {
    for (size_t index = 0; index < capacity; ++index) {
      const RowRun run = index < runs.size() ? runs[index] : RowRun{};
      shifts[index] = {static_cast<int>(run.inputRow - rows),
                       static_cast<int>(run.outputRow - rows), static_cast<int>(run.token - rows)};
      rows += static_cast<int>(run.rows);
      ends[index] = rows;
    }
  }

  __device__ Place operator[](int row) const {
    int run = 0;
#pragma unroll
    for (size_t index = 0; index + 1 < capacity; ++index)
      run += row >= ends[index];
    const Place &shift = shifts[run];
    return {row + shift.inputRow, row + shift.outputRow, row + shift.token};
  }

  int rows = 0;
  int ends[capacity];
  Place shifts[capacity];
};

template <typename Launch>
void forEachRowMap(std::span<const RowRun> runs, Launch &&launch) {
  for (size_t first = 0; first < runs.size(); first += RowMap::capacity)
    launch(RowMap(runs.subspan(first)));
}

struct CopyParameters {
  RowMap map;
  RowTiling tiling;
  Matrix input;
  Matrix output;
};

template <typename P>
__global__ void __launch_bounds__(RowTiling::threads)
    copyKernel(const __grid_constant__ CopyParameters call) {
  call.tiling.forEach([&](int row, int packet) {
    const RowMap::Place place = call.map[row];
    P::load(call.input, place.inputRow, packet * P::lanes)
        .store(call.output, place.outputRow, packet * P::lanes);
  });
}

constexpr int headsThreads = 256;

struct Section {
  Matrix input;
  Matrix output;
  const void *normWeight;
  const float *frequencies;
  float epsilon;
  int firstHead;
};

struct HeadsParameters {
  RowMap map;
  Section sections[plan::Heads::maxSections];
  const int32_t *positions;
  int headDim;
  int heads;
  /// The threads that share a head: a power of two, at most a warp.
  int teamSize;
};

/// The fast sine is accurate only near 0. Two fused steps take the angle there without losing the
/// digits that a position in the millions leaves.
__device__ void sineAndCosine(float angle, float &sine, float &cosine) {
  constexpr float twoPiHigh = 6.2831855F;
  constexpr float twoPiLow = -1.7484555e-7F;
  const float turns = rintf(angle * (1 / twoPiHigh));
  __sincosf(fmaf(-turns, twoPiLow, fmaf(-turns, twoPiHigh, angle)), &sine, &cosine);
}

/// A thread takes a packet from each half of a head, since rotation pairs them.
template <typename P>
__global__ void __launch_bounds__(headsThreads)
    headsKernel(const __grid_constant__ HeadsParameters call) {
  const unsigned team = blockIdx.x * (headsThreads / call.teamSize) + threadIdx.x / call.teamSize;
  const int row = team / call.heads;
  const int head = team % call.heads;
  if (row >= call.map.rows)
    return;
  const Section &section =
      call.sections[(head >= call.sections[1].firstHead) + (head >= call.sections[2].firstHead)];
  const RowMap::Place place = call.map[row];
  const int base = (head - section.firstHead) * call.headDim;
  const int half = (call.headDim + 1) / 2;
  const int first = threadIdx.x % call.teamSize * P::lanes;
  const int stride = call.teamSize * P::lanes;
  // An odd head, which is never rotated, has one element more in its lower half.
  const auto hasHigh = [&](int index) { return P::lanes > 1 || half + index < call.headDim; };
  const auto loadPair = [&](int index, P &low, P &high) {
    low = P::load(section.input, place.inputRow, base + index);
    high = hasHigh(index) ? P::load(section.input, place.inputRow, base + half + index) : P{};
  };

  const float position = section.frequencies ? static_cast<float>(call.positions[place.token]) : 0;
  P low;
  P high;
  float scale = 1;
  if (section.normWeight) {
    float squares = 0;
    for (int index = first; index < half; index += stride) {
      loadPair(index, low, high);
#pragma unroll
      for (int lane = 0; lane < P::lanes; ++lane)
        squares += low[lane] * low[lane] + high[lane] * high[lane];
    }
    const unsigned teamMask = ~0U >> (warpLanes - call.teamSize) << (threadIdx.x % warpLanes /
                                                                     call.teamSize * call.teamSize);
    for (int distance = call.teamSize / 2; distance > 0; distance /= 2)
      squares += __shfl_xor_sync(teamMask, squares, distance);
    scale = rsqrtf(squares / static_cast<float>(call.headDim) + section.epsilon);
  }

  for (int index = first; index < half; index += stride) {
    // With one packet a thread, the norm has left it in registers.
    if (!section.normWeight || half > stride)
      loadPair(index, low, high);
    P lowWeight{};
    P highWeight{};
    if (section.normWeight) {
      lowWeight = P::load(section.normWeight, index);
      if (hasHigh(index))
        highWeight = P::load(section.normWeight, half + index);
    }
    alignas(16) float frequencies[P::lanes] = {};
    if (section.frequencies) {
      if constexpr (P::lanes == wideLanes) {
        const auto *source = reinterpret_cast<const float4 *>(section.frequencies + index);
        reinterpret_cast<float4 *>(frequencies)[0] = source[0];
        reinterpret_cast<float4 *>(frequencies)[1] = source[1];
      } else {
        frequencies[0] = section.frequencies[index];
      }
    }
#pragma unroll
    for (int lane = 0; lane < P::lanes; ++lane) {
      const float x = section.normWeight ? low[lane] * scale * lowWeight[lane] : low[lane];
      const float y = section.normWeight ? high[lane] * scale * highWeight[lane] : high[lane];
      float sine = 0;
      float cosine = 1;
      sineAndCosine(__fmul_rn(position, frequencies[lane]), sine, cosine);
      low.set(lane, section.frequencies ? x * cosine - y * sine : x);
      high.set(lane, section.frequencies ? y * cosine + x * sine : y);
    }
    low.store(section.output, place.outputRow, base + index);
    if (hasHigh(index))
      high.store(section.output, place.outputRow, base + half + index);
  }
}

} // namespace

void launchCopy(const CopyCall &call, cudaStream_t stream) {
  // A copy only needs the element's size.
  withPacket(plan::DType::BF16, isWide(call.input) && isWide(call.output), [&]<typename P>(P) {
    forEachRowMap(call.runs, [&](const RowMap &map) {
      const RowTiling tiling(map.rows, call.input.columns / P::lanes);
      launchKernel(copyKernel<P>, tiling.blocks(), RowTiling::threads, 0, stream,
                   CopyParameters{map, tiling, call.input, call.output});
    });
  });
}

void launchHeads(plan::DType dtype, const HeadsCall &call, const RotaryTables &tables,
                 cudaStream_t stream) {
  HeadsParameters parameters{.map = RowMap({}),
                             .positions = tables.positions,
                             .headDim = static_cast<int>(call.headDim),
                             .heads = 0,
                             .teamSize = 1};
  bool wide = call.headDim % (2 * wideLanes) == 0;
  for (size_t index = 0; index < plan::Heads::maxSections; ++index) {
    const auto section = index < call.sections.size() ? call.sections[index] : HeadsCall::Section{};
    parameters.sections[index] = {section.input,
                                  section.output,
                                  section.normWeight,
                                  tables.frequencies[index],
                                  static_cast<float>(section.epsilon),
                                  parameters.heads};
    parameters.heads += static_cast<int>(section.input.columns / call.headDim);
    wide = wide && isWide(section.input) && isWide(section.output);
  }

  withPacket(dtype, wide, [&]<typename P>(P) {
    while (parameters.teamSize < warpLanes && 2 * parameters.teamSize * P::lanes < call.headDim)
      parameters.teamSize *= 2;
    forEachRowMap(call.runs, [&](const RowMap &map) {
      parameters.map = map;
      const int64_t teams = int64_t{map.rows} * parameters.heads;
      launchKernel(headsKernel<P>, ceilDiv(teams, headsThreads / parameters.teamSize), headsThreads,
                   0, stream, parameters);
    });
  });
}

void loadHeadsKernels(plan::DType dtype) {
  for (const bool wide : {false, true}) {
    withPacket(dtype, wide, []<typename P>(P) { loadKernel(headsKernel<P>); });
    withPacket(plan::DType::BF16, wide, []<typename P>(P) { loadKernel(copyKernel<P>); });
  }
}

} // namespace tpo::runtime::cuda
