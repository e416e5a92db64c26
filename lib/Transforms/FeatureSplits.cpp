#include "FeatureSplits.h"

#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

#include <numeric>

using namespace mlir;

namespace tpo {
namespace {

/// 16 bytes of bf16, the alignment that tensor-core GEMMs want of a row.
constexpr int64_t alignedUnit = 8;

/// For a dimension that may be cut anywhere. It depends on nothing else, so an embedding and a head
/// agree on it, even in different plans.
int64_t chooseFreeUnit(int64_t size, int64_t tp) {
  return size % tp != 0 && size % alignedUnit == 0 && size / alignedUnit >= tp ? alignedUnit : 1;
}

std::optional<int64_t> getWrittenUnit(Operation *op) {
  for (const Type type : llvm::concat<Type>(op->getOperandTypes(), op->getResultTypes()))
    if (const std::optional<FeatureSplit> written = getFeatureSplit(type))
      return written->unit;
  return std::nullopt;
}

/// Activations that some op can split only together.
struct Group {
  SmallVector<Value> members;
  /// Their producers and consumers.
  SetVector<Operation *> ops;
};

SmallVector<std::pair<Value, Placement>, 4> placedTensors(Operation *op,
                                                          const Signature &signature) {
  SmallVector<std::pair<Value, Placement>, 4> tensors;
  for (auto [operand, placement] : llvm::zip(op->getOperands(), signature.operands))
    tensors.emplace_back(operand, placement);
  tensors.emplace_back(op->getResult(0), signature.result);
  return tensors;
}

SmallVector<Value, 4> splitActivations(Operation *op, const Signature &signature) {
  SmallVector<Value, 4> values;
  for (auto [value, placement] : placedTensors(op, signature))
    if (placement == Placement::Split1 && isActivation(value.getType()))
      values.push_back(value);
  return values;
}

/// Whether collectives can make up for the differences between `signature` and the op's types.
bool agreesWithLayouts(Operation *op, const Signature &signature) {
  return llvm::all_of(placedTensors(op, signature), [](const auto &tensor) {
    auto [value, placement] = tensor;
    const std::optional<Placement> written = getPlacement(value.getType());
    if (!written || written == placement)
      return true;
    return isActivation(value.getType()) && written != Placement::Split1 &&
           placement != Placement::Split1;
  });
}

/// Ordered by last member. In `a(x) + down(up(x))` that decides `up` before the sum, which `a`
/// alone would have had split at the cost of the pair.
SmallVector<Group> formGroups(func::FuncOp entry) {
  SmallVector<Value> activations;
  for (const Value argument : entry.getArguments())
    if (isActivation(argument.getType()))
      activations.push_back(argument);
  llvm::EquivalenceClasses<Value> classes;
  for (auto op : entry.getOps<ShardingOpInterface>()) {
    if (isActivation(op->getResult(0).getType()))
      activations.push_back(op->getResult(0));
    for (const Signature &signature : op.getShardingRule().signatures) {
      const SmallVector<Value, 4> together = splitActivations(op, signature);
      for (const Value value : together)
        classes.unionSets(together.front(), value);
    }
  }

  llvm::MapVector<Value, Group> groups;
  for (const Value value : llvm::reverse(activations)) {
    Group &group = groups[classes.getOrInsertLeaderValue(value)];
    group.members.push_back(value);
    if (Operation *producer = value.getDefiningOp())
      group.ops.insert(producer);
    group.ops.insert_range(
        llvm::make_filter_range(value.getUsers(), llvm::IsaPred<ShardingOpInterface>));
  }
  return llvm::to_vector(llvm::reverse(llvm::make_second_range(groups)));
}

int64_t getRuleUnit(Operation *op) { return cast<ShardingOpInterface>(op).getShardingRule().unit; }

class Chooser {
public:
  Chooser(func::FuncOp entry, int64_t tp) : entry(entry), tp(tp) {}

  FailureOr<FeatureSplits> run() && {
    for (auto op : entry.getOps<ShardingOpInterface>()) {
      auto &signatures = splits.choices[op].signatures = op.getShardingRule().signatures;
      llvm::erase_if(signatures, [&](const Signature &s) { return !agreesWithLayouts(op, s); });
      if (signatures.empty())
        return reportConflict(op);
    }
    const SmallVector<Group> groups = formGroups(entry);
    for (const Group &group : groups)
      if (failed(splitIfRequired(group)))
        return failure();
    for (const Group &group : groups)
      if (!splits.units.contains(group.members.front()))
        splitIfPossible(group);
    for (auto op : entry.getOps<ShardingOpInterface>())
      if (failed(narrowChoices(op)))
        return failure();
    return std::move(splits);
  }

private:
  static LogicalResult reportConflict(Operation *op) {
    return emitError(op->getLoc(), "'")
           << op->getName()
           << "' has no layout that fits the tensors around it, since only a linear can split or "
              "rejoin features; add one, or change the layouts written in the graph";
  }

