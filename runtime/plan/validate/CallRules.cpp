#include "plan/validate/Rules.h"

#include <map>

namespace tpo::plan::rules {
namespace {

void checkSignature(const Place &place, const Plan &plan, const Call &call) {
  const Function &function = plan.functions[call.function];
  place.require(call.arguments.size() == function.arguments.size() &&
                    call.weights.size() == function.weights.size(),
                "it passes ", call.arguments.size(), " arguments and ", call.weights.size(),
                " weights, but the function takes ", function.arguments.size(), " and ",
                function.weights.size());
  for (size_t index = 0; index < call.weights.size(); ++index) {
    const int weight = call.weights[index];
    place.requireIndex("weight", weight, plan.weights.size());
    place.require(plan.weights[weight].shape == function.weights[index], "weight ", weight,
                  " does not have the shape of the function's weight ", index);
  }
  for (size_t index = 0; index < call.arguments.size(); ++index) {
    const int tensor = call.arguments[index];
    place.requireIndex("tensor", tensor, plan.tensors.size());
    place.require(plan.tensors[tensor].shape == function.arguments[index].shape, "tensor ", tensor,
                  " does not have the shape of argument ", index);
    if (!function.arguments[index].isResult)
      continue;
    place.require(plan.tensors[tensor].role != Tensor::Role::Input, "it writes tensor ", tensor,
                  ", which is an input");
    place.require(std::ranges::count(call.arguments, tensor) == 1, "tensor ", tensor,
                  " is a result and also another argument");
  }
}

/// The bytes of the scratch arena that a call may write, whichever variant runs.
std::vector<Range> scratchRangesOf(const Plan &plan, const Function &function) {
  std::vector<Range> ranges;
  for (const Variant &variant : function.variants)
    for (const Buffer &buffer : variant.buffers)
      if (const int64_t bytes = plan.bytesOf(variant, buffer.shape);
          buffer.arena == Arena::Scratch && bytes > 0)
        ranges.push_back({buffer.offsetBytes, bytes});
  std::ranges::sort(ranges, {}, &Range::begin);
  std::vector<Range> merged;
  for (const Range range : ranges)
    if (merged.empty() || merged.back().end() < range.begin)
      merged.push_back(range);
    else
      merged.back().count = std::max(merged.back().end(), range.end()) - merged.back().begin;
  return merged;
}

/// Follows which tensors hold their value as the calls go by.
class TensorValues {
public:
  explicit TensorValues(const Plan &plan) : plan(plan), states(plan.tensors.size()) {
    for (const int input : plan.tensorsWith(Tensor::Role::Input))
      states[input].isWritten = true;
  }

  void write(int tensor, size_t call) {
    if (plan.tensors[tensor].role == Tensor::Role::Temporary) {
      overwrite(bytesOf(tensor), concat("tensor ", tensor, " in call ", call));
      intactByOffset[bytesOf(tensor).begin] = tensor;
    }
    states[tensor] = {true, ""};
  }

  void overwrite(Range bytes, const std::string &culprit) {
    auto intact = intactByOffset.lower_bound(bytes.begin);
    if (intact != intactByOffset.begin() && bytesOf(std::prev(intact)->second).end() > bytes.begin)
      --intact;
    while (intact != intactByOffset.end() && intact->first < bytes.end()) {
      states[intact->second].overwrittenBy = culprit;
      intact = intactByOffset.erase(intact);
    }
  }

  void requireIntact(const Place &place, int tensor) const {
    const State &state = states[tensor];
    place.require(state.isWritten, "tensor ", tensor, " is needed before any call has written it");
    place.require(state.overwrittenBy.empty(), "tensor ", tensor, " is still live, but ",
                  state.overwrittenBy, " overwrites it in the scratch arena");
  }

private:
  struct State {
    bool isWritten = false;
    std::string overwrittenBy;
  };

  [[nodiscard]] Range bytesOf(int tensor) const {
    return {plan.tensors[tensor].offsetBytes, plan.bytesOf(plan.tensors[tensor])};
  }

  const Plan &plan;
  std::vector<State> states;
  /// The temporaries that hold their value. No two overlap.
  std::map<int64_t, int> intactByOffset;
};

} // namespace

void checkCalls(const Plan &plan) {
  std::vector<std::vector<Range>> scratchRanges;
  scratchRanges.reserve(plan.functions.size());
  for (const Function &function : plan.functions)
    scratchRanges.push_back(scratchRangesOf(plan, function));

  TensorValues values(plan);
  for (size_t index = 0; index < plan.calls.size(); ++index) {
    const Call &call = plan.calls[index];
    Place("call ", index).requireIndex("function", call.function, plan.functions.size());
    const Function &function = plan.functions[call.function];
    const Place place("call ", index, " (", function.name, ")");
    checkSignature(place, plan, call);
    // Every argument is live for the whole call, so all must survive all that the call writes.
    for (size_t argument = 0; argument < call.arguments.size(); ++argument)
      if (function.arguments[argument].isResult)
        values.write(call.arguments[argument], index);
    for (const Range bytes : scratchRanges[call.function])
      values.overwrite(bytes, concat("a buffer of call ", index));
    for (const int tensor : call.arguments)
      values.requireIntact(place, tensor);
  }
  for (const int output : plan.tensorsWith(Tensor::Role::Output))
    values.requireIntact(Place("output '", plan.tensors[output].name, "'"), output);
}

} // namespace tpo::plan::rules
