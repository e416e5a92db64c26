#pragma once

#include "cpu/Elements.h"

#include <map>

namespace tpo::runtime::cpu {

/// The kernels that take one row at a time. Each reads a row before it writes it, so an output may
/// be one of the inputs.
class RowKernels {
public:
  RowKernels(plan::DType dtype, int64_t maxColumns);

  /// `heads` can rotate only by what has been prepared.
  void prepareRotary(double base, int64_t headDim);

  void combine(const CombineCall &call);
  void activate(const ActivateCall &call);
  /// `starts` is as in `Kernels::setSequences`.
  void heads(const HeadsCall &call, std::span<const int32_t> starts);
  void copy(const CopyCall &call) const;

private:
  /// Fills the start of `storage` and returns that part.
  std::span<float> load(const void *source, int64_t count, std::vector<float> &storage) const;
  void add(const void *source, std::span<float> sum);

  Elements elements;
  std::vector<float> rowStorage;
  std::vector<float> operandStorage;
  std::vector<float> normStorage;
  /// By base and head size.
  std::map<std::pair<double, int64_t>, std::vector<float>> frequencies;
};

} // namespace tpo::runtime::cpu
