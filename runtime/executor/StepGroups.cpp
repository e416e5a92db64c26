// The part of `StepRunner` that launches fused groups and chains.
#include "executor/StepRunner.h"

#include <limits>

namespace tpo::runtime {

using namespace plan;

CounterValue StepRunner::localGateOf(int step) const {
  return group.fusionCounters.gate(bound->variant.steps[step].lane,
                                   tables->fused.roles[step].gateOrdinal);
}

void StepRunner::launchGroup(const FusedGroup &members) {
  const auto &gemm = std::get<Gemm>(bound->variant.steps[members.steps.front()].operation);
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
    if (const std::vector<int> &own = tables->fused.roles[members.steps[member]].gates;
        !own.empty())
      part.gate = localGateOf(own.front());
    if (members.announces && member + 1 < std::ssize(parts))
      part.done = group.fusionCounters.announcement(member).address;
  }
  for (GemmPart &part : parts)
    part.rows.begin -= inputRow;

  const uint32_t amount =
      kernels.gemmGroup(operands.gemmCall(gemm, rows, inputRow, outputRow), parts,
                        gemm.spareSms + (members.hasGates ? group.reservedSms : 0));
  for (int member = 0; member < std::ssize(parts); ++member)
    if (parts[member].done)
      announcedCounts[members.steps[member]] = group.fusionCounters.announcement(member).value +=
          amount;
}

ChainProduct StepRunner::productOf(const FusedGroup &chain, size_t link) const {
  const std::vector<Step> &steps = bound->variant.steps;
  const auto &gemm = std::get<Gemm>(steps[chain.steps[link]].operation);
  const auto firstRowOf = [&](View view) { return bound->firstRow(view.buffer, Rows{}); };
  ChainProduct product{operands.gemmCall(gemm, bound->window.tokens.count, firstRowOf(gemm.input),
                                         firstRowOf(gemm.output))};
  if (const int activation = chain.activations[link]; activation != FusedGroup::noActivation) {
    const auto &activate = std::get<Activate>(steps[activation].operation);
    const auto matrixOf = [&](View view) { return operands.matrixAt(view, firstRowOf(view)); };
    product.gemm.output = matrixOf(activate.output);
    product.activates = true;
    if (bound->isArgument(gemm.output.buffer) && activate.multiplier)
      product.halves = {matrixOf(activate.input), matrixOf(*activate.multiplier)};
  }
  return product;
}

void StepRunner::launchChain(const FusedGroup &chain) {
  const std::vector<Step> &steps = bound->variant.steps;
  std::array<const Gemm *, maxChainProducts> gemms{};
  std::array<ChainProduct, maxChainProducts> products;
  std::array<ChainLink, maxChainLinks> links;
  size_t productCount = 0;

  gates.clear();
  for (size_t link = 0; link < chain.steps.size(); ++link) {
    const Step &each = steps[chain.steps[link]];
    const auto &gemm = std::get<Gemm>(each.operation);
    size_t product = 0;
    while (product < productCount && !isSameProduct(*gemms[product], gemm))
      ++product;
    if (product == productCount) {
      gemms[productCount] = &gemm;
      products[productCount++] = productOf(chain, link);
    }
    for (const int gate : tables->fused.roles[chain.steps[link]].gates) {
      if (tables->fused.roles[gate].isAbsorbed)
        addBeaconGates(gate);
      else
        gates.push_back(localGateOf(gate));
    }
    const int input = gemm.input.buffer;
    links[link] = {.product = static_cast<int>(product),
                   .rows = {bound->firstRow(input, each.rows) - bound->firstRow(input, Rows{}),
                            bound->rowCount(each.rows)},
                   .gateCount = static_cast<int>(gates.size()),
                   .done = &group.fusionCounters.announcement(static_cast<int>(link))};
  }

  kernels.gemmChain({.products = std::span(products).first(productCount),
                     .links = std::span(links).first(chain.steps.size()),
                     .gates = gates,
                     .tickets = &group.fusionCounters.tickets(),
                     .spareSms = gemms.front()->spareSms + group.reservedSms});
  for (size_t link = 0; link < chain.steps.size(); ++link)
    announcedCounts[chain.steps[link]] = links[link].done->value;
}

void StepRunner::awaitAnnouncements() {
  const FusedSteps &fused = tables->fused;
  announcements.clear();
  for (const int member : fused.roles[stepIndex].announcers) {
    announcements.push_back({group.fusionCounters.announcement(fused.roles[member].member).address,
                             announcedCounts[member]});
    if (announcements.size() == maxChainLinks) {
      group.device->awaitCounters(step().lane, announcements);
      announcements.clear();
    }
  }
  if (!announcements.empty())
    group.device->awaitCounters(step().lane, announcements);
}

} // namespace tpo::runtime
