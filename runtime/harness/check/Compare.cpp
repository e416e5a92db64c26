#include "harness/check/Compare.h"

#include "harness/Model.h"

#include <cmath>
#include <limits>

namespace tpo::harness {
namespace {

/// Below this share of the usual size, a gradient is taken for the reference's own rounding.
constexpr double vanishingShare = 1e-4;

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

void addRows(const Slice &slice, const HostMatrix &expected, double leastSquare,
             std::span<Squares> rows) {
  std::vector<float> actual(expected.columns);
  for (int64_t token = slice.rows.begin; token < slice.rows.end(); ++token) {
    slice.readRow(token, actual);
    Squares sums = rows[token];
    for (const plan::Range part : slice.columns) {
      for (int64_t column = part.begin; column < part.end(); ++column) {
        const double wanted = expected.values[(token * expected.columns) + column];
        const double error = actual[column] - wanted;
        sums.error += error * error;
        sums.expected += std::max(wanted * wanted, leastSquare);
      }
    }
    rows[token] = sums;
  }
}

Comparison compareTogether(std::span<const Slice> slices, const HostMatrix &expected,
                           double leastSquare) {
  std::vector<Squares> rows(expected.rows);
  for (const Slice &slice : slices)
    addRows(slice, expected, leastSquare, rows);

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

double meanSquareOf(const HostMatrix &matrix) {
  double sum = 0;
  for (const double value : matrix.values)
    sum += value * value;
  return sum / static_cast<double>(matrix.values.size());
}

void allowForVanishing(std::span<Expected> gradients) {
  std::vector<double> meanSquares;
  double usual = 0;
  for (const Expected &gradient : gradients)
    usual += meanSquares.emplace_back(meanSquareOf(gradient.values)) /
             static_cast<double>(gradients.size());
  for (size_t index = 0; index < gradients.size(); ++index)
    if (meanSquares[index] < vanishingShare * vanishingShare * usual)
      gradients[index].leastSquare = usual;
}

Comparison worstOf(std::span<const Output> actual, std::span<const Expected> expected) {
  Comparison worst;
  for (size_t index = 0; index < expected.size(); ++index)
    worst.merge(expected[index].compareWith(actual[index]));
  return worst;
}

} // namespace

void Comparison::merge(const Comparison &other) {
  if (other.relativeError > relativeError) {
    relativeError = other.relativeError;
    worstTensor = other.worstTensor;
  }
  if (other.rowError > rowError) {
    rowError = other.rowError;
    worstRow = other.worstRow;
    worstRowTensor = other.worstRowTensor;
  }
}

Comparison compare(std::span<const Slice> slices, const HostMatrix &expected, double leastSquare) {
  const bool areCopies = std::ranges::all_of(slices, [&](const Slice &slice) {
    return slice.rows == slices.front().rows && slice.columns == slices.front().columns;
  });
  if (!areCopies)
    return compareTogether(slices, expected, leastSquare);
  Comparison worst;
  for (const Slice &copy : slices)
    worst.merge(compareTogether({&copy, 1}, expected, leastSquare));
  return worst;
}

Comparison Expected::compareWith(std::span<const Slice> slices) const {
  Comparison comparison = compare(slices, values, leastSquare);
  comparison.worstTensor = comparison.worstRowTensor = name;
  return comparison;
}

std::vector<Expected> expectResults(const plan::Plan &plan, std::span<const HostMatrix> results) {
  std::vector<Expected> expected;
  for (const plan::Tensor *tensor : resultTensorsOf(plan))
    expected.push_back({tensor->name, results[expected.size()]});
  allowForVanishing(
      std::span(expected).last(plan.tensorsWith(plan::Tensor::Role::InputGradient).size()));
  return expected;
}

std::vector<Expected> expectGradients(const plan::Plan &plan,
                                      std::span<const HostMatrix> gradients) {
  std::vector<Expected> expected;
  for (const Parameter &parameter : trainedParametersOf(plan))
    expected.push_back({plan::gradientName(parameter.name), gradients[expected.size()]});
  allowForVanishing(expected);
  return expected;
}

Comparison compareResults(const plan::Plan &plan, std::span<const Output> results,
                          std::span<const HostMatrix> expected) {
  return worstOf(results, expectResults(plan, expected));
}

Comparison compareGradients(const plan::Plan &plan, std::span<const Output> gradients,
                            std::span<const HostMatrix> expected) {
  return worstOf(gradients, expectGradients(plan, expected));
}

} // namespace tpo::harness
