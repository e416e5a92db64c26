#include "plan/check/Contributions.h"

#include "plan/check/Violation.h"

#include <map>

namespace tpo::plan::check {
namespace {

/// What one call adds to one weight's gradient. Every rank does the same, so rank 0 stands for all.
class Tally {
public:
  Tally(const Variant &variant, int tp, WeightIndex weight)
      : variant(variant), tp(tp), weight(weight), counts(variant.blocks.size() * tp) {}

  void add(int step, const Ordering &ordering) {
    if (lastStep && *lastStep != step && !ordering.precedes({*lastStep, 0}, {step, 0}))
      throw Violation::between(step, *lastStep, "race: it adds to the gradient of weight ", weight,
                               " while ", describeStep(variant, *lastStep),
                               " may still be adding to it");
    lastStep = step;

    const Rows rows = variant.steps[step].rows;
    for (int piece = 0; piece < std::ssize(counts); ++piece)
      if ((rows.block == Rows::allBlocks || rows.block == piece / tp) &&
          (rows.shard == Rows::allShards || rows.shard == piece % tp))
        ++counts[piece];
  }

  /// Each use of the weight in the model adds all rows, or all of the rank's own. So own pieces
  /// have one count, and the other pieces have one that is no higher.
  void requireWhole() const {
    for (int piece = 0; piece < std::ssize(counts); ++piece) {
      const bool isOwn = piece % tp == 0;
      const int model = isOwn ? 0 : 1;
      if (counts[piece] != counts[model])
        throw uneven(piece, model);
      if (counts[piece] > counts[0])
        throw uneven(piece, 0);
    }
  }

private:
  [[nodiscard]] Violation uneven(int piece, int other) const {
    const auto describe = [&](int each) {
      return concat("block ", each / tp, " of shard ", each % tp, " ", counts[each],
                    counts[each] == 1 ? " time" : " times");
    };
    return Violation(Violation::noStep, "the gradient of weight ", weight, " takes ",
                     describe(piece), ", but ", describe(other));
  }

  const Variant &variant;
  int tp;
  WeightIndex weight;
  std::optional<int> lastStep;
  /// By block, then by the shard's distance.
  std::vector<int> counts;
};

} // namespace

void requireWholeGradients(const Variant &variant, int tp, const Ordering &ordering,
                           std::span<const Operands> operands) {
  std::map<WeightIndex, Tally> tallies;
  for (int step = 0; step < std::ssize(operands); ++step)
    for (const Contribution &contribution : operands[step].contributions)
      tallies.try_emplace(contribution.weight, variant, tp, contribution.weight)
          .first->second.add(step, ordering);
  for (const auto &[weight, tally] : tallies)
    tally.requireWhole();
}

} // namespace tpo::plan::check
