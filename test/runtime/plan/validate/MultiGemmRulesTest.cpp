#include "plan/fusion/Fusion.h"
#include "plan/json/PlanJson.h"
#include "runtime/plan/Refusal.h"

namespace tpo::plan {
namespace {

using namespace kernels;
using testing::ElementsAre;

/// A gated MLP in two blocks, as one persistent multi-GEMM kernel.
///
///   arguments 0 x, 1 y; buffers 2 ordered (shared), 3 gate and up, 4 active, 5 result
///   steps 0-1 copy, 2-3 and 4-5 (gemm, activate), 6-7 gemm, 8-9 copy
Plan makePlan() {
  constexpr int64_t capacity = 16;
  constexpr int64_t room = 1024;
  const Extent width{8};
  const Shape tokens{RowSpace::Tokens, {width}};
  const Shape blocks{RowSpace::Blocks, {width}};
  const WeightShape up{{width, width}, width};
  const WeightShape down{{width}, width};
  const Launch first = launchOf({.input = {2}, .weight = 0, .output = {3}});
  const Launch second = joined({.input = {2}, .weight = 0, .output = {3}});
  const Launch last = joined({.input = {4}, .weight = 1, .output = {5}});
  const Launch gate = activationOf(Activation::Silu, {3, 0}, {3, 1}, {4});
  const Variant variant{.maxTokens = capacity,
                        .blocks = {1, 1},
                        .buffers = {{blocks, Arena::Shared},
                                    {{RowSpace::Blocks, {width, width}}},
                                    {blocks, Arena::Scratch, room},
                                    {blocks, Arena::Scratch, 2 * room}},
                        .steps = {{copyOf({0}, {2}), {0}},
                                  {copyOf({0}, {2}), {1}},
                                  {first, {0}},
                                  {gate, {0}},
                                  {second, {1}},
                                  {gate, {1}},
                                  {last, {0}},
                                  {last, {1}},
                                  {copyOf({5}, {1}), {0}},
                                  {copyOf({5}, {1}), {1}}}};
  return {.tp = 2,
          .maxTokens = capacity,
          .maxShardRows = capacity,
          .scratchBytes = 4 * room,
          .sharedBytes = room,
          .tensors = {{"x", Tensor::Role::Input, tokens}, {"y", Tensor::Role::Output, tokens}},
          .weights = {{{"gate", "up"}, up}, {{"down"}, down}},
          .functions = {{"mlp", {{tokens}, {tokens, true}}, {up, down}, {variant}}},
          .calls = {{0, {0, 1}, {0, 1}}}};
}

class MultiGemmRules : public testing::Test {
protected:
  Variant &variant() { return plan.functions[0].variants[0]; }
  Step &step(int index) { return variant().steps[index]; }
  Launch &launch(int index) { return std::get<Launch>(step(index).operation); }

  Plan plan = makePlan();
};

TEST_F(MultiGemmRules, ActivationsJoinTheKernel) {
  EXPECT_TRUE(parsePlan(toJson(plan)) == plan);
  const std::vector<FusedGroup> groups = fusedGroupsOf(variant());
  ASSERT_EQ(groups.size(), 1U);
  EXPECT_TRUE(groups[0].isMultiGemm);
  EXPECT_THAT(groups[0].steps, ElementsAre(2, 4, 6, 7));
  EXPECT_THAT(groups[0].activations,
              ElementsAre(3, 5, FusedGroup::noActivation, FusedGroup::noActivation));
}

TEST_F(MultiGemmRules, Stages) {
  EXPECT_REFUSED(step(7).rows.shard = 0,
                 "step 7 (gemm): a stage of a multi-GEMM kernel takes one block of all shards");
  EXPECT_REFUSED(launch(7).set(gemm.transposesWeight, true), "and no transposed weight");
  EXPECT_REFUSED(launch(5).set(kernels::map.y[0], {5}),
                 "its activation differs from that of step 2");
}

TEST_F(MultiGemmRules, Activations) {
  EXPECT_REFUSED(launch(3).set(kernels::map.body, "y0 = x0 * x1"),
                 "of the first half of step 2's result");
  EXPECT_REFUSED(launch(3) = activationOf(Activation::Relu, {3, 1}, {3, 0}, {4}),
                 "it must be silu, gelu, gelu_tanh or relu of the first half of step 2's result "
                 "times the second");
  EXPECT_REFUSED(step(3).rows.block = 1, "of the first half of step 2's result");
  EXPECT_REFUSED((variant().buffers.push_back({{RowSpace::Blocks, {{8}}, DType::F32}}),
                  launch(3).set(map.y[0], {6})),
                 "step 3 (map): in a multi-GEMM kernel, it must write bf16, not f32");
  const Shape count{RowSpace::Single, {{1}}, DType::I32};
  EXPECT_REFUSED((plan.functions[0].arguments[0].shape = count, step(0) = step(1) = step(8),
                  launch(3).rowCount = {0}),
                 "step 3 (map): in a multi-GEMM kernel, it cannot have a 'row_count'");
  EXPECT_REFUSED(variant().buffers[0].arena = Arena::Scratch,
                 "write to another arena than step 2 reads");
  EXPECT_REFUSED((step(1).lane = 1, step(3).after = {1}), "it comes after no step of another lane");
  EXPECT_REFUSED((step(8).lane = 1, step(8).after = {2}),
                 "step 8 cannot come after it or its GEMM");
  EXPECT_REFUSED(launch(8).set(copy.input, {3, 0}),
                 "its input is hidden from other steps, so step 8 cannot read it");
  EXPECT_REFUSED(launch(8).set(copy.output, {3, 0}), "step 8 cannot write it");
  EXPECT_REFUSED(launch(3) = launch(5).set(kernels::map.y[0], {3, 0}), "step 3 cannot write it");
}

} // namespace
} // namespace tpo::plan
