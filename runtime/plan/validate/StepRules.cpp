#include "plan/Limits.h"
#include "plan/Names.h"
#include "plan/Operands.h"
#include "plan/validate/Rules.h"

#include <bitset>
#include <map>
#include <span>
#include <utility>

namespace tpo::plan::rules {
namespace {

/// A number of elements on each rank.
using Widths = std::vector<int64_t>;

/// The rules that one step must obey by itself.
class StepRules {
public:
  StepRules(const Place &place, const Plan &plan, const Function &function, const Variant &variant,
            const Step &step)
      : place(place), plan(plan), function(function), variant(variant), step(step) {}

  void check() const {
    place.requireIndex("block", step.rows.block, variant.blocks.size());
    if (const Operands operands = operandsOf(step.operation); !operands.reads.empty())
      checkKernelOperands(operands);
    std::visit([&](const auto &operation) { check(operation); }, step.operation);
  }

private:
  void checkKernelOperands(const Operands &operands) const {
    // A library's handle and workspace serve one stream at a time.
    if (std::holds_alternative<Gemm>(step.operation) ||
        std::holds_alternative<Attention>(step.operation))
      requireComputeLane();
    place.require(step.rows.shard != Rows::receiverShard, "only a send has a receiver's rows");
    if (step.rows.shard != Rows::allShards)
      place.requireIndex("shard", step.rows.shard, plan.tp);
    for (const View view : operands.reads)
      checkView(view, operands.needsRowsBackToBack);
    for (const View view : operands.writes) {
      checkView(view, operands.needsRowsBackToBack);
      place.require(!isArgument(view.buffer) || function.arguments[view.buffer].isResult,
                    "it writes argument ", view.buffer, ", which is not a result");
    }
  }

  void checkView(View view, bool needsRowsBackToBack) const {
    const Shape &shape = shapeOf(view.buffer);
    if (view.part != View::allParts)
      place.requireIndex("part", view.part, shape.parts.size());
    checkHoldsRows(view.buffer);
    const bool isOnePiece = plan.tp == 1 || step.rows.shard != Rows::allShards;
    place.require(!needsRowsBackToBack || isOnePiece || shape.space == RowSpace::Blocks ||
                      variant.blocks.size() == 1,
                  "a block's rows do not lie back to back in buffer ", view.buffer,
                  ", which is in token order");
  }

  void checkHoldsRows(int buffer) const {
    const RowSpace space = shapeOf(buffer).space;
    place.require(space != RowSpace::Inbox, "buffer ", buffer,
                  " is an inbox, which only a send may fill and only a reduce step may read");
    place.require(space != RowSpace::Shard || hasOwnRowsOnly(), "the range leaves buffer ", buffer,
                  ", which holds only the rank's own rows (shard 0)");
  }

  void check(const auto & /*other*/) const { place.fail("this build cannot validate it"); }

  void check(const Gemm &gemm) const {
    const WeightShape &weight = weightAt(gemm.weight);
    requireSame("the input", widthsOf(gemm.input), "a row of the weight",
                sizesOf({&weight.columns, 1}));
    requireSame("the output", widthsOf(gemm.output), "a column of the weight",
                sizesOf(weight.parts));
    if (gemm.bias)
      requireSame("the bias", vectorAt(*gemm.bias), "the output", widthsOf(gemm.output));
  }

  void check(const Combine &combine) const {
    place.require(combine.sum || combine.normed, "it writes neither a sum nor a normed output");
    place.require(combine.norm.has_value() == combine.normed.has_value(),
                  "norm and normed must come together");
    const Widths input = widthsOf(combine.input);
    requireSameAsInput("the residual", combine.residual, input);
    requireSameAsInput("the sum", combine.sum, input);
    requireSameAsInput("the normed output", combine.normed, input);
    if (combine.bias)
      requireSame("the bias", vectorAt(*combine.bias), "the input", input);
    if (combine.norm)
      checkNorm(*combine.norm, "the input", input);
    if (combine.inbox) {
      place.require(shapeOf(*combine.inbox).space == RowSpace::Inbox, "buffer ", *combine.inbox,
                    " is not an inbox");
      place.require(hasOwnRowsOnly(), "the range leaves buffer ", *combine.inbox,
                    ", an inbox, which holds only the rank's own rows (shard 0)");
      requireSameAsInput("the inbox", View{*combine.inbox}, input);
    }
  }

