#include "plan/validate/Rules.h"

#include "plan/Limits.h"
#include "plan/Plan.h"

#include <cmath>
#include <limits>
#include <utility>

namespace tpo::plan::rules {
namespace {

void checkExtent(const Place &place, const Extent &extent, int tp) {
  place.requireWithin("an extent's size", extent.size, 1, limits::width);
  if (!extent.isSplit())
    return;
  place.require(extent.unit > 0 && extent.size % extent.unit == 0, "an extent of ", extent.size,
                " is not a whole number of units of ", extent.unit);
  const int64_t units = extent.size / extent.unit;
  place.require(units >= tp || tp % units == 0, units, " units can be neither split nor copied ",
                "evenly over tp=", tp);
}

void checkParts(const Place &place, const std::vector<Extent> &parts, int64_t groups, int tp) {
  place.requireCount("parts", parts.size(), 1, limits::parts);
  for (const Extent &part : parts)
    checkExtent(place, part, tp);
  place.requireWithin("the parts' total size", totalSize(parts), 1, limits::width);
  place.requireWithin("groups", groups, 1, limits::width);
  if (groups == 1)
    return;
  for (const Extent &part : parts)
    place.require(part.holders(tp) == 1 &&
                      part.size % (groups * tp * std::max<int64_t>(part.unit, 1)) == 0,
                  "a part of ", part.size, " cannot be dealt evenly to ", groups,
                  " groups on each of ", tp, " ranks");
}

} // namespace

void Place::requireWithin(std::string_view what, int64_t value, int64_t least, int64_t most) const {
  require(least <= value && value <= most, what, " is ", value, ", but must be from ", least,
          " to ", most);
}

void Place::requireCount(std::string_view what, size_t count, int64_t least, int64_t most) const {
  require(std::cmp_less_equal(least, count) && std::cmp_less_equal(count, most), "there are ",
          count, " ", what, ", but there must be from ", least, " to ", most);
}

void Place::requireIndex(std::string_view what, int index, size_t count) const {
  require(index >= 0 && std::cmp_less(index, count), what, " ", index,
          " does not exist; the count is ", count);
}

void Place::requireName(std::string_view name) const {
  requireCount("bytes in a name", name.size(), 0, limits::nameBytes);
}

void Place::requireEpsilon(double epsilon) const {
  require(std::isfinite(epsilon) && epsilon >= 0, "epsilon is ", epsilon,
          ", but must be finite and not negative");
}

void Place::requireScores(double scale, double softCap) const {
  for (const auto &[key, value] : {std::pair("scale", scale), std::pair("soft_cap", softCap)})
    require(value == 0 || (value >= std::numeric_limits<float>::min() &&
                           value <= std::numeric_limits<float>::max()),
            key, " is ", value, ", but must be a positive number that f32 can hold");
}

void Place::requireRotary(double base, int64_t headDim, int64_t rotaryDim,
                          const RotaryScaling &scaling) const {
  const auto requireAbove = [&](const char *key, double value, double least) {
    require(std::isfinite(value) && value > least, key, " is ", value,
            ", but must be finite and above ", least);
  };
  using Kind = RotaryScaling::Kind;
  // Yarn divides by the base's logarithm.
  requireAbove("rotary_base", base, scaling.kind == Kind::Yarn ? 1 : 0);
  require(headDim % 2 == 0, "rotation needs an even head_dim, not ", headDim);
  require(rotaryDim >= 0 && rotaryDim <= headDim && rotaryDim % 2 == 0, "rotary_dim is ", rotaryDim,
          ", but must be even and at most head_dim, ", headDim);
  require(scaling.kind != Kind::None || scaling == RotaryScaling{},
          "a scaling of kind none has no settings");
  requireAbove("factor", scaling.factor, 0);
  requireAbove("low_freq_factor", scaling.lowFreqFactor, 0);
  requireAbove("high_freq_factor", scaling.highFreqFactor, scaling.lowFreqFactor);
  requireAbove("beta_fast", scaling.betaFast, 0);
  requireAbove("beta_slow", scaling.betaSlow, 0);
  requireAbove("attention_factor", scaling.attentionFactor, 0);
  if (scaling.kind == Kind::Llama3 || scaling.kind == Kind::Yarn)
    requireWithin("original_positions", scaling.originalPositions, 1, limits::tokens);
  const int64_t pairs = (rotaryDim == 0 ? headDim : rotaryDim) / 2;
  require(std::ssize(scaling.frequencies) == (scaling.kind == Kind::Listed ? pairs : 0),
          "the scaling lists ", scaling.frequencies.size(), " frequencies; one of kind listed has ",
          pairs, ", and any other has none");
  for (const double frequency : scaling.frequencies)
    require(std::isfinite(static_cast<float>(frequency)), "a frequency of ", frequency,
            " is not finite as an f32");
}

void Place::requireNoCopies(std::string_view what, const Extent &extent, int tp) const {
  require(!extent.isSplit() || extent.holders(tp) == 1, what, " has fewer units than tp=", tp);
}

const Shape &shapeOf(const Function &function, const Variant &variant, int buffer) {
  const int64_t local = buffer - std::ssize(function.arguments);
  return local < 0 ? function.arguments[buffer].shape : variant.buffers[local].shape;
}

int64_t totalSize(const std::vector<Extent> &parts) {
  int64_t total = 0;
  for (const Extent &part : parts)
    total += part.size;
  return total;
}

void checkShape(const Place &place, const Shape &shape, int tp) {
  checkParts(place, shape.parts, shape.groups, tp);
}

void checkShape(const Place &place, const WeightShape &shape, int tp) {
  checkParts(place, shape.parts, shape.groups, tp);
  checkExtent(place, shape.columns, tp);
}

void checkPassedShape(const Place &place, const Shape &shape, int tp) {
  checkShape(place, shape, tp);
  place.require(!isInbox(shape.space), "an inbox cannot pass between calls");
}

void checkPlacement(const Place &place, const Plan &plan, Arena arena, int64_t offsetBytes,
                    int64_t bytes) {
  const int64_t arenaBytes = arena == Arena::Shared ? plan.sharedBytes : plan.scratchBytes;
  place.require(offsetBytes >= 0 && offsetBytes <= arenaBytes - bytes, "its range of ", bytes,
                " bytes at offset ", offsetBytes, " leaves the ", toString(arena), " buffer of ",
                arenaBytes, " bytes");
  place.require(offsetBytes % bufferAlignmentBytes == 0, "offset ", offsetBytes,
                " is not a multiple of ", bufferAlignmentBytes);
}

} // namespace tpo::plan::rules
