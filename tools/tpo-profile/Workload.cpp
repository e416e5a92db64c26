#include "Workload.h"

#include "cuda/RowKernels.h"
#include "plan/Rotary.h"
#include "timing/RandomFill.h"

#include <numeric>

namespace tpo::profile {

using namespace runtime;

namespace {

constexpr plan::DType dtype = plan::DType::BF16;
constexpr int64_t elementBytes = 2;
constexpr int64_t poolBytes = int64_t{512} << 20;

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

std::vector<int32_t> countUpTo(int64_t count) {
  std::vector<int32_t> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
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
    : stream(static_cast<cudaStream_t>(backend.stream())), inputs(backend, 1.7F),
      weights(backend, 0.03F), outputs(backend, 1.7F),
      positions(upload(backend, countUpTo(maxTokens))),
      frequencies(upload(backend, plan::rotaryFrequencies(rotaryBase, headDim))),
      gemms(dtype, maxTokens) {}

void Workload::prepareGemm(int64_t columns, int64_t depth) {
  gemms.prepare({.input = {nullptr, depth, depth}, .output = {nullptr, columns, columns}});
}

void Workload::gemm(int64_t rows, int64_t columns, int64_t depth) {
  gemms.launch({.rows = rows,
                .input = inputs.take(rows, depth),
                .weight = weights.take(columns, depth).data,
                .output = outputs.take(rows, columns)},
               stream);
}

int64_t Workload::reduce(int64_t tokens) {
  const int64_t rows = tokens / ranks;
  std::array<Matrix, ranks> addends;
  for (Matrix &addend : addends)
    addend = inputs.take(rows, hiddenColumns);
  cuda::launchCombine(dtype,
                      {.rows = rows,
                       .addends = addends,
                       .residual = inputs.take(rows, hiddenColumns),
                       .sum = outputs.take(rows, hiddenColumns),
                       .normWeight = inputs.take(1, hiddenColumns).data,
                       .epsilon = epsilon,
                       .normed = outputs.take(rows, hiddenColumns)},
                      stream);
  return (ranks + 3) * rows * hiddenColumns * elementBytes;
}

int64_t Workload::gate(int64_t tokens) {
  cuda::launchActivate(dtype,
                       {tokens, plan::Activation::Silu, inputs.take(tokens, innerColumns),
                        inputs.take(tokens, innerColumns), outputs.take(tokens, innerColumns)},
                       stream);
  return 3 * tokens * innerColumns * elementBytes;
}

int64_t Workload::rotate(int64_t tokens) {
  const RowRun run{.rows = tokens};
  const HeadsCall::Section section{inputs.take(tokens, headColumns), inputs.take(1, headDim).data,
                                   epsilon, rotaryBase, outputs.take(tokens, headColumns)};
  const cuda::RotaryTables tables{static_cast<const int32_t *>(positions.get()),
                                  {static_cast<const float *>(frequencies.get())}};
  cuda::launchHeads(dtype, {{&run, 1}, headDim, {&section, 1}}, tables, stream);
  return 2 * tokens * headColumns * elementBytes;
}

int64_t Workload::gather(int64_t tokens) {
  const RowRun run{.rows = tokens};
  cuda::launchCopy({{&run, 1}, inputs.take(tokens, headColumns), outputs.take(tokens, headColumns)},
                   stream);
  return 2 * tokens * headColumns * elementBytes;
}

} // namespace tpo::profile
