#include "plan/Operands.h"

namespace tpo::plan {

Operands operandsOf(const Operation &operation) {
  const auto *launch = std::get_if<Launch>(&operation);
  if (launch == nullptr)
    return {};
  Operands operands{.needsRowsBackToBack = launch->kernel->traits.rowMode != RowMode::Runs};
  for (size_t index = 0; index < launch->operands.size(); ++index) {
    const OperandSpec &spec = launch->kernel->operands[index];
    const View view = launch->operands[index];
    if (!view.isPresent())
      continue;
    if (spec.addressing == Addressing::UpToStepRows)
      operands.earlierReads.push_back(view);
    if (spec.access == Access::Read)
      operands.reads.push_back(view);
    else if (spec.access == Access::Write)
      operands.writes.push_back(view);
    else if (spec.access == Access::ReadPeers)
      operands.inbox = view.buffer;
    else if (spec.gradientFrom.index >= 0)
      operands.contributions.push_back({view.buffer, (*launch)[spec.gradientFrom],
                                        spec.isOptional || spec.access == Access::Weight,
                                        spec.isVector});
  }
  operands.rowCount = launch->rowCount;
  if (launch->rowCount.isPresent())
    operands.reads.push_back(launch->rowCount);
  return operands;
}

bool needsComputeLane(const Operation &operation) {
  return traitsOf(operation).kind != KernelClass::Memory;
}

} // namespace tpo::plan
