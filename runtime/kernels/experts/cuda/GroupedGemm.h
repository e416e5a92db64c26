// Products with a matrix for each expert. The counts of their rows stay on the device, so the host
// launches the same kernels for every routing.
#pragma once

#include "device/cuda/Queue.h"
#include "kernels/experts/Experts.h"

namespace tpo::runtime::cuda {

/// 16-bit rows, one for each slot. Slot `s` of token `t` has the number `t * slots + s`.
struct SlotRows {
  /// `buffer` holds slots of `columns`, or one such run for all of a token's. It may be absent.
  static SlotRows of(const Matrix &buffer, int64_t columns) {
    return {static_cast<uint16_t *>(buffer.data), buffer.pitch,
            buffer.columns == columns ? 0 : columns, static_cast<int>(columns),
            cuda::isWide(buffer) && columns % wideLanes == 0};
  }

  uint16_t *data;
  int64_t tokenPitch;
  int64_t slotPitch;
  int columns;
  bool isWide;
};

/// The slots of each of the rank's experts.
struct SlotGroups {
  /// Those of expert `e` are `order[starts[e]]` up to `order[starts[e + 1]]`, rising.
  int32_t *starts;
  int32_t *order;
  int firstExpert;
  int experts;
  /// Of one token.
  int slots;
  int tokens;
};

class GroupedGemms {
public:
  /// Loads the kernels.
  explicit GroupedGemms(plan::DType dtype);

  /// Fills the groups' two arrays.
  void sort(const Matrix &routing, const SlotGroups &groups, Queue queue) const;
  /// output = input * weight^T + bias, or with `transposes` input * weight. The bias may be null.
  void multiply(const SlotGroups &groups, const SlotRows &input, const void *weight,
                const void *bias, bool transposes, const SlotRows &output, Queue queue) const;
  /// gradient += outputGrad^T * input. An input with no data is a column of ones.
  void addProduct(const SlotGroups &groups, const SlotRows &outputGrad, const SlotRows &input,
                  float *gradient, Queue queue) const;

private:
  plan::DType dtype;
  int64_t residentBlocks;
};

} // namespace tpo::runtime::cuda
