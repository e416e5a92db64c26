#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace tpo::plan {

enum class GemmKind {
  Forward,    ///< output = input * weight^T + bias
  InputGrad,  ///< output = input * weight
  WeightGrad, ///< weight += output^T * input, where the weight is f32
};
constexpr auto namesOf(GemmKind /*tag*/) {
  return std::array{"forward", "input_grad", "weight_grad"};
}

/// A cuBLASLt algorithm that was timed faster than the library's first choice. It is a hint: the
/// executor takes it only where the library offers it.
struct GemmChoice {
  GemmKind kind = GemmKind::Forward;
  int64_t inputColumns = 0;
  int64_t outputColumns = 0;
  /// Both included.
  int64_t leastRows = 0;
  int64_t mostRows = 0;
  std::string algorithm;

  [[nodiscard]] bool covers(GemmKind gemm, int64_t rows, int64_t inputs, int64_t outputs) const {
    return gemm == kind && inputs == inputColumns && outputs == outputColumns &&
           rows >= leastRows && rows <= mostRows;
  }
  bool operator==(const GemmChoice &) const = default;
};

} // namespace tpo::plan
