// Normalises and rotates heads, on their way from block order to token order.
#include "cuda/Heads.cuh"
#include "cuda/RowKernels.h"
#include "cuda/RowMap.cuh"

namespace tpo::runtime::cuda {
namespace {

constexpr int threads = 128;
/// A team of threads takes this many heads of one row. They share their sines, and their loads are
/// in flight together.
constexpr int groupHeads = 2;

struct Section {
  Matrix input;
  Matrix output;
  const void *normWeight;
  const float *frequencies;
  float rotaryFactor;
  float epsilon;
  int heads;
  int firstGroup;
  Interleaving inputInterleaving;
};

struct Parameters {
  RowMap map;
  Section sections[plan::Heads::maxSections];
  const int32_t *positions;
  int headDim;
  int groups;
  int teamSize;
};

/// A block takes one group of heads in several rows, so that its threads all branch alike.
template <typename P>
__global__ void __launch_bounds__(threads, 8) headsKernel(const __grid_constant__ Parameters call) {
  for (const Section &section : call.sections)
    prefetchWeight(section.normWeight, call.headDim);
  awaitPreviousKernel();
  const int group = blockIdx.x % call.groups;
  const int row =
      blockIdx.x / call.groups * (threads / call.teamSize) + threadIdx.x / call.teamSize;
  if (row >= call.map.rows)
    return;
  const Section &section = call.sections[(group >= call.sections[1].firstGroup) +
                                         (group >= call.sections[2].firstGroup)];
  const RowMap::Place place = call.map[row];
  const int headDim = call.headDim;
  const int firstHead = (group - section.firstGroup) * groupHeads;
  const int heads = section.heads - firstHead;
  const int64_t input = place.inputRow * section.input.pitch;
  const int64_t output = place.outputRow * section.output.pitch + firstHead * headDim;
  const int half = Pair<P>::halfOf(headDim);
  const int first = (threadIdx.x & (call.teamSize - 1)) * P::lanes;
  const int stride = call.teamSize * P::lanes;
  const float position = section.frequencies ? static_cast<float>(call.positions[place.token]) : 0;

  const auto forEachHead = [&](auto visit) {
#pragma unroll
    for (int head = 0; head < groupHeads; ++head)
      if (head < heads)
        visit(head);
  };
  Pair<P> pairs[groupHeads];
  const auto loadHeads = [&](int index) {
    forEachHead([&](int head) {
      const int column = placeOf((firstHead + head) * headDim, section.inputInterleaving);
      pairs[head].load(section.input.data, input + column, headDim, index);
    });
  };

  float scales[groupHeads] = {};
  if (section.normWeight) {
    for (int index = first; index < half; index += stride) {
      loadHeads(index);
      forEachHead([&](int head) {
        const auto &[low, high] = pairs[head];
#pragma unroll
        for (int lane = 0; lane < P::lanes; ++lane)
          scales[head] = fmaf(low[lane], low[lane], fmaf(high[lane], high[lane], scales[head]));
      });
    }
    forEachHead([&](int head) {
      scales[head] =
          rsqrtf(__fdividef(teamSum(scales[head], call.teamSize), headDim) + section.epsilon) *
          section.rotaryFactor;
    });
  }

  for (int index = first; index < half; index += stride) {
    // With one pair a thread, the norm has left it in registers.
    if (!section.normWeight || half > stride)
      loadHeads(index);
    Pair<P> weight;
    if (section.normWeight)
      weight.load(section.normWeight, 0, headDim, index);
    const Rotation<P::lanes> rotation(section.frequencies, position, index);

    forEachHead([&](int head) {
      auto &[low, high] = pairs[head];
#pragma unroll
      for (int lane = 0; lane < P::lanes; ++lane) {
        const bool isNormed = section.normWeight != nullptr;
        const float x =
            low[lane] * (isNormed ? scales[head] * weight.low[lane] : section.rotaryFactor);
        const float y =
            high[lane] * (isNormed ? scales[head] * weight.high[lane] : section.rotaryFactor);
        const float sine = rotation.sines[lane];
        const float cosine = rotation.cosines[lane];
        low.set(lane, section.frequencies ? x * cosine - y * sine : x);
        high.set(lane, section.frequencies ? y * cosine + x * sine : y);
      }
      pairs[head].store(section.output.data, output + head * headDim, headDim, index);
    });
  }
}

} // namespace

void launchHeads(plan::DType dtype, const HeadsCall &call, const RotaryTables &tables,
                 Queue queue) {
  Parameters parameters{.map = RowMap({}),
                        .positions = tables.positions,
                        .headDim = static_cast<int>(call.headDim),
                        .groups = 0,
                        .teamSize = 1};
  bool wide = call.headDim % (2 * wideLanes) == 0;
  for (size_t index = 0; index < plan::Heads::maxSections; ++index) {
    const auto section = index < call.sections.size() ? call.sections[index] : HeadsCall::Section{};
    const auto heads = static_cast<int>(section.input.columns / call.headDim);
    parameters.sections[index] = {section.input,
                                  section.output,
                                  section.normWeight,
                                  tables.frequencies[index],
                                  static_cast<float>(section.scaling.attentionFactor),
                                  static_cast<float>(section.epsilon),
                                  heads,
                                  parameters.groups,
                                  section.inputInterleaving};
    parameters.groups += static_cast<int>(ceilDiv(heads, groupHeads));
    wide = wide && isWide(section.input) && isWide(section.output) &&
           section.inputInterleaving.gap % wideLanes == 0;
  }

  withPacket(dtype, wide, [&]<typename P>(P) {
    parameters.teamSize = teamSizeFor(call.headDim, P::lanes);
    forEachRowMap(call.runs, [&](const RowMap &map) {
      parameters.map = map;
      const int64_t blocks = ceilDiv(map.rows, threads / parameters.teamSize) * parameters.groups;
      launchKernel<headsKernel<P>>(blocks, threads, 0, queue, parameters);
    });
  });
}

void loadHeadsKernels(plan::DType dtype) {
  withEachPacket(dtype, []<typename P>(P) { loadKernel(headsKernel<P>); });
}

} // namespace tpo::runtime::cuda
