#include "harness/Memory.h"

#include "harness/Reference.h"
#include "plan/Error.h"

#include <iomanip>

namespace tpo::harness {
namespace {

constexpr double mebibyte = 0x1p20;
constexpr double gibibyte = 0x1p30;
/// An allowance for each rank's library handles and kernel workspaces.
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

/// The copies of the outputs that a session brings to the host.
double downloadedBytes(const plan::Plan &plan, bool isChecked) {
  double bytes = 0;
  for (const int index : plan.tensorsWith(plan::Tensor::Role::Output)) {
    const plan::Tensor &tensor = plan.tensors[index];
    const int copies = tensor.shape.space == plan::RowSpace::Shard ? 1 : plan.tp;
    bytes += static_cast<double>(plan.bytesOf(tensor)) * copies;
  }
  // A check adds a rerun's, and later the reference's in f32.
  return isChecked ? 3 * bytes : bytes;
}

Need needOf(const plan::Plan &plan, tpo_device_t device, bool isChecked) {
  const bool isCpu = device == TPO_DEVICE_CPU;
  Need need;
  for (int rank = 0; rank < plan.tp; ++rank) {
    need.fixedBytes +=
        static_cast<double>(plan.weightBytesOn(rank)) + (isCpu ? cpuKernelBytes : cudaKernelBytes);
    need.tokenBytes += static_cast<double>(plan.scratchBytes + plan.sharedBytes);
    for (const plan::Tensor &tensor : plan.tensors)
      if (tensor.role != plan::Tensor::Role::Temporary)
        need.tokenBytes += static_cast<double>(plan.bytesOf(tensor));
  }
  if (isCpu)
    need.tokenBytes += downloadedBytes(plan, isChecked);
  if (isChecked) {
    const ReferenceMemory reference = referenceMemory(referenceOf(plan));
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

void requireMemory(const plan::Plan &plan, tpo_device_t device, bool isChecked, int64_t freeBytes) {
  const Need need = needOf(plan, device, isChecked);
  const auto available = static_cast<double>(freeBytes);
  if (need.fixedBytes + need.tokenBytes <= available)
    return;

  const double capacity = std::floor(capacityMargin * static_cast<double>(plan.maxTokens) *
                                     (available - need.fixedBytes) / need.tokenBytes);
  const std::string remedy =
      capacity >= 1 ? concat("compile with --max-tokens ", static_cast<int64_t>(capacity))
                    : concat(inGibibytes(need.fixedBytes),
                             " of that is needed at any capacity, so compile with fewer --layers");
  throw Error(ErrorKind::OutOfMemory, "running all ranks of this tp=", plan.tp, " plan",
              isChecked ? " and its check" : "", " takes ",
              inGibibytes(need.fixedBytes + need.tokenBytes), " of memory, but ",
              device == TPO_DEVICE_CPU ? "this machine" : "the GPU", " has ",
              inGibibytes(available), " free; ", remedy);
}

} // namespace tpo::harness
