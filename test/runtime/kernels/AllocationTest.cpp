#include "runtime/kernels/Allocations.h"
#include "runtime/plan/TrainingExample.h"
#include "runtime/training/Ranks.h"

namespace tpo::test {
namespace {

TEST(Allocations, AreCounted) {
  const int64_t before = allocationCount();
  const Floats values(3);
  EXPECT_EQ(allocationCount(), before + 1);
}

TEST(Allocations, NoPassMakesAnyEvenInItsFirstLaunch) {
  const plan::Plan source = plan::training::makePlan();
  Ranks ranks(source, randomParameters(source, 1));
  ranks.onEach([&](Rank &rank) {
    constexpr int64_t capacity = plan::training::capacity;
    const std::vector<int32_t> ids(capacity);
    const Floats prompt(capacity * plan::training::hidden);
    Floats promptGrad(prompt.size());
    Floats totals(2);
    Arena saved(savedBytes(source, capacity, capacity));
    const void *inputs[] = {ids.data(), ids.data(), prompt.data()};
    void *outputs[] = {totals.data()};
    void *inputGrads[] = {promptGrad.data()};
    const tpo_tensors_t tensors = rank.tensors(inputs, outputs);
    const tpo_gradients_t gradients{sizeof(gradients), outputs, inputGrads,
                                    rank.gradientPointers.data()};

    const int64_t before = allocationCount();
    // The second batch takes two windows.
    for (const auto &rows : {std::array<int64_t, 4>{1, 0, 2, 3}, {41, 3, 0, 6}}) {
      const tpo_batch_t batch{sizeof(batch), rows.data(), std::ssize(rows), rows.data()};
      require(tpo_executable_forward(rank.executable, &batch, &tensors, saved.data(), saved.bytes,
                                     nullptr));
      require(tpo_executable_backward(rank.executable, &batch, &tensors, &gradients, saved.data(),
                                      saved.bytes, nullptr));
    }
    EXPECT_EQ(allocationCount(), before);
  });
}

} // namespace
} // namespace tpo::test
