#include "device/cpu/CpuKernels.h"

#include "device/cpu/Context.h"

#include <cstring>
#include <numeric>

namespace tpo::runtime {
namespace {

class CpuKernels final : public Kernels {
public:
  CpuKernels(plan::DType dtype, int64_t maxTokens) : context(dtype, maxTokens) {}

  Launcher prepare(const Arguments &shapes, int /*lane*/) override {
    for (const BoundOperand &operand : shapes.operands)
      for (cpu::Row *row : {&context.result, &context.operand, &context.factors})
        row->reserve(operand.matrix.columns);
    return cpu::prepareKernel(context, shapes);
  }

  void setSequences(std::span<const int32_t> starts,
                    std::span<const int32_t> firstPositions) override {
    context.sequences = {starts, firstPositions};
    if (positions.empty())
      return;
    sequenceCount = static_cast<int32_t>(starts.size() - 1);
    std::ranges::copy(starts, sequenceStarts.begin());
    for (int32_t index = 0; index < sequenceCount; ++index)
      std::iota(positions.begin() + starts[index], positions.begin() + starts[index + 1],
                firstPositions.empty() ? 0 : firstPositions[index]);
  }

  SequenceTables needSequenceTables(int64_t maxTokens) override {
    sequenceStarts.resize(maxTokens + 1);
    positions.resize(maxTokens);
    return {&sequenceCount, sequenceStarts.data(), positions.data()};
  }

  void setChosenRows(std::span<const int32_t> chosen) override { chosenRows = chosen; }

  // With no graphs to replay, there are always as many rows as were chosen.
  void keepChosenRows(const Matrix &matrix, int64_t count) override {
    for (int64_t row = 0; row < count; ++row)
      std::memmove(context.elements.at(matrix, row), context.elements.at(matrix, chosenRows[row]),
                   context.elements.bytes(matrix.columns));
  }

  void sumFloats(std::span<const float *const> addends, float *output, int64_t count) override {
    for (int64_t index = 0; index < count; ++index) {
      float sum = addends.front()[index];
      for (const float *addend : addends.subspan(1))
        sum += addend[index];
      output[index] = sum;
    }
  }

  void zero(void *data, int64_t bytes) override { std::memset(data, 0, bytes); }

private:
  cpu::Context context;
  std::span<const int32_t> chosenRows;
  // The `SequenceTables`.
  int32_t sequenceCount = 0;
  std::vector<int32_t> sequenceStarts;
  std::vector<int32_t> positions;
};

} // namespace

std::unique_ptr<Kernels> createCpuKernels(plan::DType dtype, int64_t maxTokens) {
  return std::make_unique<CpuKernels>(dtype, maxTokens);
}

} // namespace tpo::runtime
