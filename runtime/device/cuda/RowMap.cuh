#pragma once

#include "device/Matrix.h"
#include "plan/Limits.h"

#include <bit>
#include <span>

namespace tpo::runtime::cuda {

/// Numbers the rows of a few runs from 0.
struct RowMap {
  static constexpr size_t capacity = plan::limits::runs;

  struct Place {
    int inputRow;
    int outputRow;
    int token;
  };

  explicit RowMap(std::span<const RowRun> runs)
      : firstStride(static_cast<int>(std::bit_ceil(std::min(runs.size(), capacity)) / 2)) {
    for (size_t index = 0; index < capacity; ++index) {
      const RowRun run = index < runs.size() ? runs[index] : RowRun{};
      shifts[index] = {static_cast<int>(run.inputRow - rows),
                       static_cast<int>(run.outputRow - rows), static_cast<int>(run.token - rows)};
      rows += static_cast<int>(run.rows);
      ends[index] = rows;
    }
  }

  __device__ Place operator[](int row) const {
    int run = 0;
    for (int stride = firstStride; stride > 0; stride /= 2)
      run += row >= ends[run + stride - 1] ? stride : 0;
    const Place &shift = shifts[run];
    return {row + shift.inputRow, row + shift.outputRow, row + shift.token};
  }

  /// Of the binary search.
  int firstStride;
  int rows = 0;
  int ends[capacity];
  Place shifts[capacity];
};

template <typename Launch>
void forEachRowMap(std::span<const RowRun> runs, Launch &&launch) {
  for (size_t first = 0; first < runs.size(); first += RowMap::capacity)
    launch(RowMap(runs.subspan(first)));
}

} // namespace tpo::runtime::cuda