  /// Whether each of the op's signatures splits one of `members`.
  bool mustSplit(Operation *op, const DenseSet<Value> &members) {
    return llvm::all_of(splits.choices[op].signatures, [&](const Signature &signature) {
      return llvm::any_of(splitActivations(op, signature),
                          [&](Value value) { return members.contains(value); });
    });
  }

  LogicalResult splitIfRequired(const Group &group) {
    const DenseSet<Value> members(llvm::from_range, group.members);
    bool isRequired = false;
    std::optional<int64_t> unit;
    for (Operation *op : group.ops) {
      if (!mustSplit(op, members))
        continue;
      isRequired = true;
      std::optional<int64_t> required = getWrittenUnit(op);
      if (!required && getRuleUnit(op) > 1)
        required = getRuleUnit(op);
      if (unit && required && unit != required)
        return emitError(op->getLoc(), "'")
               << op->getName() << "' splits features in units of " << *required
               << ", and a later op splits the same features in units of " << *unit
               << "; use one unit";
      if (required)
        unit = required;
    }
    if (!isRequired)
      return success();
    if (!unit)
      unit = chooseFreeUnit(getWidth(group.members.front().getType()), tp);
    for (Operation *op : group.ops)
      if (*unit % getRuleUnit(op) != 0)
        return emitError(op->getLoc(), "'")
               << op->getName() << "' works on runs of " << getRuleUnit(op)
               << " columns, but they are split in units of " << *unit
               << "; make the runs divide the unit";
    for (const Value member : group.members)
      splits.units[member] = *unit;
    return success();
  }

  void splitIfPossible(const Group &group) {
    if (llvm::any_of(group.members, llvm::IsaPred<BlockArgument>))
      return;
    const int64_t width = getWidth(group.members.front().getType());
    int64_t unit = 1;
    for (Operation *op : group.ops)
      unit = std::lcm(unit, getRuleUnit(op));
    // A norm over the whole row leaves one unit. It needs whole rows at any tp, 1 included.
    if (unit > 1 && width / unit < std::max<int64_t>(tp, 2))
      return;
    if (unit == 1)
      unit = chooseFreeUnit(width, tp);

    for (const Value member : group.members)
      splits.units[member] = unit;
    const bool fits = llvm::all_of(group.ops, [&](Operation *op) {
      return llvm::any_of(splits.choices[op].signatures,
                          [&](const Signature &signature) { return keepsSplits(op, signature); });
    });
    if (!fits)
      for (const Value member : group.members)
        splits.units.erase(member);
  }

  /// Whether `signature` splits every activation that is split so far.
  bool keepsSplits(Operation *op, const Signature &signature) const {
    return llvm::all_of(placedTensors(op, signature), [&](const auto &tensor) {
      return tensor.second == Placement::Split1 || !splits.units.contains(tensor.first);
    });
  }

  LogicalResult narrowChoices(Operation *op) {
    FeatureSplits::Choices &choices = splits.choices[op];
    llvm::erase_if(choices.signatures, [&](const Signature &signature) {
      return !keepsSplits(op, signature) ||
             llvm::any_of(splitActivations(op, signature),
                          [&](Value value) { return !splits.units.contains(value); });
    });
    if (choices.signatures.empty())
      return reportConflict(op);
    choices.unit = findUnit(op, choices.signatures.front());
    return success();
  }

  int64_t findUnit(Operation *op, const Signature &signature) const {
    if (const SmallVector<Value, 4> split = splitActivations(op, signature); !split.empty())
      return splits.units.at(split.front());
    // An embedding splits its table, and no activation.
    for (auto [type, placement] : llvm::zip(op->getOperandTypes(), signature.operands))
      if (isWeight(type) && placement == Placement::Split0)
        return getWrittenUnit(op).value_or(
            chooseFreeUnit(cast<ShapedType>(type).getDimSize(0), tp));
    return 1;
  }

  func::FuncOp entry;
  int64_t tp;
  FeatureSplits splits;
};

} // namespace

FailureOr<FeatureSplits> chooseFeatureSplits(func::FuncOp entry, int64_t tp) {
  return Chooser(entry, tp).run();
}

} // namespace tpo
