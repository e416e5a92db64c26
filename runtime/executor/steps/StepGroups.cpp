// The part of `StepRunner` that launches fused groups and multi-GEMM kernels.
#include "executor/steps/StepRunner.h"

#include <limits>

namespace tpo::runtime {

using namespace plan;

CounterValue StepRunner::localWaitFor(int step) const {
  return group.fusionCounters.laneCounter(bound->variant.steps[step].lane,
                                          tables->fused.roles[step].releaseOrdinal);
}

void StepRunner::launchGroup(const FusedGroup &members) {
  const Operation &first = bound->variant.steps[members.steps.front()].operation;
  const Gemm gemm = gemmOf(first);
  std::array<GemmPart, Gemm::maxGroupSize> storage;
  const std::span parts = std::span(storage).first(members.steps.size());

  int64_t rows = 0;
  int64_t inputRow = std::numeric_limits<int64_t>::max();
  int64_t outputRow = inputRow;
  for (int member = 0; member < std::ssize(parts); ++member) {
    const Step &each = bound->variant.steps[members.steps[member]];
    GemmPart &part = parts[member];
    part.rows = {bound->firstRow(gemm.input.buffer, each.rows), bound->rowCount(each.rows)};
    rows += part.rows.count;
    inputRow = std::min(inputRow, part.rows.begin);
    outputRow = std::min(outputRow, bound->firstRow(gemm.output.buffer, each.rows));
    if (const std::vector<int> &own = tables->fused.roles[members.steps[member]].inKernelWaits;
        !own.empty())
      part.wait = localWaitFor(own.front());
    if (members.announces && member + 1 < std::ssize(parts))
      part.done = group.fusionCounters.announcement(member).address;
  }
  for (GemmPart &part : parts)
    part.rows.begin -= inputRow;

  const uint32_t amount = kernels.gemmGroup(
      operands.gemmCall(gemm, rows, inputRow, outputRow), parts,
      std::get<Launch>(first).spareSms + (members.hasInKernelWaits ? group.reservedSms : 0));
  for (int member = 0; member < std::ssize(parts); ++member)
    if (parts[member].done)
      announcedCounts[members.steps[member]] = group.fusionCounters.announcement(member).value +=
          amount;
}

void StepRunner::launchMultiGemm(const FusedGroup &members) {
  const std::vector<Step> &steps = bound->variant.steps;
  std::array<Gemm, maxMultiGemmProducts> gemms{};
  std::array<MultiGemmProduct, maxMultiGemmProducts> products;
  std::array<MultiGemmStage, maxMultiGemmStages> stages;
  size_t productCount = 0;

  inKernelWaits.clear();
  for (size_t stage = 0; stage < members.steps.size(); ++stage) {
    const Step &each = steps[members.steps[stage]];
    const Gemm gemm = gemmOf(each.operation);
    size_t product = 0;
    while (product < productCount && gemms[product] != gemm)
      ++product;
    if (product == productCount) {
      gemms[productCount] = gemm;
      const int activation = members.activations[stage];
      products[productCount++] = operands.productOf(
          gemm, activation == FusedGroup::noActivation ? nullptr : &steps[activation].operation);
    }
    for (const int awaited : tables->fused.roles[members.steps[stage]].inKernelWaits) {
      if (tables->fused.roles[awaited].isAbsorbed)
        addReadyFlagWaits(awaited);
      else
        inKernelWaits.push_back(localWaitFor(awaited));
    }
    stages[stage] = {.product = static_cast<int>(product),
                     .rows = operands.stageRows(each),
                     .waitCount = static_cast<int>(inKernelWaits.size()),
                     .done = &group.fusionCounters.announcement(static_cast<int>(stage))};
  }

  kernels.multiGemm({.products = std::span(products).first(productCount),
                     .stages = std::span(stages).first(members.steps.size()),
                     .waits = inKernelWaits,
                     .tickets = &group.fusionCounters.tickets(),
                     .spareSms = std::get<Launch>(steps[members.steps.front()].operation).spareSms +
                                 group.reservedSms});
  for (size_t stage = 0; stage < members.steps.size(); ++stage)
    announcedCounts[members.steps[stage]] = stages[stage].done->value;
}

void StepRunner::awaitAnnouncements() {
  const FusedSteps &fused = tables->fused;
  announcements.clear();
  for (const int member : fused.roles[stepIndex].announcers) {
    announcements.push_back({group.fusionCounters.announcement(fused.roles[member].member).address,
                             announcedCounts[member]});
    if (announcements.size() == maxMultiGemmStages) {
      group.device->awaitCounters(step().lane, announcements);
      announcements.clear();
    }
  }
  if (!announcements.empty())
    group.device->awaitCounters(step().lane, announcements);
}

} // namespace tpo::runtime
