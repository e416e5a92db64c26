#include "plan/fusion/Fusion.h"

#include <array>
#include <set>

namespace tpo::plan {
namespace {

std::optional<int64_t> findOddWidth(const Binding &binding, std::initializer_list<View> views) {
  for (const View view : views) {
    const Range columns = binding.columnsOf(view);
    for (const int64_t width : {columns.count, columns.begin, binding.pitchOf(view.buffer)})
      if (width % fusedColumnGrain != 0)
        return width;
  }
  return std::nullopt;
}

std::optional<int> flagOf(const Step &step) {
  if (const auto *signal = std::get_if<Signal>(&step.operation))
    return signal->flag;
  if (const auto *wait = std::get_if<Wait>(&step.operation))
    return wait->flag;
  return std::nullopt;
}

} // namespace

std::optional<GatedActivation> gatedActivationOf(const Operation &operation) {
  const auto *launch = std::get_if<Launch>(&operation);
  if (launch == nullptr || launch->rowCount.isPresent())
    return std::nullopt;
  return launch->kernel->asGatedActivation(*launch);
}

bool fitsEpilogue(const Operation &operation, const Gemm &gemm, const Shape &result) {
  const std::optional<GatedActivation> activation = gatedActivationOf(operation);
  const int buffer = gemm.output.buffer;
  return activation && gemm.output == View{buffer} && activation->gate == View{buffer, 0} &&
         activation->multiplier == View{buffer, 1} && result.parts.size() == 2;
}

std::vector<FusedGroup> fusedGroupsOf(const Variant &variant) {
  const std::vector<Step> &steps = variant.steps;
  std::vector<bool> isAwaited(steps.size());
  for (const Step &step : steps)
    for (const int earlier : step.after)
      isAwaited[earlier] = true;

  std::vector<FusedGroup> groups;
  std::optional<int> previous;
  int activation = FusedGroup::noActivation;
  for (int index = 0; index < std::ssize(steps); ++index) {
    const Step &step = steps[index];
    if (step.lane != computeLane)
      continue;
    const bool followsGemm = previous && isGemm(steps[*previous].operation);
    if (traitsOf(step.operation).isElementWise && followsGemm &&
        activation == FusedGroup::noActivation) {
      activation = index;
      if (std::get<Launch>(step.operation).joinsPrevious && !groups.empty() &&
          groups.back().steps.back() == *previous)
        groups.back().activations.back() = index;
      continue;
    }
    const auto *launch = std::get_if<Launch>(&step.operation);
    if (previous && launch != nullptr && launch->joinsPrevious && isGemm(step.operation)) {
      if (groups.empty() || groups.back().steps.back() != *previous)
        groups.push_back({{*previous}, {FusedGroup::noActivation}});
      FusedGroup &group = groups.back();
      group.activations.back() = activation;
      group.steps.push_back(index);
      group.activations.push_back(FusedGroup::noActivation);
      group.isMultiGemm |=
          followsGemm && gemmOf(steps[*previous].operation) != gemmOf(step.operation);
      group.hasInKernelWaits |= !step.after.empty();
      group.announces |= isAwaited[*previous];
    }
    previous = index;
    activation = FusedGroup::noActivation;
  }
  return groups;
}

bool hasMultiGemm(const Variant &variant) {
  return std::ranges::any_of(fusedGroupsOf(variant), &FusedGroup::isMultiGemm);
}

std::optional<int64_t> findOddWidth(const Binding &binding, const Gemm &gemm) {
  return findOddWidth(binding, {gemm.input, gemm.output});
}

std::optional<int64_t> findOddWidth(const Binding &binding, const FusedGroup &group) {
  const std::vector<Step> &steps = binding.variant.steps;
  for (const int member : group.steps)
    if (const auto width = findOddWidth(binding, gemmOf(steps[member].operation)))
      return width;
  for (const int activation : group.activations)
    if (activation != FusedGroup::noActivation)
      if (const auto width =
              findOddWidth(binding, {gatedActivationOf(steps[activation].operation)->output}))
        return width;
  return std::nullopt;
}

std::vector<bool> findSignalsOfRows(const Variant &variant) {
  std::array<bool, maxLanes> hasSent{};
  std::set<int> raisedAlone;
  for (const Step &step : variant.steps) {
    hasSent[step.lane] |= std::holds_alternative<Send>(step.operation);
    if (const auto *signal = std::get_if<Signal>(&step.operation); signal && !hasSent[step.lane])
      raisedAlone.insert(signal->flag);
  }
  std::vector<bool> found;
  found.reserve(variant.steps.size());
  for (const Step &step : variant.steps) {
    const std::optional<int> flag = flagOf(step);
    found.push_back(flag && !raisedAlone.contains(*flag));
  }
  return found;
}

} // namespace tpo::plan
