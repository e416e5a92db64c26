// Normalises and rotates heads, on their way between block order and token order.
#include "device/cuda/RowMap.cuh"
#include "kernels/qk_norm_rope/Heads.cuh"

#include <bit>
#include <map>

namespace tpo::runtime::cuda {
namespace {

constexpr int threads = 128;

struct Section {
  Matrix input;
  Matrix output;
  const void *normWeight;
  const float *frequencies;
  float rotaryFactor;
  RotaryForm form;
  float epsilon;
  float offset;
  Interleaving inputInterleaving;
  Interleaving outputInterleaving;
  int firstHead;
};

struct Parameters {
  RowMap map{{}};
  Section sections[kernels::HeadKernel::maxSections];
  const int32_t *positions;
  int headDim;
  /// 1, or -1 to rotate back.
  float direction;
  int heads;
  int teamShift;
};

/// One thread's share of the head that starts at `column`.
template <typename P, bool IsByHalves, bool IsNormed, bool IsRotated>
__device__ void transformHead(const Parameters &call, const Section &section, RowMap::Place place,
                              int column) {
  const int64_t input =
      place.inputRow * section.input.pitch + placeOf(column, section.inputInterleaving);
  const int64_t output =
      place.outputRow * section.output.pitch + placeOf(column, section.outputInterleaving);
  const int teamSize = 1 << call.teamShift;
  const Pairing<P::lanes, IsByHalves> pairing{call.headDim, section.form, section.rotaryFactor};
  const int half = pairing.half();
  const int first = (threadIdx.x & (teamSize - 1)) * P::lanes;
  const int stride = teamSize * P::lanes;

  // All that a short head needs is on its way before the norm waits for any of it.
  Pair<P> values;
  Pair<P> weight;
  Floats<P::lanes> frequencies;
  const auto load = [&](int index) {
    if (index >= half)
      return;
    values.load(section.input.data, input, pairing, index);
    if constexpr (IsNormed)
      weight.load(section.normWeight, 0, pairing, index);
    if constexpr (IsRotated)
      frequencies = pairing.frequenciesAt(section.frequencies, index);
  };
  load(first);
  const float position = IsRotated ? call.direction * call.positions[place.token] : 0;

  float scale = pairing.commonFactor();
  if constexpr (IsNormed) {
    float squares = values.squares();
#pragma unroll 1
    for (int index = first + stride; index < half; index += stride) {
      Pair<P> later;
      later.load(section.input.data, input, pairing, index);
      squares += later.squares();
    }
    scale *= rsqrtf(__fdividef(teamSum(squares, teamSize), call.headDim) + section.epsilon);
  }

#pragma unroll 1
  for (int index = first; index < half; load(index += stride)) {
    Floats<P::lanes> low;
    Floats<P::lanes> high;
#pragma unroll
    for (int lane = 0; lane < P::lanes; ++lane) {
      low[lane] =
          values.low[lane] * (IsNormed ? scale * (section.offset + weight.low[lane]) : scale);
      high[lane] =
          values.high[lane] * (IsNormed ? scale * (section.offset + weight.high[lane]) : scale);
      if constexpr (IsRotated && IsByHalves)
        Rotation(position, frequencies[lane]).turn(low[lane], high[lane]);
    }
    if constexpr (IsRotated && !IsByHalves)
      pairing.turn(position, frequencies, index, low, high);
    Pair<P>{P::from(low), P::from(high)}.store(section.output.data, output, pairing, index);
  }
}

/// A block takes one head of several rows, so that its threads all branch alike.
template <typename P, bool IsByHalves>
__global__ void __launch_bounds__(threads, IsByHalves ? 10 : 8)
    headsKernel(const __grid_constant__ Parameters call) {
  for (const Section &section : call.sections)
    prefetchWeight(section.normWeight, call.headDim);
  const int head = blockIdx.x % call.heads;
  const int row =
      blockIdx.x / call.heads * (threads >> call.teamShift) + (threadIdx.x >> call.teamShift);
  const Section &section =
      call.sections[(head >= call.sections[1].firstHead) + (head >= call.sections[2].firstHead)];
  awaitPreviousKernel();
  if (row < call.map.rows)
    withFeatures(section, [&]<bool IsNormed, bool IsRotated>() {
      transformHead<P, IsByHalves, IsNormed, IsRotated>(call, section, call.map[row],
                                                        (head - section.firstHead) * call.headDim);
    });
}

void launch(plan::DType dtype, Parameters parameters, std::span<const RowRun> runs, Queue queue) {
  bool wide = parameters.headDim % (2 * wideLanes) == 0;
  bool isByHalves = true;
  for (Section &section : parameters.sections) {
    isByHalves &= section.form.isByHalves(parameters.headDim);
    section.firstHead = parameters.heads;
    parameters.heads += static_cast<int>(section.input.columns / parameters.headDim);
    wide = wide && section.form.pairs % wideLanes == 0 && isWide(section.input) &&
           isWide(section.output) && section.inputInterleaving.gap % wideLanes == 0 &&
           section.outputInterleaving.gap % wideLanes == 0;
  }
  withPacket(dtype, wide, [&]<typename P>(P) {
    const int teamSize = teamSizeFor(parameters.headDim, P::lanes);
    parameters.teamShift = std::countr_zero(static_cast<unsigned>(teamSize));
    forEachRowMap(runs, [&](const RowMap &map) {
      parameters.map = map;
      const int64_t blocks = ceilDiv(map.rows, threads / teamSize) * parameters.heads;
      if (isByHalves)
        launchKernel<headsKernel<P, true>>(blocks, threads, 0, queue, parameters);
      else
        launchKernel<headsKernel<P, false>>(blocks, threads, 0, queue, parameters);
    });
  });
}

void loadHeadsKernels(plan::DType dtype) {
  withEachPacket(dtype, []<typename P>(P) {
    loadKernel(headsKernel<P, true>);
    loadKernel(headsKernel<P, false>);
  });
}

} // namespace

// With CUDA 12's nvcc, a type of an unnamed namespace cannot be a shared resource.
struct FrequencyTables {
  [[nodiscard]] int64_t allocatedBytes() const {
    int64_t bytes = 0;
    for (const auto &[frequencies, table] : tables)
      bytes += table.bytes();
    return bytes;
  }

