#include "device/cpu/CpuKernels.h"

#include "device/cpu/Attention.h"
#include "device/cpu/AttentionGrad.h"
#include "device/cpu/Gemm.h"
#include "device/cpu/RowKernels.h"
#include "device/cpu/VocabularyKernels.h"

#include <cstring>

namespace tpo::runtime {
namespace {

template <typename Operation, typename Visit>
void forEachOperation(const plan::Plan &plan, const Visit &visit) {
  for (const plan::Function &function : plan.functions)
    for (const plan::Variant &variant : function.variants)
      for (const plan::Step &step : variant.steps)
        if (const auto *operation = std::get_if<Operation>(&step.operation))
          visit(*operation);
}

int64_t widestRow(const plan::Plan &plan, int rank) {
  int64_t columns = 0;
  for (const plan::Function &function : plan.functions) {
    for (const plan::Argument &argument : function.arguments)
      columns = std::max(columns, argument.shape.columnsOn(rank, plan.tp));
    for (const plan::Variant &variant : function.variants)
      for (const plan::Buffer &buffer : variant.buffers)
        columns = std::max(columns, buffer.shape.columnsOn(rank, plan.tp));
  }
  return columns;
}

template <typename Operation>
int64_t widestHead(const plan::Plan &plan) {
  int64_t headDim = 0;
  forEachOperation<Operation>(
      plan, [&](const Operation &step) { headDim = std::max(headDim, step.headDim); });
  return headDim;
}

template <typename Operation>
void prepareRotations(const plan::Plan &plan, cpu::Rotations &rotations) {
  forEachOperation<Operation>(plan, [&](const Operation &step) {
    for (const auto &section : step.sections)
      if (section.rotaryBase)
        rotations.prepare(*section.rotaryBase, step.headDim, section.scaling);
  });
}

class CpuKernels final : public Kernels {
public:
  CpuKernels(const plan::Plan &plan, int rank)
      : gemms(plan.dtype), rows(plan.dtype, widestRow(plan, rank)),
        vocabulary(plan.dtype, widestRow(plan, rank)),
        attentions(plan.dtype, widestHead<plan::Attention>(plan)),
        attentionGrads(plan.dtype, widestHead<plan::AttentionGrad>(plan)) {
    prepareRotations<plan::Heads>(plan, rotations);
    prepareRotations<plan::HeadsGrad>(plan, rotations);
  }

  void setSequences(std::span<const int32_t> starts,
                    std::span<const int32_t> firstPositions) override {
    sequences = {starts, firstPositions};
  }

  void setChosenRows(std::span<const int32_t> chosen) override { chosenRows = chosen; }

  // With no graphs to replay, there are always as many rows as were chosen.
  void keepChosenRows(const Matrix &matrix, int64_t count) override {
    for (int64_t row = 0; row < count; ++row)
      if (const RowRun run{.inputRow = chosenRows[row], .outputRow = row, .rows = 1};
          run.inputRow != row)
        rows.copy({{&run, 1}, matrix, matrix});
  }

  void gemm(const GemmCall &call) override { gemms.run(call); }
  void combine(const CombineCall &call) override { rows.combine(call); }
  void activate(const ActivateCall &call) override { rows.activate(call); }
  void heads(const HeadsCall &call) override { rows.heads(call, rotations, sequences); }
  void copy(const CopyCall &call) override { rows.copy(call); }
  void attention(const AttentionCall &call) override { attentions.run(call, sequences.starts); }
  void embed(const EmbedCall &call) override { vocabulary.embed(call, sequences); }
  void logitStats(const LogitStatsCall &call) override { vocabulary.logitStats(call); }
  void loss(const LossCall &call) override { cpu::VocabularyKernels::loss(call); }
  void lossSum(const LossSumCall &call) override { cpu::VocabularyKernels::lossSum(call); }

  void lossGrad(const LossGradCall &call) override { vocabulary.lossGrad(call); }
  void weightGrad(const WeightGradCall &call) override { gemms.run(call); }
  void biasGrad(const BiasGradCall &call) override { rows.biasGrad(call); }
  void normGrad(const NormGradCall &call) override { rows.normGrad(call); }
  void activateGrad(const ActivateGradCall &call) override { rows.activateGrad(call); }
  void headsGrad(const HeadsGradCall &call) override { rows.headsGrad(call, rotations, sequences); }
  void attentionGrad(const AttentionGradCall &call) override {
    attentionGrads.run(call, sequences.starts);
  }
  void embedGrad(const EmbedGradCall &call) override { vocabulary.embedGrad(call, sequences); }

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
  cpu::Gemm gemms;
  cpu::RowKernels rows;
  cpu::VocabularyKernels vocabulary;
  cpu::Attention attentions;
  cpu::AttentionGrad attentionGrads;
  cpu::Rotations rotations;
  cpu::Sequences sequences;
  std::span<const int32_t> chosenRows;
};

} // namespace

std::unique_ptr<Kernels> createCpuKernels(const plan::Plan &plan, int rank) {
  return std::make_unique<CpuKernels>(plan, rank);
}

} // namespace tpo::runtime
