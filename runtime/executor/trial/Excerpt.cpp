// Layers [n, n + k) of a run are the same computation as layers [0, k). So each of their tensors
// and weights is merged with its counterpart, and the calls from layer k to the run's end are
// dropped.
#include "executor/trial/Excerpt.h"

#include "plan/flow/Flow.h"
#include "plan/validate/Validate.h"
#include "support/Error.h"

#include <map>
#include <numeric>

namespace tpo::runtime {
namespace {

using CallList = std::vector<plan::Call>;
using Role = plan::Tensor::Role;

/// Of a run. Fewer would let a model's two ends weigh too much in its time.
constexpr int64_t keptRepeats = 4;

/// A stretch of a pass in which the same functions are called again and again.
struct Repetition {
  CallList *calls = nullptr;
  int64_t first = 0;
  int64_t period = 1;
  int64_t repeats = 0;
  /// How far the weights' indices move in a period, which measures it alike in all passes.
  int64_t weightStride = 0;
  /// The lowest of those that move.
  int64_t firstWeight = INT64_MAX;
};

Repetition findLongestRepetition(CallList &calls) {
  constexpr int64_t longestPeriod = 64;
  Repetition best{&calls};
  for (int64_t period = 1; period <= longestPeriod; ++period)
    for (int64_t first = 0, end = period; end < std::ssize(calls); ++end) {
      if (calls[end].function != calls[end - period].function)
        first = end + 1 - period;
      if (const int64_t repeats = (end + 1 - first) / period;
          repeats > 2 * keptRepeats && repeats * period > best.repeats * best.period)
        best = {&calls, first, period, repeats};
    }
  const int64_t end = best.first + (best.repeats * best.period);
  for (int64_t index = best.first + best.period; index < end; ++index)
    for (size_t place = 0; place < calls[index].weights.size(); ++place) {
      const auto [low, high] =
          std::minmax(calls[index].weights[place], calls[index - best.period].weights[place]);
      best.weightStride = std::max<int64_t>(best.weightStride, high - low);
      best.firstWeight = std::min<int64_t>(best.firstWeight, low < high ? low : INT64_MAX);
    }
  return best;
}

/// How many weights' worth of layers all passes can drop alike, or 0.
int64_t countDroppedWeights(std::span<const Repetition> passes) {
  int64_t unit = 1;
  int64_t most = INT64_MAX;
  for (const Repetition &pass : passes) {
    // Otherwise the passes have found different parts of the model.
    if (pass.weightStride == 0 ||
        std::abs(pass.firstWeight - passes.front().firstWeight) > 2 * pass.weightStride)
      return 0;
    unit = std::lcm(unit, pass.weightStride);
    most = std::min(most, (pass.repeats - keptRepeats) * pass.weightStride);
  }
  const int64_t dropped = most / unit * unit;
  // A layer must not be both one that stays and the counterpart of another.
  const auto isApart = [&](const Repetition &pass) {
    return 2 * (dropped / pass.weightStride) > pass.repeats;
  };
  return std::ranges::all_of(passes, isApart) ? dropped : 0;
}

/// Sets of indices, each of which goes by one of its members.
class Merger {
public:
  explicit Merger(size_t count) : leaders(count) { std::iota(leaders.begin(), leaders.end(), 0); }

  [[nodiscard]] int leaderOf(int index) const {
    while (leaders[index] != index)
      index = leaders[index];
    return index;
  }
  void merge(int leader, int other) { leaders[leaderOf(other)] = leaderOf(leader); }

