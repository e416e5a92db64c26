#include "harness/Memory.h"

#include "harness/Model.h"
#include "harness/reference/Reference.h"
#include "plan/memory/Footprint.h"
#include "support/Error.h"

#include <iomanip>

namespace tpo::harness {
namespace {

constexpr double mebibyte = 0x1p20;
constexpr double gibibyte = 0x1p30;
/// An allowance for each rank's library handles, beside what the plan counts.
constexpr double cpuKernelBytes = 8 * mebibyte;
constexpr double cudaKernelBytes = 128 * mebibyte;
/// The compiler's layout is only nearly proportional to the capacity.
constexpr double capacityMargin = 0.95;

/// In doubles, since a plan at its limits times its ranks would overflow int64.
struct Need {
  double fixedBytes = 0;
  /// At the plan's capacity.
  double tokenBytes = 0;
};

/// The copies that a session brings to the host.
Need downloadsOf(const plan::Plan &plan) {
  Need need;
  for (const plan::Tensor *tensor : resultTensorsOf(plan)) {
    const int copies = tensor->shape.space == plan::RowSpace::Shard ? 1 : plan.tp;
    need.tokenBytes += static_cast<double>(plan.bytesOf(*tensor)) * copies;
  }
  need.fixedBytes = static_cast<double>(plan.gradientBytesOn(0)) * plan.tp;
  return need;
}

Need needOf(const plan::Plan &plan, tpo_device_t device, bool isChecked) {
  const bool isCpu = device == TPO_DEVICE_CPU;
  const plan::Footprint rank = plan::footprintOf(plan);
  const auto parameterBytes = static_cast<double>(rank.weightBytes + rank.gradientBytes);
  Need need{plan.tp * (parameterBytes + (isCpu ? cpuKernelBytes : cudaKernelBytes)),
            plan.tp * (static_cast<double>(predictedBytes(plan, device)) - parameterBytes)};
  if (isCpu) {
    // A check adds a rerun's, and later those of an exact and a rounded reference. These are in
    // f32, as only the gradients are already.
    const Need downloads = downloadsOf(plan);
    need.fixedBytes += (isChecked ? 3 : 1) * downloads.fixedBytes;
    need.tokenBytes += (isChecked ? 5 : 1) * downloads.tokenBytes;
  }
  if (isChecked) {
    const ReferenceMemory reference = referenceMemory(plan);
    need.fixedBytes += static_cast<double>(reference.fixedBytes);
    need.tokenBytes +=
        static_cast<double>(reference.bytesPerToken) * static_cast<double>(plan.maxTokens);
  }
  return need;
}

std::string inGibibytes(double bytes) {
  return concat(std::fixed, std::setprecision(1), bytes / gibibyte, " GiB");
}

} // namespace

int64_t predictedBytes(const plan::Plan &plan, tpo_device_t device) {
  const plan::Footprint footprint = plan::footprintOf(plan);
  return footprint.totalBytes() - (device == TPO_DEVICE_CPU ? footprint.kernelBytes : 0);
}

void requireMemory(const plan::Plan &plan, tpo_device_t device, int64_t tokens, bool isChecked,
                   int64_t freeBytes) {
  const bool isCpu = device == TPO_DEVICE_CPU;
  const Need need = needOf(plan, device, isChecked);
  const double bytesPerToken = need.tokenBytes / static_cast<double>(plan.maxTokens);
  const double bytes =
      need.fixedBytes + (bytesPerToken * static_cast<double>(isCpu ? tokens : plan.maxTokens));
  const auto available = static_cast<double>(freeBytes);
  if (bytes <= available)
    return;

  const double fitting = std::floor(capacityMargin * (available - need.fixedBytes) / bytesPerToken);
  const std::string remedy =
      fitting >= 1 ? concat(isCpu ? "use batches of at most " : "compile with --max-tokens ",
                            static_cast<int64_t>(fitting), isCpu ? " tokens" : "")
                   : concat(inGibibytes(need.fixedBytes),
                            " of that is needed for any batch, so compile with fewer --layers");
  throw Error(ErrorKind::OutOfMemory, "running all ranks of this tp=", plan.tp, " plan",
              isChecked ? " and its check" : "", " takes ", inGibibytes(bytes), " of memory, but ",
              isCpu ? "this machine" : "the GPU", " has ", inGibibytes(available), " free; ",
              remedy);
}

} // namespace tpo::harness
