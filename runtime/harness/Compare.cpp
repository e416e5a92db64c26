#include "harness/Compare.h"

#include <cmath>
#include <limits>

namespace tpo::harness {
namespace {

struct Squares {
  double error = 0;
  double expected = 0;
};

double ratio(double errorSquares, double expectedSquares) {
  if (errorSquares == 0)
    return 0;
  const double value = std::sqrt(errorSquares / expectedSquares);
  return std::isnan(value) ? std::numeric_limits<double>::infinity() : value;
}

void addRows(const Slice &slice, const HostMatrix &expected, std::span<Squares> rows) {
  std::vector<float> actual(expected.columns);
  for (int64_t token = slice.rows.begin; token < slice.rows.end(); ++token) {
    slice.readRow(token, actual);
    Squares sums = rows[token];
    for (const plan::Range part : slice.columns) {
      for (int64_t column = part.begin; column < part.end(); ++column) {
        const double wanted = expected.values[(token * expected.columns) + column];
        const double error = actual[column] - wanted;
        sums.error += error * error;
        sums.expected += wanted * wanted;
      }
    }
    rows[token] = sums;
  }
}

Comparison compareTogether(std::span<const Slice> slices, const HostMatrix &expected) {
  std::vector<Squares> rows(expected.rows);
  for (const Slice &slice : slices)
    addRows(slice, expected, rows);

  Squares total;
  int64_t comparedRows = 0;
  for (const Squares &row : rows) {
    total.error += row.error;
    total.expected += row.expected;
    comparedRows += row.expected > 0 ? 1 : 0;
  }
  const double averageRow =
      total.expected / static_cast<double>(std::max<int64_t>(comparedRows, 1));
  Comparison result{ratio(total.error, total.expected)};
  for (int64_t row = 0; row < expected.rows; ++row)
    result.merge({0, ratio(rows[row].error, std::max(rows[row].expected, averageRow)), row});
  return result;
}

} // namespace

void Comparison::merge(const Comparison &other) {
  relativeError = std::max(relativeError, other.relativeError);
  if (other.rowError > rowError) {
    rowError = other.rowError;
    worstRow = other.worstRow;
  }
}

Comparison compare(std::span<const Slice> slices, const HostMatrix &expected) {
  const bool areCopies = std::ranges::all_of(slices, [&](const Slice &slice) {
    return slice.rows == slices.front().rows && slice.columns == slices.front().columns;
  });
  if (!areCopies)
    return compareTogether(slices, expected);
  Comparison worst;
  for (const Slice &copy : slices)
    worst.merge(compareTogether({&copy, 1}, expected));
  return worst;
}

} // namespace tpo::harness