  std::map<std::vector<float>, Workspace> tables;
};

Rotations::Table Rotations::prepare(Context &context, const Arguments &shapes,
                                    const kernels::HeadFunction &function, int64_t headDim) {
  const std::vector<float> values = function.frequencies(shapes, headDim);
  if (values.empty())
    return {};
  positions = context.needSequences().positions();
  Workspace &table = context.shared.get<FrequencyTables>().tables[values];
  if (table.bytes() == 0) {
    table.reserve(std::ssize(values) * floatBytes);
    const Stream upload = createStream();
    check(cudaMemcpyAsync(table.data(), values.data(), table.bytes(), cudaMemcpyHostToDevice,
                          upload.get()),
          "upload rotary frequencies");
    check(cudaStreamSynchronize(upload.get()), "upload rotary frequencies");
  }
  return {table.data<float>(),
          static_cast<float>(shapes[function.scaling].attentionFactor),
          {static_cast<int>(values.size()), shapes[function.isInterleaved]}};
}

Launcher prepareReverseRotation(Context &context, const Arguments &shapes) {
  const auto &kernel = kernels::qkNormRopeGrad;
  loadHeadsKernels(context.dtype);
  return [&context, &kernel,
          rotations = Rotations(context, shapes, kernel)](const Arguments &args) {
    Parameters parameters{.positions = rotations.positions,
                          .headDim = static_cast<int>(args[kernel.headDim]),
                          .direction = -1};
    for (size_t index = 0; index < kernel.sections.size(); ++index) {
      const auto &section = kernel.sections[index];
      parameters.sections[index] = {.input = args[section.outputGrad],
                                    .output = args[section.inputGrad],
                                    .frequencies = rotations.tables[index].frequencies,
                                    .rotaryFactor = rotations.tables[index].factor,
                                    .form = rotations.tables[index].form,
                                    .outputInterleaving = args.at(section.inputGrad).interleaving};
    }
    launch(context.dtype, parameters, args.runs, context.queue);
  };
}

} // namespace tpo::runtime::cuda

namespace tpo::kernels {

Launcher QkNormRope::prepare(cuda::Context &context, const Arguments &shapes) const {
  cuda::loadHeadsKernels(context.dtype);
  return [this, &context,
          rotations = cuda::Rotations(context, shapes, *this)](const Arguments &args) {
    cuda::Parameters parameters{.positions = rotations.positions,
                                .headDim = static_cast<int>(args[headDim]),
                                .direction = 1};
    for (size_t index = 0; index < sections.size(); ++index) {
      const Section &section = sections[index];
      parameters.sections[index] = {.input = args[section.input],
                                    .output = args[section.output],
                                    .normWeight = args[section.function.norm],
                                    .frequencies = rotations.tables[index].frequencies,
                                    .rotaryFactor = rotations.tables[index].factor,
                                    .form = rotations.tables[index].form,
                                    .epsilon = static_cast<float>(args[section.function.epsilon]),
                                    .offset = static_cast<float>(args[section.function.offset]),
                                    .inputInterleaving = args.at(section.input).interleaving};
    }
    cuda::launch(context.dtype, parameters, args.runs, context.queue);
  };
}

} // namespace tpo::kernels