  void check(const Activate &activate) const {
    const Widths input = widthsOf(activate.input);
    requireSameAsInput("the multiplier", activate.multiplier, input);
    requireSameAsInput("the output", activate.output, input);
  }

  void check(const Heads &heads) const {
    place.requireCount("sections", heads.sections.size(), 1, Heads::maxSections);
    const Heads::Section &first = heads.sections.front();
    for (const Heads::Section &section : heads.sections) {
      place.require(section.input.buffer == first.input.buffer,
                    "its sections read more than one buffer");
      place.require(isArgument(section.output.buffer) == isArgument(first.output.buffer) &&
                        shapeOf(section.output.buffer).space == shapeOf(first.output.buffer).space,
                    "its outputs must share a row space, and be all arguments or none");
      const Widths input = widthsOf(section.input);
      requireWholeHeads("the input", input, heads.headDim);
      requireSameAsInput("the output", section.output, input);
      if (section.norm)
        checkNorm(*section.norm, "a head", Widths(plan.tp, heads.headDim));
      if (section.rotaryBase)
        place.requireRotary(*section.rotaryBase, heads.headDim);
    }
  }

  void check(const Copy &copy) const {
    requireSameAsInput("the output", copy.output, widthsOf(copy.input));
  }

  void check(const Attention &attention) const {
    place.require(step.rows == Rows{}, "attention covers all shards");
    for (const View view : {attention.query, attention.key, attention.value, attention.output})
      place.require(isArgument(view.buffer), "attention works on arguments, not on buffer ",
                    view.buffer);
    place.require(attention.window >= 0, "the window is negative");
    const Widths query = widthsOf(attention.query);
    const Widths key = widthsOf(attention.key);
    requireWholeHeads("the query", query, attention.headDim);
    requireWholeHeads("the key", key, attention.headDim);
    requireSame("the value", widthsOf(attention.value), "the key", key);
    requireSame("the output", widthsOf(attention.output), "the query", query);
    for (int rank = 0; rank < plan.tp; ++rank)
      place.require(query[rank] % key[rank] == 0, "rank ", rank, " cannot group ",
                    query[rank] / attention.headDim, " query heads over ",
                    key[rank] / attention.headDim, " key heads");
  }

  void check(const Send &send) const {
    checkPeers(send.peers);
    checkTransfer(send.source, send.destination);
  }

  void check(const Signal &signal) const { checkFlag(signal.flag, signal.peers); }
  void check(const Wait &wait) const { checkFlag(wait.flag, wait.peers); }

  void check(const Collective &collective) const {
    requireComputeLane();
    if (collective.kind == CollectiveKind::AllGather)
      place.require(collective.source == collective.destination, "an all-gather works in place");
    else
      place.require(shapeOf(collective.destination).space == RowSpace::Inbox,
                    "a reduce-scatter fills an inbox, which buffer ", collective.destination,
                    " is not");
    checkTransfer(collective.source, collective.destination);
  }

  void checkTransfer(int source, int destination) const {
    const RowSpace space = shapeOf(destination).space;
    place.require(!isArgument(destination) &&
                      variant.buffers[destination - function.arguments.size()].arena ==
                          Arena::Shared,
                  "its destination, buffer ", destination, ", is not in the shared arena");
    place.require(space != RowSpace::Shard, "the range leaves buffer ", destination,
                  ", which holds only the receiver's rows");
    if (space == RowSpace::Inbox)
      place.require(step.rows.shard == Rows::receiverShard, "an inbox takes the receiver's rows");
    else
      place.require(step.rows.shard == 0, "buffer ", destination,
                    " takes the sender's own rows (shard 0)");
    checkHoldsRows(source);
    const Widths sent = widthsOf(View{source});
    requireSame("the destination", widthsOf(View{destination}), "the source", sent);
    requireSame("the source", sent, "rank 0's", Widths(plan.tp, sent.front()));
  }

  void checkFlag(int flag, const std::vector<int> &peers) const {
    place.require(flag >= 0, "the flag is negative");
    place.require(step.rows == Rows{}, "signals and waits have no rows");
    checkPeers(peers);
  }

  void checkPeers(const std::vector<int> &peers) const {
    place.require(!peers.empty(), "it names no peers");
    std::bitset<maxRanks> named;
    for (const int peer : peers) {
      place.requireWithin("a peer's distance", peer, 1, plan.tp - 1);
      place.require(!named[peer], "it names peer ", peer, " twice");
      named.set(peer);
    }
  }

