// A program that was built against release 0.1.0 passes structs of that release's sizes.
#include "api/Sized.h"
#include "plan/json/PlanJson.h"
#include "runtime/plan/TrainingExample.h"

#include <new>

namespace tpo::runtime {
namespace {

/// A struct whose first release ended at `old`.
struct Grown {
  size_t struct_size; // NOLINT(readability-identifier-naming): as in tpo.h.
  int64_t old;
  int64_t added;
};

} // namespace

template <>
constexpr size_t firstSizeOf<Grown> = offsetof(Grown, added);

namespace {

/// The first `Size` bytes of a struct, and then bytes that the library must leave alone. As a
/// count, a flag or a pointer, they would also spoil the call.
template <typename Struct, size_t Size>
class Released {
public:
  explicit Released(Struct fields = {}) {
    bytes.fill(beyond);
    fields.struct_size = Size;
    std::memcpy(bytes.data(), &fields, Size);
  }
  ~Released() {
    EXPECT_EQ(get()->struct_size, Size);
    EXPECT_THAT(std::span(bytes).subspan(Size), testing::Each(beyond));
  }

  Struct *get() { return std::launder(reinterpret_cast<Struct *>(bytes.data())); }
  Struct *operator->() { return get(); }

private:
  static constexpr unsigned char beyond = 0xA5;
  alignas(Struct) std::array<unsigned char, sizeof(Struct) + 64> bytes;
};

#define ASSERT_OK(call) ASSERT_EQ(call, TPO_OK) << tpo_last_error()

class ReleasedStructs : public testing::Test {
protected:
  void SetUp() override {
    const std::string json = toJson(source);
    ASSERT_OK(tpo_plan_parse(json.data(), json.size(), &loaded));
  }
  void TearDown() override {
    tpo_executable_destroy(executable);
    tpo_group_destroy(group);
    tpo_plan_destroy(loaded);
  }

  const plan::Plan source = plan::training::makePlan(1);
  tpo_plan_t *loaded = nullptr;
  tpo_group_t *group = nullptr;
  tpo_executable_t *executable = nullptr;
};

TEST_F(ReleasedStructs, AreFilledToTheirLastField) {
  Released<tpo_plan_info_t, 80> info;
  ASSERT_OK(tpo_plan_get_info(loaded, info.get()));
  EXPECT_EQ(info->max_positions, plan::training::positions);
  Released<tpo_tensor_info_t, 48> tensor;
  ASSERT_OK(tpo_plan_get_tensor(loaded, 0, TPO_INPUT, 0, tensor.get()));
  EXPECT_EQ(tensor->is_read_by_backward, 1);
  Released<tpo_part_info_t, 80> part;
  ASSERT_OK(tpo_plan_get_part(loaded, 0, TPO_WEIGHT, plan::training::Qkv, 0, part.get()));
  EXPECT_EQ(part->source_is_transposed, 1);
  Released<tpo_attention_info_t, 32> attention;
  ASSERT_OK(tpo_plan_get_attention(loaded, 0, 0, attention.get()));
  EXPECT_EQ(attention->window, 16);
}

TEST_F(ReleasedStructs, RunATrainingStep) {
  Released<tpo_group_options_t, 88> options(
      {.size = 1, .device = TPO_DEVICE_CPU, .shared_bytes = source.sharedBytes});
  ASSERT_OK(tpo_group_create(options.get(), &group));
  Released<tpo_group_info_t, 40> groupInfo;
  ASSERT_OK(tpo_group_get_info(group, groupInfo.get()));
  EXPECT_NE(groupInfo->report, nullptr);
  ASSERT_OK(tpo_executable_create(loaded, group, &executable));
  Released<tpo_executable_info_t, 16> executableInfo({.device_bytes = -1});
  ASSERT_OK(tpo_executable_get_info(executable, executableInfo.get()));
  EXPECT_GE(executableInfo->device_bytes, 0);

  struct alignas(plan::bufferAlignmentBytes) Zeros {
    float values[1 << 16];
  };
  std::vector<Zeros> memory(32);
  auto zeros = [&, next = 0]() mutable { return memory.at(next++).values; };
  std::vector<const void *> weights;
  std::vector<float *> weightGrads;
  while (weights.size() < source.weights.size()) {
    weights.push_back(zeros());
    weightGrads.push_back(zeros());
  }
  float *const totals = zeros();
  const void *inputs[] = {zeros(), zeros(), zeros()};
  void *outputs[] = {totals};
  const void *outputGrads[] = {zeros()};
  void *inputGrads[] = {zeros()};
  void *const saved = zeros();

  const int64_t length = 5;
  Released<tpo_batch_t, 64> batch({.sequence_lengths = &length, .sequence_count = 1});
  Released<tpo_tensors_t, 48> tensors({0, inputs, outputs, weights.data(), zeros(), sizeof(Zeros)});
  Released<tpo_gradients_t, 32> gradients({0, outputGrads, inputGrads, weightGrads.data()});
  int64_t savedBytes = 0;
  ASSERT_OK(tpo_plan_get_saved_bytes(loaded, 0, batch.get(), &savedBytes));
  ASSERT_OK(
      tpo_executable_forward(executable, batch.get(), tensors.get(), saved, savedBytes, nullptr));
  EXPECT_EQ(totals[1], length);
  ASSERT_OK(tpo_executable_backward(executable, batch.get(), tensors.get(), gradients.get(), saved,
                                    savedBytes, nullptr));
}

TEST(GrownStruct, HasZerosInTheFieldsThatTheCallerLacks) {
  Released<Grown, 16> given({.old = 7});
  EXPECT_THAT(readSized(given.get(), "given"), testing::FieldsAre(sizeof(Grown), 7, 0));
  writeSized(given.get(), "given", {.old = 8, .added = 9});
  EXPECT_EQ(given->old, 8);
}

TEST(GrownStruct, IsRefusedWithASizeThatNoReleaseUpToThisOneHad) {
  for (const size_t size : {0, 8, 32}) {
    const Grown given{size};
    EXPECT_EQ(plan::example::errorOf([&] { readSized(&given, "given"); }),
              concat("argument 'given' has struct_size ", size,
                     "; set it to the struct's sizeof, which in this release is 24"));
  }
}

} // namespace
} // namespace tpo::runtime
