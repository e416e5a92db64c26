#pragma once

#include "executor/Group.h"
#include "plan/memory/SummedParts.h"

namespace tpo::runtime {

/// Completes the gradients of the parts of weights that several ranks hold; see
/// `plan::Gradient::Summed`. All its work is on the compute lane.
class GradientSum {
public:
  GradientSum(const plan::Plan &plan, Group &group, Kernels &kernels);

  /// Before a backward pass. Every holder has the total of earlier passes, so all but one let go of
  /// it, or the sum would count it again.
  void keepOneCopy(float *const *gradients);
  /// After the pass, when both arenas are free. All holders get the same bits.
  void sum(float *const *gradients, std::span<std::byte> scratch);

private:
  enum class Direction { Pack, Unpack };

  /// Copies between the gradients and `packed`, which stands for `chunk` of all slices end to end.
  void move(Direction direction, const plan::SummedParts &parts, plan::Range chunk,
            float *const *gradients, float *packed);
  /// Replaces `packed` with its sum over the holders.
  void exchange(int holders, float *packed, int64_t floats, int64_t slotBytes);

  const plan::Plan &plan;
  Group &group;
  Kernels &kernels;
  std::vector<plan::SummedParts> partsByHolders;

  // Sized once.
  std::vector<ByteCopy> copies;
  std::vector<Message> messages;
  std::vector<const float *> addends;
};

} // namespace tpo::runtime
