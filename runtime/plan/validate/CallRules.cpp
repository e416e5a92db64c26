#include "plan/Operands.h"
#include "plan/Plan.h"
#include "plan/flow/Flow.h"
#include "plan/validate/Rules.h"

#include <map>
#include <set>

namespace tpo::plan::rules {
namespace {

using Role = Tensor::Role;

/// What sets the two passes apart.
struct Pass {
  /// What its calls are called.
  const char *noun;
  const std::vector<Call> &calls;
  /// The tensors that the caller gives it, and those that it owes the caller.
  Role given;
  Role owed;

  [[nodiscard]] bool mayWrite(Role role) const {
    return role == Role::Temporary || role == owed || (role == Role::Saved && owed == Role::Output);
  }
};

void checkSignature(const Place &place, const Plan &plan, const Pass &pass, const Call &call) {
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
    const Role role = plan.tensors[tensor].role;
    place.require(pass.mayWrite(role), "it writes tensor ", tensor, ", whose role is ",
                  toString(role));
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

/// The buffers, and so the results, that some variant writes only up to a row count.
std::set<int> countedBuffersOf(const Function &function) {
  std::set<int> buffers;
  for (const Variant &variant : function.variants)
    for (const Step &step : variant.steps)
      if (const auto *launch = std::get_if<Launch>(&step.operation);
          launch != nullptr && launch->rowCount.isPresent())
        for (const View view : operandsOf(step.operation).writes)
          buffers.insert(view.buffer);
  return buffers;
}

/// Follows which tensors hold their value as the calls go by.
class TensorValues {
public:
  explicit TensorValues(const Plan &plan) : plan(plan), states(plan.tensors.size()) {}

  void begin(const Pass &pass) {
    intactByOffset.clear();
    for (const int temporary : plan.tensorsWith(Role::Temporary))
      states[temporary] = {};
    for (const int given : plan.tensorsWith(pass.given))
      states[given].isWritten = true;
  }

  void write(int tensor, const std::string &call, bool isCounted) {
    if (plan.tensors[tensor].role == Role::Temporary) {
      overwrite(bytesOf(tensor), concat("tensor ", tensor, " in ", call));
      intactByOffset[bytesOf(tensor).begin] = tensor;
    }
    states[tensor] = {true, "", isCounted ? call : ""};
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

  void requireEveryRow(const Place &place, int tensor) const {
    const std::string &call = states[tensor].countedBy;
    place.require(call.empty(), "it reads tensor ", tensor, ", which ", call,
                  " writes only up to a row count; do both in one function");
  }

private:
  struct State {
    bool isWritten = false;
    std::string overwrittenBy;
    std::string countedBy;
  };

  [[nodiscard]] Range bytesOf(int tensor) const {
    return {plan.tensors[tensor].offsetBytes, plan.bytesOf(plan.tensors[tensor])};
  }

  const Plan &plan;
  std::vector<State> states;
  /// The temporaries that hold their value. No two overlap.
  std::map<int64_t, int> intactByOffset;
};

bool cutAlike(const Variant &one, const Variant &other) {
  return one.blocks == other.blocks &&
         (one.blocks.size() == 1 || one.rowAlignment == other.rowAlignment);
}

/// The smallest variant limit of `one` at which `other` cuts rows differently.
std::optional<int64_t> findOtherCut(const Function &one, const Function &other) {
  for (const Variant &variant : one.variants)
    if (!cutAlike(variant, other.variants[other.variantIndexFor(variant.maxTokens)]))
      return variant.maxTokens;
  return std::nullopt;
}

/// Block order means the same only to functions that cut every window alike. So do all shards of a
/// flowing program, whose block order is token order.
class BlockOrders {
public:
  explicit BlockOrders(const Plan &plan) : plan(plan) {}

  void requireShared(const Place &place, int tensor, int function) {
    if (plan.tensors[tensor].shape.space != (plan.isFlowing ? RowSpace::Shard : RowSpace::Blocks))
      return;
    const int first = plan.isFlowing
                          ? static_cast<int>(findFunctionOfShards(plan) - plan.functions.data())
                          : firstUsers.try_emplace(tensor, function).first->second;
    if (!compared.emplace(first, function).second)
      return;
    const Function &one = plan.functions[first];
    const Function &other = plan.functions[function];
    for (const std::optional<int64_t> tokens : {findOtherCut(one, other), findOtherCut(other, one)})
      if (tokens)
        place.fail("tensor ", tensor, " is in the block order of ", one.name, ", which cuts ",
                   *tokens, " tokens differently");
  }

private:
  const Plan &plan;
  std::map<int, int> firstUsers;
  std::set<std::pair<int, int>> compared;
};

} // namespace

void checkCalls(const Plan &plan) {
  std::vector<std::vector<Range>> scratchRanges;
  scratchRanges.reserve(plan.functions.size());
  std::vector<std::set<int>> countedBuffers;
  countedBuffers.reserve(plan.functions.size());
  for (const Function &function : plan.functions) {
    scratchRanges.push_back(scratchRangesOf(plan, function));
    countedBuffers.push_back(countedBuffersOf(function));
  }

  TensorValues values(plan);
  BlockOrders orders(plan);
  for (const Pass &pass :
       {Pass{"call ", plan.calls, Role::Input, Role::Output},
        Pass{"backward call ", plan.backwardCalls, Role::OutputGradient, Role::InputGradient}}) {
    values.begin(pass);
    for (size_t index = 0; index < pass.calls.size(); ++index) {
      const Call &call = pass.calls[index];
      const std::string name = concat(pass.noun, index);
      Place(name).requireIndex("function", call.function, plan.functions.size());
      const Function &function = plan.functions[call.function];
      const Place place(name, " (", function.name, ")");
      checkSignature(place, plan, pass, call);
      // Every argument is live for the whole call, so all must survive all that the call writes.
      for (int argument = 0; argument < std::ssize(call.arguments); ++argument)
        if (function.arguments[argument].isResult)
          values.write(call.arguments[argument], name,
                       countedBuffers[call.function].contains(argument));
        else
          values.requireEveryRow(place, call.arguments[argument]);
      for (const Range bytes : scratchRanges[call.function])
        values.overwrite(bytes, "a buffer of " + name);
      for (const int tensor : call.arguments) {
        values.requireIntact(place, tensor);
        orders.requireShared(place, tensor, call.function);
      }
    }
    for (const int owed : plan.tensorsWith(pass.owed))
      values.requireIntact(Place(toString(pass.owed), " '", plan.tensors[owed].name, "'"), owed);
  }
}

} // namespace tpo::plan::rules
