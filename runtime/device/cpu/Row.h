#pragma once

#include "device/cpu/Elements.h"

namespace tpo::runtime::cpu {

/// Calls `visit(stretch, column)` for each stretch of a row's `values` that is unbroken in memory.
template <typename Visit>
void forEachStretch(std::span<float> values, Interleaving interleaving, const Visit &visit) {
  const size_t length = interleaving.gap == 0 ? values.size() : interleaving.columns;
  for (size_t first = 0; first < values.size(); first += length)
    visit(values.subspan(first, length),
          static_cast<int64_t>(first + (first / length * interleaving.gap)));
}

/// Room for one row in f32. What `load` returns is valid until the next load.
class Row {
public:
  Row(Elements elements, int64_t maxColumns) : elements(elements), storage(maxColumns) {}

  void reserve(size_t columns) { storage.resize(std::max(storage.size(), columns)); }

  /// Empty if `vector` is null.
  std::span<float> load(const void *vector, int64_t count) {
    const std::span<float> values = std::span(storage).first(vector ? count : 0);
    elements.load(vector, values);
    return values;
  }
  /// Empty if `matrix` is absent.
  std::span<float> load(const Matrix &matrix, int64_t row, Interleaving interleaving = {}) {
    const std::span<float> values = std::span(storage).first(matrix.data ? matrix.columns : 0);
    forEachStretch(values, interleaving, [&](std::span<float> stretch, int64_t column) {
      elements.load(elements.at(matrix, row, column), stretch);
    });
    return values;
  }

private:
  Elements elements;
  std::vector<float> storage;
};

/// Calls `visit(row)` with a run of one row, for each row of `runs`.
template <typename Visit>
void forEachRow(std::span<const RowRun> runs, const Visit &visit) {
  for (const RowRun &run : runs)
    for (int64_t row = 0; row < run.rows; ++row)
      visit(RowRun{run.inputRow + row, run.outputRow + row, run.token + row, 1});
}

/// An empty addend adds nothing.
inline void add(std::span<const float> addend, float *sum) {
  for (const float value : addend)
    *sum++ += value;
}

/// An empty list of factors changes nothing.
inline void multiply(std::span<const float> factors, float *product) {
  for (const float factor : factors)
    *product++ *= factor;
}

inline void scale(std::span<float> values, float factor) {
  for (float &value : values)
    value *= factor;
}

/// A row of a matrix that is f32 whatever the plan's type.
inline float *floatsAt(const Matrix &matrix, int64_t row) {
  return static_cast<float *>(matrix.data) + (row * matrix.pitch);
}

} // namespace tpo::runtime::cpu
