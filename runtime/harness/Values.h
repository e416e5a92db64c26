#pragma once

#include "harness/Batch.h"
#include "harness/Seeds.h"
#include "harness/backend/Backend.h"

namespace tpo::harness {

class Checkpoint;

/// The gradient of a summed loss. It is not 1, so that a check sees a step that ignores it; nor one
/// over the count of labels, which would take f16 gradients below their range.
constexpr float lossGradient = 0.5F;

/// A rectangle of a whole tensor, and the device memory that is to hold it.
struct Destination {
  plan::Range rows;
  plan::Range columns;
  plan::DType dtype = plan::DType::F32;
  /// Whether values, once rounded to `dtype`, are stored as f32.
  bool widen = false;
  void *data = nullptr;
};

/// What the ranks and the reference are given: the user's values where there are any, and seeded
/// ones elsewhere. The constructor's arguments must outlive it.
class Values {
public:
  Values(const Seeds &seeds, const Checkpoint *checkpoint = nullptr)
      : seeds(seeds), checkpoint(checkpoint) {}

  /// Writes densely. `wholeColumns` is the parameter's own count.
  void fillParameter(Backend &backend, const std::string &name, int64_t wholeColumns,
                     const Destination &destination) const;
  /// Writes what `rank` of `tp` holds of an input, or of an output's gradient. `dtype` is the
  /// plan's, and counts only if the tensor has no type of its own.
  void fillTensor(Backend &backend, const plan::Tensor &tensor, const Batch &batch, int rank,
                  int tp, plan::DType dtype, bool widen, void *data) const;
  /// For an input of ids, labels or row counts.
  [[nodiscard]] std::vector<int32_t> idsOf(const plan::Tensor &input, const Batch &batch) const;

private:
  const Seeds &seeds;
  const Checkpoint *checkpoint;
};

} // namespace tpo::harness
