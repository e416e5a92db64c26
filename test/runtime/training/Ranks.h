// A plan on the CPU, one thread for each rank, driven through the C API alone.
#pragma once

#include "plan/Plan.h"
#include "tpo/tpo.h"

#include <functional>
#include <map>

namespace tpo::test {

using Floats = std::vector<float>;
/// The whole model's parameters, or their gradients, by name.
using Parameters = std::map<std::string, Floats>;

/// Seeded values of about `scale`.
Floats randomFloats(size_t count, unsigned seed, float scale);
Parameters randomParameters(const plan::Plan &plan, unsigned seed);

/// Memory for an arena.
struct Arena {
  explicit Arena(int64_t bytes = 0);
  [[nodiscard]] void *data() { return lines.data(); }

  struct alignas(plan::bufferAlignmentBytes) Line {
    unsigned char bytes[plan::bufferAlignmentBytes];
  };
  int64_t bytes;
  /// They start as NaN.
  std::vector<Line> lines;
};

struct Rank {
  int index = 0;
  tpo_group_t *group = nullptr;
  tpo_executable_t *executable = nullptr;
  Arena scratch;
  std::vector<Floats> weights;
  std::vector<Floats> gradients;
  std::vector<const void *> weightPointers;
  /// Null for a frozen weight.
  std::vector<float *> gradientPointers;

  [[nodiscard]] tpo_tensors_t tensors(const void *const *inputs, void *const *outputs) {
    return {sizeof(tpo_tensors_t), inputs,         outputs,
            weightPointers.data(), scratch.data(), scratch.bytes};
  }
};

/// The plan must be f32. A call of the API that is not under test throws if it fails.
class Ranks {
public:
  Ranks(const plan::Plan &source, const Parameters &parameters);
  Ranks(const Ranks &) = delete;
  Ranks &operator=(const Ranks &) = delete;
  ~Ranks();

  void onEach(const std::function<void(Rank &)> &body);
  void load(const Parameters &parameters);
  /// Fails the test where two ranks hold one element and differ in any bit of it.
  [[nodiscard]] Parameters gradients() const;

  tpo_plan_t *plan = nullptr;
  std::vector<Rank> members;

private:
  /// Calls `visit(name, weight, indexOnRank, indexInParameter)` for each element of the rank's.
  void forEachElement(const Rank &rank, auto &&visit) const;

  /// The whole width of each weight.
  std::vector<int64_t> columns;
};

/// Throws unless `status` is TPO_OK.
void require(tpo_status_t status);

} // namespace tpo::test
