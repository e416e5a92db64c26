#include "harness/check/Verdict.h"

#include <cmath>
#include <utility>

namespace tpo::harness {
namespace {

/// One sample says little about a tensor whose error comes from a few roundings.
constexpr int mostSamples = 16;

Slice asSlice(const HostMatrix &matrix) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(matrix.values));
  return {plan::DType::F32, {0, matrix.rows}, {{0, matrix.columns}}, {bytes.begin(), bytes.end()}};
}

} // namespace

void Verdict::merge(const Verdict &other) {
  comparison.merge(other.comparison);
  suspects.insert(suspects.end(), other.suspects.begin(), other.suspects.end());
  isRerunIdentical &= other.isRerunIdentical;
}

const Suspect *Verdict::findMismatch(plan::DType dtype) const {
  const auto worst = std::ranges::max_element(
      suspects, {}, [&](const Suspect &suspect) { return suspect.excess(dtype); });
  return worst != suspects.end() && worst->excess(dtype) > 1 ? &*worst : nullptr;
}

Verdict judge(plan::DType dtype, std::span<const Output> actual, std::span<const Expected> expected,
              const std::function<std::vector<HostMatrix>(int)> &runRounded) {
  Verdict verdict;
  std::vector<size_t> suspected;
  for (size_t index = 0; index < expected.size(); ++index) {
    const Comparison found = expected[index].compareWith(actual[index]);
    verdict.comparison.merge(found);
    if (!found.passes(dtype)) {
      verdict.suspects.push_back({found});
      suspected.push_back(index);
    }
  }
  if (std::isinf(verdict.comparison.rowError))
    return verdict;

  for (int sample = 0; sample < mostSamples && !verdict.passes(dtype); ++sample) {
    std::vector<HostMatrix> rounded = runRounded(sample);
    auto suspect = verdict.suspects.begin();
    for (const size_t index : suspected) {
      const Slice slice = asSlice(std::exchange(rounded[index], {}));
      // A reference that overflows would excuse anything.
      if (const Comparison error = expected[index].compareWith({&slice, 1});
          std::isfinite(error.rowError))
        suspect->rounding.merge(error);
      ++suspect;
    }
  }
  return verdict;
}

} // namespace tpo::harness
