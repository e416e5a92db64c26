#pragma once

#include "plan/Plan.h"

#include <functional>
#include <span>

namespace tpo::harness {

/// What one rank holds of an output or a gradient, copied to the host.
struct Slice {
  plan::DType dtype = plan::DType::F32;
  /// Where it lies in the whole tensor. The column ranges are stored side by side.
  plan::Range rows;
  std::vector<plan::Range> columns;
  std::vector<std::byte> bytes;

  /// Writes its columns of `token`'s row to their places in `wholeRow`.
  void readRow(int64_t token, std::span<float> wholeRow) const;
  bool operator==(const Slice &) const = default;
};

/// Every rank's slice of one output or gradient, in rank order.
using Output = std::vector<Slice>;

/// A whole dense tensor on the host.
struct HostMatrix {
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<float> values;

  void add(std::span<const float> addend) {
    std::ranges::transform(values, addend, values.begin(), std::plus());
  }
};

/// Puts the slices together. Where ranks hold copies, the last rank's is kept.
HostMatrix assemble(const Output &output);
/// Only these rows, into the start of `values`.
void assemble(const Output &output, plan::Range rows, std::span<float> values);

} // namespace tpo::harness
