#include "FeatureSplits.h"

#include "SplitGroups.h"
#include "Tpo/TpoOps.h"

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

int64_t getRuleUnit(Operation *op) { return cast<ShardingOpInterface>(op).getShardingRule().unit; }

/// The size that decides how a group can be split. A custom call may split dimensions of several
/// sizes with it, and then every rank needs the same share of each.
struct CommonWidth {
  int64_t divisor = 0;
  bool needsEvenShares = false;
};

CommonWidth findCommonWidth(const SplitGroup &group) {
  const int64_t first = getWidth(group.members.front().getType());
  CommonWidth common{first};
  const auto isMember = [&](Value value) { return llvm::is_contained(group.members, value); };
  for (Operation *op : llvm::make_filter_range(group.ops, llvm::IsaPred<CustomCallOp>))
    for (const Signature &signature : cast<CustomCallOp>(op).getShardingRule().signatures)
      for (auto [value, placement] : placedTensors(op, signature))
        if (splitsFeatures(value.getType(), placement) &&
            llvm::any_of(splitActivations(op, signature), isMember)) {
          const int64_t size =
              cast<ShapedType>(value.getType()).getDimSize(placement == Placement::Split1 ? 1 : 0);
          common = {std::gcd(common.divisor, size), common.needsEvenShares || size != first};
        }
  return common;
}

class Chooser {
public:
  Chooser(func::FuncOp entry, int64_t tp) : entry(entry), tp(tp) {}

  FailureOr<FeatureSplits> run() && {
    for (auto op : entry.getOps<ShardingOpInterface>()) {
      auto &signatures = splits.choices[op].signatures = op.getShardingRule().signatures;
      llvm::erase_if(signatures, [&](const Signature &s) { return !agreesWithLayouts(op, s); });
      if (signatures.empty())
        return reportConflict(op);
      if (op.getShardingRule().prefersSplit)
        insistOnSplit(op, signatures);
    }
    const SmallVector<SplitGroup> groups = formSplitGroups(entry);
    for (const SplitGroup &group : groups)
      if (failed(splitIfRequired(group)))
        return failure();
    splitWhatPays(groups);
    for (auto op : entry.getOps<ShardingOpInterface>())
      if (failed(narrowChoices(op)))
        return failure();
    return std::move(splits);
  }

private:
  /// A group that may be split and need not be.
  struct Option {
    const SplitGroup *group = nullptr;
    int64_t unit = 1;
    double gain = 0;
  };

  static LogicalResult reportConflict(Operation *op) {
    return emitError(op->getLoc(), "'")
           << op->getName()
           << "' has no layout that fits the tensors around it, since only a linear can split or "
              "rejoin features; add one, or change the layouts written in the graph";
  }

  /// Leaves only the signatures that split features, if every rank can have some.
  void insistOnSplit(Operation *op, SmallVectorImpl<Signature> &signatures) const {
    const auto isLeftWhole = [&](const Signature &signature) {
      const SmallVector<Value, 4> split = splitActivations(op, signature);
      return split.empty() || getWidth(split.front().getType()) < tp;
    };
    if (!llvm::all_of(signatures, isLeftWhole))
      llvm::erase_if(signatures, isLeftWhole);
  }

  /// Whether each of the op's signatures splits one of `members`.
  bool mustSplit(Operation *op, const DenseSet<Value> &members) {
    return llvm::all_of(splits.choices[op].signatures, [&](const Signature &signature) {
      return llvm::any_of(splitActivations(op, signature),
                          [&](Value value) { return members.contains(value); });
    });
  }

  LogicalResult splitIfRequired(const SplitGroup &group) {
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
      if (*unit % getRuleUnit(op) != 0 && !trySpanningRanks(op))
        return emitError(op->getLoc(), "'")
               << op->getName() << "' works on runs of " << getRuleUnit(op)
               << " columns, but they are split in units of " << *unit
               << "; make the runs divide the unit";
    for (const Value member : group.members)
      splits.units[member] = *unit;
    return success();
  }

  /// Leaves `op` only the signatures whose splits may cut its runs, if it has any.
  bool trySpanningRanks(Operation *op) {
    auto &signatures = splits.choices[op].signatures;
    llvm::erase_if(signatures, [](const Signature &signature) { return !signature.spansRanks; });
    return !signatures.empty();
  }

