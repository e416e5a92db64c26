#include "MemoryCheck.h"

#include "plan/memory/Footprint.h"
#include "support/Error.h"

#include "llvm/ADT/bit.h"
#include "llvm/Support/FormatVariadic.h"

namespace tpo {
namespace {

std::string inGiB(int64_t bytes) {
  return llvm::formatv("{0:F1} GiB", static_cast<double>(bytes) / (1 << 30));
}

} // namespace

std::optional<std::string> checkMemory(const plan::Plan &plan, const Cluster &cluster) {
  const plan::Footprint use = plan::footprintOf(plan);
  if (use.totalBytes() <= cluster.usableBytes())
    return std::nullopt;
  const int64_t fixedBytes = use.weightBytes + use.gradientBytes;
  const int64_t activationBytes = use.totalBytes() - fixedBytes;
  const char *weights = plan.isTraining() ? "weights and gradients" : "weights";
  const std::string gpu =
      concat("and a GPU of ", cluster.name, " has ", inGiB(cluster.usableBytes()), " free");

  // Activations grow in step with the capacity. The margin is for a smaller plan that picks a
  // schedule with more buffers.
  constexpr double margin = 0.9;
  const auto fitting =
      static_cast<int64_t>(margin * static_cast<double>(plan.maxTokens) *
                           static_cast<double>(cluster.usableBytes() - fixedBytes) /
                           static_cast<double>(activationBytes));
  if (fitting < 1)
    return concat("the ", weights, " take ", inGiB(fixedBytes), " a rank at tp=", plan.tp, ", ",
                  gpu, "; use a larger --tp or fewer --layers",
                  plan.isTraining() ? ", or --freeze" : "");
  const int64_t grain = std::max<int64_t>(1, llvm::bit_floor<uint64_t>(fitting) / 16);
  return concat("the plan needs ", inGiB(fixedBytes), " of ", weights, " and ",
                inGiB(activationBytes), " of activations a rank for ", plan.maxTokens, " tokens, ",
                gpu, "; --max-tokens ", fitting / grain * grain, " would fit",
                plan.isTraining() ? ", and --regather or --recompute may" : "");
}

} // namespace tpo
