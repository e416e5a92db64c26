// What the parts of `validate` share.
#pragma once

#include "plan/fusion/Fusion.h"
#include "plan/validate/Fault.h"

#include <string_view>

namespace tpo::plan::rules {

/// A place in the plan, such as "function region0, variant 1", which opens each message.
class Place {
public:
  template <typename... Pieces>
  explicit Place(const Pieces &...pieces) : where{concat(pieces...)} {}

  template <typename... Pieces>
  [[nodiscard]] Place inside(const Pieces &...pieces) const {
    Place inner = *this;
    inner.where.message += concat(", ", pieces...);
    return inner;
  }

  /// Has a fault here, or anywhere inside, carry this index.
  [[nodiscard]] Place at(int Fault::*level, size_t index) && {
    where.*level = static_cast<int>(index);
    return std::move(*this);
  }

  template <typename... Pieces>
  [[noreturn]] void fail(const Pieces &...cause) const {
    Fault fault = where;
    fault.message += concat(": ", cause...);
    throw FaultError(std::move(fault));
  }

  template <typename... Pieces>
  void require(bool holds, const Pieces &...cause) const {
    if (!holds)
      fail(cause...);
  }

  void requireWithin(std::string_view what, int64_t value, int64_t least, int64_t most) const;
  void requireCount(std::string_view what, size_t count, int64_t least, int64_t most) const;
  void requireIndex(std::string_view what, int index, size_t count) const;
  void requireName(std::string_view name) const;
  void requireEpsilon(double epsilon) const;
  /// A `rotaryDim` of 0 is the whole head.
  void requireRotary(double base, int64_t headDim, int64_t rotaryDim,
                     const RotaryScaling &scaling) const;
  /// Of attention, where 0 stands for the default of each.
  void requireScores(double scale, double softCap) const;
  /// Ranks that held copies of a unit would each count it.
  void requireNoCopies(std::string_view what, const Extent &extent, int tp) const;

private:
  /// Its message is the name of the place.
  Fault where;
};

Place placeOf(const Place &place, const Variant &variant, int step);

/// The size of the parts together, over all ranks.
int64_t totalSize(const std::vector<Extent> &parts);

/// `buffer` counts the function's arguments first, and must be in range.
const Shape &shapeOf(const Function &function, const Variant &variant, int buffer);

void checkShape(const Place &place, const Shape &shape, int tp);
void checkShape(const Place &place, const WeightShape &shape, int tp);
/// For a shape that passes between calls, which no inbox does.
void checkPassedShape(const Place &place, const Shape &shape, int tp);
void checkPlacement(const Place &place, const Plan &plan, Arena arena, int64_t offsetBytes,
                    int64_t bytes);

// Each of these relies on the ones before it.
void checkTensors(const Plan &plan);
void checkWeights(const Plan &plan);
void checkSteps(const Place &place, const Plan &plan, const Function &function,
                const Variant &variant);
void checkGroups(const Place &place, const Plan &plan, const Function &function,
                 const Variant &variant);
void checkMultiGemm(const Place &place, const Plan &plan, const Function &function,
                    const Variant &variant, const FusedGroup &group);
void checkBlockTurns(const Place &place, const Variant &variant);
void checkCalls(const Plan &plan);
void checkGradients(const Plan &plan);
void checkReference(const Plan &plan, const Graph &graph);
/// Both have passed all of the above.
void checkFlow(const Plan &plan, const Plan &flow);

} // namespace tpo::plan::rules