  [[nodiscard]] std::optional<Option> findOption(const SplitGroup &group) const {
    if (splits.units.contains(group.members.front()) ||
        llvm::any_of(group.members, llvm::IsaPred<BlockArgument>))
      return std::nullopt;
    const auto [width, needsEvenShares] = findCommonWidth(group);
    int64_t unit = 1;
    for (Operation *op : group.ops)
      unit = std::lcm(unit, getRuleUnit(op));
    // A norm over the whole row leaves one unit, at any tp. It spans ranks only where it must.
    if (width / unit < tp || (unit > 1 && width == unit))
      return std::nullopt;
    if (unit == 1)
      unit = chooseFreeUnit(width, tp);
    if (needsEvenShares && width % (unit * tp) != 0)
      return std::nullopt;

    // Callers rely on the layout of a result, so it must not depend on how wide the input is.
    const bool isReturned = llvm::any_of(group.members, [](Value member) {
      return llvm::any_of(member.getUsers(), llvm::IsaPred<func::ReturnOp>);
    });
    const double gain = isReturned ? std::max(group.gain, 1.0) : group.gain;
    return gain > 0 ? std::optional(Option{&group, unit, gain}) : std::nullopt;
  }

  /// No linear has both sides split, so neighbouring groups compete. Taking them in order gives
  /// Megatron's pairs. Then any group that is worth more than those in its way displaces them.
  void splitWhatPays(ArrayRef<SplitGroup> groups) {
    SmallVector<Option> options;
    for (const SplitGroup &group : groups)
      if (const std::optional<Option> option = findOption(group))
        options.push_back(*option);
    for (const Option &option : options) {
      for (const Value member : option.group->members)
        optionOf[member] = &option;
      trySplit(option);
    }
    for (bool hasImproved = true; std::exchange(hasImproved, false);)
      for (const Option &option : options)
        hasImproved |= !isSplit(option) && tryDisplacing(option);
    optionOf.clear();
  }

  bool tryDisplacing(const Option &option) {
    // Keeps the order's choice in a tie, whatever the rounding.
    constexpr double leastRatio = 1.001;
    double lost = 0;
    SmallVector<const Option *> displaced;
    for (const Option *neighbour : neighboursOf(option))
      if (isSplit(*neighbour)) {
        setSplit(*neighbour, false);
        displaced.push_back(neighbour);
        lost += neighbour->gain;
      }

    double won = 0;
    SmallVector<const Option *> added;
    const auto add = [&](const Option *other) {
      if (isSplit(*other) || !trySplit(*other))
        return;
      added.push_back(other);
      won += other->gain;
    };
    add(&option);
    if (!added.empty())
      for (const Option *loser : displaced)
        llvm::for_each(neighboursOf(*loser), add);
    if (won > leastRatio * lost)
      return true;
    for (const Option *other : added)
      setSplit(*other, false);
    for (const Option *loser : displaced)
      setSplit(*loser, true);
    return false;
  }

  [[nodiscard]] SetVector<const Option *> neighboursOf(const Option &option) const {
    SetVector<const Option *> neighbours;
    for (Operation *op : option.group->ops)
      for (const Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
        if (const Option *other = optionOf.lookup(value); other && other != &option)
          neighbours.insert(other);
    return neighbours;
  }

  [[nodiscard]] bool isSplit(const Option &option) const {
    return splits.units.contains(option.group->members.front());
  }

  void setSplit(const Option &option, bool isOn) {
    for (const Value member : option.group->members)
      if (isOn)
        splits.units[member] = option.unit;
      else
        splits.units.erase(member);
  }

  /// Splits it if all of its ops can do that beside what is split so far.
  bool trySplit(const Option &option) {
    setSplit(option, true);
    const bool fits = llvm::all_of(option.group->ops, [&](Operation *op) {
      return llvm::any_of(splits.choices[op].signatures,
                          [&](const Signature &signature) { return keepsSplits(op, signature); });
    });
    if (!fits)
      setSplit(option, false);
    return fits;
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
    if (getRuleUnit(op) > 1)
      return getWrittenUnit(op).value_or(getRuleUnit(op));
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
  DenseMap<Value, const Option *> optionOf;
};

} // namespace

FailureOr<FeatureSplits> chooseFeatureSplits(func::FuncOp entry, int64_t tp) {
  return Chooser(entry, tp).run();
}

} // namespace tpo
