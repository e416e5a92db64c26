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

bool isSameProduct(const Gemm &lhs, const Gemm &rhs) {
  return lhs.input == rhs.input && lhs.weight == rhs.weight && lhs.bias == rhs.bias &&
         lhs.output == rhs.output;
}

std::vector<FusedGroup> fusedGroupsOf(const Variant &variant) {
  const std::vector<Step> &steps = variant.steps;
  std::vector<bool> isAwaited(steps.size());
  for (const Step &step : steps)
    for (const int earlier : step.after)
      // The format version is worked out before a plan is validated.
      if (static_cast<size_t>(earlier) < steps.size())
        isAwaited[earlier] = true;

  std::vector<FusedGroup> groups;
  std::optional<int> previous;
  int activation = FusedGroup::noActivation;
  for (int index = 0; index < std::ssize(steps); ++index) {
    const Step &step = steps[index];
    if (step.lane != computeLane)
      continue;
    const Gemm *before = previous ? std::get_if<Gemm>(&steps[*previous].operation) : nullptr;
    if (std::holds_alternative<Activate>(step.operation) && before != nullptr &&
        activation == FusedGroup::noActivation) {
      activation = index;
      continue;
    }
    const auto *gemm = std::get_if<Gemm>(&step.operation);
    if (previous && gemm != nullptr && gemm->joinsPrevious) {
      if (groups.empty() || groups.back().steps.back() != *previous)
        groups.push_back({{*previous}, {FusedGroup::noActivation}});
      FusedGroup &group = groups.back();
      group.activations.back() = activation;
      group.steps.push_back(index);
      group.activations.push_back(FusedGroup::noActivation);
      group.isMultiGemm |= before != nullptr && !isSameProduct(*before, *gemm);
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
    if (const auto width = findOddWidth(binding, std::get<Gemm>(steps[member].operation)))
      return width;
  for (const int activation : group.activations)
    if (activation != FusedGroup::noActivation)
      if (const auto width =
              findOddWidth(binding, {std::get<Activate>(steps[activation].operation).output}))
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