  void checkNorm(const RmsNorm &norm, const char *run, const Widths &widths) const {
    place.requireEpsilon(norm.epsilon);
    requireSame("the norm's weight", vectorAt(norm.weight), run, widths);
  }

  void requireComputeLane() const {
    place.require(step.lane == computeLane, "GEMMs, attention and collectives run on lane ",
                  computeLane, ", not lane ", step.lane);
  }

  void requireWholeHeads(const char *what, const Widths &widths, int64_t headDim) const {
    place.requireWithin("head_dim", headDim, 1, limits::width);
    for (int rank = 0; rank < plan.tp; ++rank)
      place.require(widths[rank] % headDim == 0, what, " has ", widths[rank], " elements on rank ",
                    rank, ", which is not a whole number of heads of ", headDim);
  }

  void requireSame(const char *what, const Widths &widths, const char *other,
                   const Widths &otherWidths) const {
    for (int rank = 0; rank < plan.tp; ++rank)
      place.require(widths[rank] == otherWidths[rank], what, " has ", widths[rank],
                    " elements on rank ", rank, ", but ", other, " has ", otherWidths[rank]);
  }

  void requireSameAsInput(const char *what, std::optional<View> view, const Widths &input) const {
    if (view)
      requireSame(what, widthsOf(*view), "the input", input);
  }

  [[nodiscard]] bool hasOwnRowsOnly() const { return plan.tp == 1 || step.rows.shard == 0; }
  [[nodiscard]] bool isArgument(int buffer) const {
    return std::cmp_less(buffer, function.arguments.size());
  }

  [[nodiscard]] const Shape &shapeOf(int buffer) const {
    place.requireIndex("buffer", buffer, function.arguments.size() + variant.buffers.size());
    return rules::shapeOf(function, variant, buffer);
  }

  [[nodiscard]] const WeightShape &weightAt(WeightIndex index) const {
    place.requireIndex("weight", index, function.weights.size());
    return function.weights[index];
  }

  [[nodiscard]] Widths vectorAt(WeightIndex index) const {
    place.require(weightAt(index).columns.size == 1, "weight ", index, " is not a vector");
    return sizesOf(weightAt(index).parts);
  }

  [[nodiscard]] Widths sizesOf(std::span<const Extent> parts) const {
    Widths widths(plan.tp);
    for (const Extent &part : parts)
      for (int rank = 0; rank < plan.tp; ++rank)
        widths[rank] += part.on(rank, plan.tp).count;
    return widths;
  }

  [[nodiscard]] Widths widthsOf(View view) const {
    const std::span<const Extent> parts = shapeOf(view.buffer).parts;
    return sizesOf(view.part == View::allParts ? parts : parts.subspan(view.part, 1));
  }

  const Place &place;
  const Plan &plan;
  const Function &function;
  const Variant &variant;
  const Step &step;
};

void checkAfter(const Place &place, const Variant &variant, size_t index) {
  const Step &step = variant.steps[index];
  for (const int earlier : step.after) {
    place.require(earlier >= 0 && std::cmp_less(earlier, index), "it comes after step ", earlier,
                  ", which is not an earlier step");
    place.require(variant.steps[earlier].lane != step.lane, "it comes after step ", earlier,
                  ", which is on its own lane");
  }
}

} // namespace

void checkSteps(const Place &place, const Plan &plan, const Function &function,
                const Variant &variant) {
  std::map<int, std::bitset<maxRanks>> peersByRaisedFlag;
  for (size_t index = 0; index < variant.steps.size(); ++index) {
    const Step &step = variant.steps[index];
    const Place stepPlace = place.inside("step ", index, " (", kindName(step.operation), ")");
    stepPlace.requireIndex("lane", step.lane, maxLanes);
    checkAfter(stepPlace, variant, index);
    StepRules(stepPlace, plan, function, variant, step).check();
    if (const auto *signal = std::get_if<Signal>(&step.operation))
      for (const int peer : signal->peers) {
        std::bitset<maxRanks> &raised = peersByRaisedFlag[signal->flag];
        stepPlace.require(!raised[peer], "flag ", signal->flag, " is already raised for peer ",
                          peer);
        raised.set(peer);
      }
  }
}

} // namespace tpo::plan::rules
