#pragma once

#include "device/DirectCall.h"
#include "executor/Group.h"
#include "executor/steps/StepOperands.h"
#include "plan/fusion/Direct.h"

namespace tpo::runtime {

/// Launches the kernels that move rows over peer memory.
class DirectRunner {
public:
  DirectRunner(Group &group, Kernels &kernels, StepOperands &operands)
      : group(group), kernels(kernels), operands(operands) {}

  /// `operands` must be bound to `binding`.
  void run(const plan::Binding &binding, const plan::DirectKernel &kernel,
           PreparedLaunches &launches);

private:
  using Addresses = std::array<const std::byte *, plan::maxDirectRanks>;

  [[nodiscard]] ExchangeCall callOf(const plan::Exchange &exchange, PreparedLaunches &launches);
  /// By rank: where that rank has the rows that the collective of `step` brings here.
  [[nodiscard]] Addresses locate(const plan::Step &step);
  void runOnHost(const ExchangeCall &call, PreparedLaunch *launch);
  /// Returns how many products they are pieces of.
  size_t findStages(const plan::DirectKernel &kernel);

  Group &group;
  Kernels &kernels;
  StepOperands &operands;
  const plan::Binding *bound = nullptr;

  std::array<ExchangeCall, plan::maxExchanges> exchanges;
  std::array<MultiGemmProduct, plan::maxMultiGemmProducts> products;
  std::array<AdapterCall, plan::maxMultiGemmProducts> adapters;
  std::array<MultiGemmStage, plan::maxMultiGemmStages> stages;
};

} // namespace tpo::runtime
