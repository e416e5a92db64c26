// The adapters of a GEMM, with addresses; see `kernels::AdaptedGemm`.
#pragma once

#include "device/GemmCalls.h"
#include "plan/fusion/Adapter.h"

namespace tpo::runtime {

struct AdapterCall {
  struct Part {
    /// Dense, columns.count x ranks.count.
    const void *up = nullptr;
    /// Among the rows of the GEMM's weight, and among the columns of `low`.
    plan::Range columns;
    plan::Range ranks;
  };

  Matrix low;
  /// Dense, with a row for each column of `low`.
  const void *down = nullptr;
  std::array<Part, plan::maxAdapterParts> parts;
  /// 0 for a GEMM with no adapter.
  int partCount = 0;
  float scale = 1;

  void add(const void *up, int64_t columns, int64_t ranks) {
    const Part last = partCount == 0 ? Part() : parts[partCount - 1];
    parts[partCount++] = {up, {last.columns.end(), columns}, {last.ranks.end(), ranks}};
  }
};

} // namespace tpo::runtime
