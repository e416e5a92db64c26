#pragma once

#include "harness/backend/Backend.h"

namespace tpo::timing {

/// Fills 16-bit memory with values near 1 in size. Zeros would draw less power and run faster.
inline void fillRandomly(harness::Backend &backend, plan::DType dtype, void *data, int64_t bytes,
                         float radius = 1.7F) {
  constexpr int64_t columns = 1024;
  backend.forEach(bytes / 2,
                  harness::FillTask{.source = {reinterpret_cast<uintptr_t>(data), 0, radius},
                                    .columns = columns,
                                    .dtype = dtype,
                                    .data = data,
                                    .pitch = columns});
}

} // namespace tpo::timing
