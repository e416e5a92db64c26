#include "cpu/CpuKernels.h"

#include "cpu/Attention.h"
#include "cpu/Gemm.h"
#include "cpu/RowKernels.h"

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

int64_t widestAttentionHead(const plan::Plan &plan) {
  int64_t headDim = 0;
  forEachOperation<plan::Attention>(
      plan, [&](const plan::Attention &step) { headDim = std::max(headDim, step.headDim); });
  return headDim;
}

class CpuKernels final : public Kernels {
public:
  CpuKernels(const plan::Plan &plan, int rank)
      : gemmKernel(plan.dtype), rowKernels(plan.dtype, widestRow(plan, rank)),
        attentionKernel(plan.dtype, widestAttentionHead(plan)) {
    forEachOperation<plan::Heads>(plan, [&](const plan::Heads &step) {
      for (const plan::Heads::Section &section : step.sections)
        if (section.rotaryBase)
          rowKernels.prepareRotary(*section.rotaryBase, step.headDim);
    });
  }

  void setSequences(std::span<const int32_t> starts,
                    std::span<const int32_t> /*firstPositions*/) override {
    sequenceStarts = starts;
  }
  void gemm(const GemmCall &call) override { gemmKernel.run(call); }
  void combine(const CombineCall &call) override { rowKernels.combine(call); }
  void activate(const ActivateCall &call) override { rowKernels.activate(call); }
  void heads(const HeadsCall &call) override { rowKernels.heads(call, sequenceStarts); }
  void copy(const CopyCall &call) override { rowKernels.copy(call); }
  void attention(const AttentionCall &call) override { attentionKernel.run(call, sequenceStarts); }

private:
  cpu::Gemm gemmKernel;
  cpu::RowKernels rowKernels;
  cpu::Attention attentionKernel;
  std::span<const int32_t> sequenceStarts;
};

} // namespace

std::unique_ptr<Kernels> createCpuKernels(const plan::Plan &plan, int rank) {
  return std::make_unique<CpuKernels>(plan, rank);
}

} // namespace tpo::runtime
