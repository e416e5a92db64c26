#include "bench/ranks/Region.h"

#include "plan/Plan.h"
#include "plan/flow/Flow.h"
#include "plan/json/PlanJson.h"
#include "support/Error.h"

#include <functional>
#include <map>
#include <span>

namespace tpo::bench {

using namespace plan;

namespace {

/// The calls of one pass that make up `span`. A backward meets the attention first.
std::span<const Call> callsOf(const Plan &whole, bool isBackward, Span span,
                              const std::string &path) {
  const std::span<const Call> calls = isBackward ? whole.backwardCalls : whole.calls;
  const auto isAttention = [&](size_t call) {
    return call < calls.size() && !whole.functions[calls[call].function].isRowWise();
  };
  if (span == Span::Region && calls.size() == 1 && !isAttention(0))
    return calls;
  if (!isAttention(1) || isAttention(2) || !isAttention(3))
    throw Error(ErrorKind::InvalidArgument, path,
                " has no region between two attentions; compile a model with --layers 2");
  if (span == Span::Attention)
    return calls.subspan(isBackward ? 1 : 3, 1);
  return span == Span::Region ? calls.subspan(2, 1) : calls.subspan(isBackward ? 1 : 2, 2);
}

/// Copies what calls use from one plan to another, once each.
class Cutter {
public:
  Cutter(const Plan &whole, Plan &part) : whole(whole), part(part) {
    part.functions.clear();
    part.tensors.clear();
    part.weights.clear();
    part.flows.clear();
  }

  Call take(const Call &source) {
    Call call{take(source.function, whole.functions, part.functions, functions)};
    for (const int index : source.arguments) {
      const Argument &argument = part.functions[call.function].arguments[call.arguments.size()];
      const bool isNew = !tensors.contains(index);
      call.arguments.push_back(take(index, whole.tensors, part.tensors, tensors));
      // Whatever passes between the calls is the caller's, who makes up what none of them writes.
      if (isNew)
        part.tensors.back() = {concat("argument", call.arguments.back()),
                               argument.isResult ? Tensor::Role::Output : Tensor::Role::Input,
                               argument.shape};
    }
    for (const int index : source.weights) {
      call.weights.push_back(take(index, whole.weights, part.weights, weights));
      // The sum over ranks comes once a pass, however many layers there are.
      if (Gradient &gradient = part.weights[call.weights.back()].gradient;
          gradient == Gradient::Summed)
        gradient = Gradient::Local;
    }
    return call;
  }

private:
  template <typename Item>
  static int take(int index, const std::vector<Item> &from, std::vector<Item> &to,
                  std::map<int, int> &places) {
    const auto [place, isNew] = places.try_emplace(index, static_cast<int>(to.size()));
    if (isNew)
      to.push_back(from[index]);
    return place->second;
  }

  const Plan &whole;
  Plan &part;
  // From an index in the whole to one in the part.
  std::map<int, int> functions;
  std::map<int, int> tensors;
  std::map<int, int> weights;
};

/// `callsIn` picks the calls of the forward pass, or of the backward.
Plan repeatCalls(const Plan &whole, int repeats,
                 const std::function<std::span<const Call>(bool)> &callsIn) {
  Plan part = whole;
  Cutter cutter(whole, part);
  const auto cut = [&](bool isBackward) {
    std::vector<Call> calls;
    for (int repeat = 0; repeat < repeats; ++repeat)
      for (const Call &call : callsIn(isBackward))
        calls.push_back(cutter.take(call));
    return calls;
  };
  part.calls = cut(false);
  if (whole.isTraining())
    part.backwardCalls = cut(true);
  return part;
}

} // namespace

Plan loadRegion(const std::string &path, int repeats, Span span) {
  const Plan whole = loadPlan(path);
  return repeatCalls(whole, repeats,
                     [&](bool isBackward) { return callsOf(whole, isBackward, span, path); });
}

std::optional<Plan> loadFlowingLayer(const std::string &path, int repeats) {
  const Plan whole = loadPlan(path);
  const Plan *flow = flowOf(whole);
  if (flow == nullptr)
    return std::nullopt;
  if (flow->calls.size() != 3)
    throw Error(ErrorKind::InvalidArgument, path,
                " has no layer between two others in its flow; compile a model with --layers 2");
  Plan layer = repeatCalls(*flow, repeats, [&](bool isBackward) {
    return std::span(isBackward ? flow->backwardCalls : flow->calls).subspan(1, 1);
  });
  // The layers of a deep model hand on the flow's own shards, which need no stand-ins.
  for (Tensor &tensor : layer.tensors)
    if (tensor.shape.space == RowSpace::Shard)
      tensor.shape.space = RowSpace::Tokens;
  Plan holder = layer;
  holder.isFlowing = false;
  setFlow(holder, std::move(layer));
  return holder;
}

std::string describeSchedule(const Plan &region, int64_t tokens) {
  const Plan &program = programFor(region, tokens);
  const Function &function = program.functions[0];
  const Variant &variant = function.variants[function.variantIndexFor(tokens)];
  std::string text = variant.strategy;
  if (std::ranges::count(variant.buffers, RowSpace::WideInbox,
                         [](const Buffer &buffer) { return buffer.shape.space; }) > 0)
    text = "one-shot " + text;
  if (variant.strategy == plan::strategies::pipelined || variant.blocks.size() > 1)
    for (size_t block = 0; block < variant.blocks.size(); ++block)
      text += concat(block == 0 ? " " : ":", variant.blocks[block]);
  return program.isFlowing ? "flowing " + text : text;
}

std::vector<plan::Launch> launchesOf(const plan::Kernel &kernel, const plan::Function &function) {
  std::vector<plan::Launch> found;
  for (const plan::Step &step : function.variants.back().steps)
    if (const plan::Launch *launch = plan::launchOf(kernel, step.operation))
      found.push_back(*launch);
  return found;
}

} // namespace tpo::bench
