// Lane assignment on the plan's own structures, so that --tpo-choose-schedule can try hundreds of
// candidates without building IR for each.
#pragma once

#include "plan/Window.h"
#include "tpo/Simulator/Simulator.h"

namespace tpo {

/// What is needed to time a variant. Of the plan, only the scalar fields are read.
struct CostModel {
  const Cluster &cluster;
  const plan::Plan &plan;
  const plan::Function &function;

  /// One call on `tokens` rows, dealt evenly.
  [[nodiscard]] Timing time(const plan::Variant &variant, int64_t tokens) const;
  /// The first window of such a call.
  [[nodiscard]] plan::Window evenWindow(int64_t tokens) const;
};

/// How much the time on a machine that is as bad as `Cluster::doubt` says counts in a choice.
constexpr double doubtWeight = 0.25;

/// A quick search serves to rank candidates. What is emitted comes from a full one.
enum class Effort : uint8_t { Quick, Full };

struct LaneAssignment {
  plan::Variant variant;
  /// For each of its steps, the index that it had before.
  std::vector<int> origins;
  /// At the variant's largest token count.
  Timing timing;
};

/// Takes a variant whose steps are all on one lane, with the complete dependence graph in their
/// `after` edges. Gives each step its lane, finds an order that is fast at the
/// variant's largest token count, and drops each edge, wait and signal that others imply. The GEMMs
/// of a fused variant are joined into groups, unless `whyNotFusable` gives a reason. Beside weight
/// gradients, a kernel's steps may be merged into one.
LaneAssignment assignLanes(const CostModel &model, const plan::Variant &variant,
                           Effort effort = Effort::Full);

/// No order of such a variant beats its own kernels or transfers, and timing those costs far less
/// than finding one.
double leastMicros(const CostModel &model, const plan::Variant &variant);

constexpr const char *inputGradientsNotFusable =
    "the fused kernel does not compute input gradients";

/// Why the variant's GEMMs cannot be fused, as a clause for a message.
std::optional<std::string> whyNotFusable(const CostModel &model, const plan::Variant &variant);

} // namespace tpo
