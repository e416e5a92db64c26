#include "Workload.h"

#include "Profiling/Timing/RandomFill.h"
#include "kernels/map/Activations.h"

namespace tpo::profile {

using namespace runtime;

namespace {

constexpr plan::DType dtype = plan::DType::BF16;
constexpr int64_t elementBytes = 2;
constexpr int64_t poolBytes = int64_t{512} << 20;
/// A cache line, as in the executor.
constexpr size_t counterStride = 32;

constexpr int ranks = 8;
constexpr int64_t hiddenColumns = 5120;
constexpr int64_t innerColumns = 3200;
constexpr int64_t headColumns = 1024;
constexpr int64_t headDim = 128;
constexpr double rotaryBase = 1e6;
constexpr double epsilon = 1e-6;

template <typename Value>
harness::Buffer upload(harness::Backend &backend, const std::vector<Value> &values) {
  const auto bytes = static_cast<int64_t>(values.size() * sizeof(Value));
  harness::Buffer buffer = backend.allocate(bytes);
  backend.copy(buffer.get(), values.data(), bytes);
  return buffer;
}

} // namespace

Workload::Pool::Pool(harness::Backend &backend, float radius)
    : memory(backend.allocate(poolBytes)) {
  timing::fillRandomly(backend, dtype, memory.get(), poolBytes, radius);
}

Matrix Workload::Pool::take(int64_t rows, int64_t columns) {
  constexpr int64_t grain = plan::bufferAlignmentBytes;
  const int64_t bytes = ((rows * columns * elementBytes) + grain - 1) / grain * grain;
  if (nextByte + bytes > poolBytes)
    nextByte = 0;
  std::byte *const data = static_cast<std::byte *>(memory.get()) + nextByte;
  nextByte += bytes;
  return {data, columns, columns};
}

Workload::Workload(harness::Backend &backend)
    : stream(static_cast<cudaStream_t>(backend.stream())), gemms(dtype, maxTokens),
      inputs(backend, 1.7F), weights(backend, 0.03F), outputs(backend, 1.7F),
      gpu(dtype, maxTokens, stream), fused(cuda::FusedGemm::create(dtype)),
      counterMemory(upload(backend, std::vector<uint32_t>(counters.size() * counterStride))) {
  prepareGemm(2 * innerColumns, hiddenColumns);
  prepareGemm(hiddenColumns, innerColumns);
  if (fused)
    multiGemmKernel.emplace(dtype);
  for (size_t index = 0; index < counters.size(); ++index)
    counters[index] = {static_cast<uint32_t *>(counterMemory.get()) + (index * counterStride)};
}

cuda::GemmShape Workload::prepareGemm(int64_t columns, int64_t depth, plan::GemmKind kind) {
  const cuda::GemmShape shape{.input = {nullptr, depth, depth},
                              .output = {nullptr, columns, columns},
                              .inputAlignmentBytes = cuda::alignmentBytes(0, depth),
                              .outputAlignmentBytes = cuda::alignmentBytes(0, columns),
                              .kind = kind};
  gemms.prepare(shape);
  return shape;
}

int64_t Workload::mostRowsOf(const cuda::GemmShape &shape) {
  constexpr int64_t elements = poolBytes / elementBytes;
  const int64_t weightElements = shape.input.columns * shape.output.columns *
                                 (shape.kind == plan::GemmKind::WeightGrad ? 2 : 1);
  if (weightElements > elements)
    return 0;
  return std::min(maxTokens, elements / std::max(shape.input.columns, shape.output.columns));
}

GemmCall Workload::callOf(int64_t rows, int64_t columns, int64_t depth) {
  return {.rows = rows,
          .input = inputs.take(rows, depth),
          .weight = weights.take(columns, depth).data,
          .output = outputs.take(rows, columns)};
}

void Workload::gemm(const cuda::GemmShape &shape, int64_t rows) {
  const int64_t columns = shape.output.columns;
  const int64_t depth = shape.input.columns;
  if (shape.kind == plan::GemmKind::WeightGrad) {
    auto *const gradient = static_cast<float *>(outputs.take(2 * columns, depth).data);
    gemms.launch(
        cuda::WeightGradCall{rows, weights.take(rows, columns), inputs.take(rows, depth), gradient},
        stream);
    return;
  }
  GemmCall call = callOf(rows, columns, depth);
  call.transposesWeight = shape.kind == plan::GemmKind::InputGrad;
  gemms.launch(call, stream);
}

void Workload::activate(int64_t rows, const Matrix &input, const Matrix &multiplier,
                        const Matrix &output) {
  const auto &kernel = kernels::map;
  KernelCall &call = activateCalls.try_emplace({input.columns, input.pitch}, kernel).first->second;
  if (!call.isPrepared())
    call.set(kernel.body, scalar::Activation(plan::Activation::Silu, /*isGated=*/true).body());
  gpu.launch(call.bind(rows, {input, output}).set(kernel.x[1], multiplier));
}

void Workload::mlp(const GemmSample &sample) {
  const int64_t inner = sample.columns / 2;
  const GemmCall up = callOf(sample.rows, sample.columns, sample.depth);
  GemmCall down = callOf(sample.rows, sample.depth, inner);
  down.input = outputs.take(sample.rows, inner);
  auto *const halves = static_cast<std::byte *>(up.output.data);
  gemms.launch(up, stream);
  activate(sample.rows, {halves, inner, sample.columns},
           {halves + (inner * elementBytes), inner, sample.columns}, down.input);
  gemms.launch(down, stream);
}

void Workload::keepBusy(int64_t tokens) {
  mlp({tokens, 2 * innerColumns, hiddenColumns});
  reduce(tokens);
}

void Workload::fusedGemm(const GemmSample &sample) {
  const GemmCall call = callOf(sample.rows, sample.columns, sample.depth);
  const GemmPart part{{0, sample.rows}};
  fused->launch(call, {&part, 1}, sms, cuda::FusedGemm::chooseWidth(call, {&part, 1}, sms), stream);
}

void Workload::multiGemm(const GemmSample &sample) {
  GemmCall up = callOf(sample.rows, sample.columns, sample.depth);
  up.output.columns = up.output.pitch = sample.columns / 2;
  GemmCall down = callOf(sample.rows, sample.depth, up.output.columns);
  down.input = up.output;
  const std::array products{MultiGemmProduct{up, plan::Activation::Silu}, MultiGemmProduct{down}};
  std::array<MultiGemmStage, size_t{2} * multiGemmBlocks> stages;
  for (int stage = 0; stage < std::ssize(stages); ++stage)
    stages[stage] = {.product = stage / multiGemmBlocks,
                     .rows = plan::evenShare(sample.rows, multiGemmBlocks, stage % multiGemmBlocks),
                     .done = &counters[stage]};
  multiGemmKernel->launch({.products = products, .stages = stages, .tickets = &counters.back()},
                          sms, stream);
}

int64_t Workload::reduce(int64_t tokens) {
  const int64_t rows = tokens / ranks;
  std::array<Matrix, ranks> addends;
  for (Matrix &addend : addends)
    addend = inputs.take(rows, hiddenColumns);
  const auto &kernel = kernels::reduceAddNorm;
  gpu.launch(reduceCall.bind(rows, {addends[0]})
                 .setPartials(addends)
                 .set(kernel.residual, inputs.take(rows, hiddenColumns))
                 .set(kernel.sum, outputs.take(rows, hiddenColumns))
                 .set(kernel.norm, inputs.take(1, hiddenColumns))
                 .set(kernel.epsilon, epsilon)
                 .set(kernel.normed, outputs.take(rows, hiddenColumns)));
  return (ranks + 3) * rows * hiddenColumns * elementBytes;
}

int64_t Workload::gate(int64_t tokens) {
  activate(tokens, inputs.take(tokens, innerColumns), inputs.take(tokens, innerColumns),
           outputs.take(tokens, innerColumns));
  return 3 * tokens * innerColumns * elementBytes;
}

int64_t Workload::rotate(int64_t tokens) {
  const auto &[input, function, output] = kernels::qkNormRope.sections[0];
  gpu.launch(rotateCall.bind(tokens, {inputs.take(tokens, headColumns)})
                 .set(output, outputs.take(tokens, headColumns))
                 .set(kernels::qkNormRope.headDim, headDim)
                 .set(function.norm, inputs.take(1, headDim))
                 .set(function.epsilon, epsilon)
                 .set(function.rotaryBase, rotaryBase));
  return 2 * tokens * headColumns * elementBytes;
}

int64_t Workload::gather(int64_t tokens) {
  gpu.launch(gatherCall.bind(
      tokens, {inputs.take(tokens, headColumns), outputs.take(tokens, headColumns)}));
  return 2 * tokens * headColumns * elementBytes;
}

} // namespace tpo::profile