  /// Keeps only the leaders of `items` that `passes` use through `field`, or that `isNeeded`.
  template <typename Item>
  void apply(std::vector<Item> &items, std::span<const Repetition> passes,
             std::vector<int> plan::Call::*field, const auto &isNeeded) const {
    const auto forEachUse = [&](const auto &visit) {
      for (const Repetition &pass : passes)
        for (plan::Call &call : *pass.calls)
          std::ranges::for_each(call.*field, visit);
    };
    std::vector<bool> isUsed(items.size());
    forEachUse([&](int index) { isUsed[leaderOf(index)] = true; });
    std::vector<Item> kept;
    std::vector<int> places(items.size());
    for (size_t index = 0; index < items.size(); ++index) {
      places[index] = static_cast<int>(kept.size());
      if (isUsed[index] || isNeeded(items[index]))
        kept.push_back(std::move(items[index]));
    }
    forEachUse([&](int &index) { index = places[leaderOf(index)]; });
    items = std::move(kept);
  }

private:
  std::vector<int> leaders;
};

bool isCallers(const plan::Tensor &tensor) {
  return tensor.role != Role::Temporary && tensor.role != Role::Saved;
}

/// `passes` are those of `program`.
void dropLayers(plan::Plan &program, std::span<const Repetition> passes, int64_t droppedWeights,
                Merger &weights) {
  Merger tensors(program.tensors.size());
  const auto rankOf = [&](int index) {
    const plan::Tensor &tensor = program.tensors[tensors.leaderOf(index)];
    return std::pair(isCallers(tensor), tensor.role == Role::Saved);
  };
  for (const Repetition &pass : passes) {
    CallList &calls = *pass.calls;
    const int64_t gap = droppedWeights / pass.weightStride * pass.period;
    const int64_t end = pass.first + (pass.repeats * pass.period);
    for (int64_t index = pass.first; index + gap < end; ++index) {
      const plan::Call &kept = calls[index];
      const plan::Call &later = calls[index + gap];
      for (size_t place = 0; place < kept.weights.size(); ++place)
        weights.merge(kept.weights[place], later.weights[place]);
      for (size_t place = 0; place < kept.arguments.size(); ++place) {
        const int one = kept.arguments[place];
        const int other = later.arguments[place];
        rankOf(one) >= rankOf(other) ? tensors.merge(one, other) : tensors.merge(other, one);
      }
    }
    calls.erase(calls.begin() + end - gap, calls.begin() + end);
  }
  tensors.apply(program.tensors, passes, &plan::Call::arguments, isCallers);
}

int64_t endOfBuffers(const plan::Plan &program) {
  int64_t end = 0;
  for (const plan::Function &function : program.functions)
    for (const auto *variants : {&function.variants, &function.serialVariants})
      for (const plan::Variant &variant : *variants)
        for (const plan::Buffer &buffer : variant.buffers)
          if (buffer.arena == plan::Arena::Scratch)
            end = std::max(end, buffer.offsetBytes + program.bytesOf(variant, buffer.shape));
  return end;
}

/// Merged temporaries had different places, so each gets the first free one past all buffers.
void placeTemporaries(plan::Plan &program) {
  CallList calls = program.calls;
  calls.insert(calls.end(), program.backwardCalls.begin(), program.backwardCalls.end());
  std::vector<size_t> lastUses(program.tensors.size());
  for (size_t index = 0; index < calls.size(); ++index)
    for (const int tensor : calls[index].arguments)
      lastUses[tensor] = index;

  const int64_t base = endOfBuffers(program);
  program.scratchBytes = std::max(base, plan::gradientSumBytes(program).scratch);
  std::vector<bool> isPlaced(program.tensors.size());
  std::multimap<int64_t, int> live;
  for (size_t index = 0; index < calls.size(); ++index) {
    std::erase_if(live, [&](const auto &entry) { return lastUses[entry.second] < index; });
    for (const int argument : calls[index].arguments) {
      plan::Tensor &tensor = program.tensors[argument];
      if (tensor.role != Role::Temporary || isPlaced[argument])
        continue;
      isPlaced[argument] = true;
      const int64_t bytes = program.bytesOf(tensor);
      tensor.offsetBytes = base;
      for (const auto [offset, other] : live)
        if (offset < tensor.offsetBytes + bytes)
          tensor.offsetBytes = offset + program.bytesOf(program.tensors[other]);
      live.emplace(tensor.offsetBytes, argument);
      program.scratchBytes = std::max(program.scratchBytes, tensor.offsetBytes + bytes);
    }
  }
}

} // namespace

std::optional<plan::Plan> excerptOf(const plan::Plan &plan) {
  plan::Plan excerpt = plan;
  excerpt.reference.reset();
  std::vector<plan::Plan *> programs{&excerpt};
  for (plan::Plan &flow : excerpt.flows)
    programs.push_back(&flow);
  std::vector<Repetition> passes;
  for (plan::Plan *program : programs) {
    passes.push_back(findLongestRepetition(program->calls));
    if (plan.isTraining())
      passes.push_back(findLongestRepetition(program->backwardCalls));
  }
  const int64_t droppedWeights = countDroppedWeights(passes);
  if (droppedWeights == 0)
    return std::nullopt;

  Merger weights(plan.weights.size());
  const size_t each = passes.size() / programs.size();
  for (size_t index = 0; index < programs.size(); ++index)
    dropLayers(*programs[index], std::span(passes).subspan(index * each, each), droppedWeights,
               weights);
  weights.apply(excerpt.weights, passes, &plan::Call::weights, [](const auto &) { return false; });
  placeTemporaries(excerpt);
  for (plan::Plan &flow : excerpt.flows) {
    flow.weights = excerpt.weights;
    placeTemporaries(flow);
    excerpt.scratchBytes = std::max(excerpt.scratchBytes, flowArenaBytes(flow).scratch);
  }
  try {
    plan::validate(excerpt);
  } catch (const Error &) {
    // Its layers only look alike, as when each has an output of its own.
    return std::nullopt;
  }
  return excerpt;
}

} // namespace tpo::runtime
