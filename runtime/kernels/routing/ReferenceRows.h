#pragma once

#include "kernels/Reference.h"

namespace tpo::kernels {

inline std::span<float> valuesAt(const ReferenceMatrix &matrix, int64_t row) {
  return matrix.values.subspan(row * matrix.columns, matrix.columns);
}

inline std::span<float> gradsAt(const ReferenceMatrix &matrix, int64_t row) {
  return matrix.grads.subspan(row * matrix.columns, matrix.columns);
}

/// A token's experts, of `count`. Empty if one of them is out of range.
inline std::vector<int64_t> expertsOf(const ReferenceMatrix &routing, int64_t token,
                                      int64_t count) {
  std::vector<int64_t> experts;
  for (const float expert : valuesAt(routing, token)) {
    if (!(expert >= 0 && expert < static_cast<float>(count)))
      return {};
    experts.push_back(static_cast<int64_t>(expert));
  }
  return experts;
}

} // namespace tpo::kernels
