#include "runtime/plan/Refusal.h"

#include <cmath>

namespace tpo::plan::example {
namespace {

using namespace kernels;

class StepRules : public testing::Test {
protected:
  Step &step(int function, int index, int variant = pipelined) {
    return variantOf(plan, function, variant).steps[index];
  }
  template <typename Op>
  Op &op(int function, int index, int variant = pipelined) {
    return std::get<Op>(step(function, index, variant).operation);
  }
  Buffer &buffer(int function, int index) {
    return variantOf(plan, function, pipelined)
        .buffers[index - plan.functions[function].arguments.size()];
  }
  Launch &project() { return op<Launch>(gather, 9); }
  Launch &norm() { return op<Launch>(gather, 2); }
  Launch &add() { return op<Launch>(reduce, 13); }
  Launch &heads() { return op<Launch>(gather, 10); }
  Launch &attending() { return op<Launch>(attend, 0, 0); }
  Send &send() { return op<Send>(gather, 3); }

  Plan plan;
};

TEST_F(StepRules, Lanes) {
  EXPECT_REFUSED(
      step(gather, 1).lane = 4,
      "function gather, variant 1, step 1 (wait): lane 4 does not exist; the count is 4");
  EXPECT_REFUSED(step(gather, 9).lane = 1, "GEMMs and attention run on lane 0, not lane 1");
  EXPECT_REFUSED(step(gather, 3).after = {3},
                 "it comes after step 3, which is not an earlier step");
  EXPECT_REFUSED(step(gather, 3).after = {1}, "it comes after step 1, which is on its own lane");
}

TEST_F(StepRules, RowsStayInTheirBuffers) {
  EXPECT_REFUSED(step(gather, 9).rows.block = 2, "(gemm): block 2 does not exist");
  EXPECT_REFUSED(step(gather, 9).rows.shard = 4, "(gemm): shard 4 does not exist");
  EXPECT_REFUSED(step(gather, 9).rows.shard = Rows::receiverShard, "only a send has a receiver's");
  EXPECT_REFUSED(step(gather, 2).rows.shard = 1,
                 "the range leaves buffer 0, which holds only the rank's own rows (shard 0)");
  EXPECT_REFUSED(buffer(gather, 5).shape.space = RowSpace::Tokens,
                 "a block's rows do not lie back to back in buffer 5, which is in token order");
  EXPECT_REFUSED(step(gather, 4).rows.block = 1, "signals and waits have no rows");
}

TEST_F(StepRules, Views) {
  EXPECT_REFUSED(project().set(gemm.input, {6}), "(gemm): buffer 6 does not exist; the count is 6");
  EXPECT_REFUSED(project().set(gemm.output, {5, 3}),
                 "(gemm): part 3 does not exist; the count is 3");
  EXPECT_REFUSED(add().set(reduceAddNorm.sum, {1}), "it writes argument 1, which is not a result");
  EXPECT_REFUSED(add().set(reduceAddNorm.input, {6}),
                 "buffer 6 is an inbox, which only a send may fill");
}

TEST_F(StepRules, Gemm) {
  EXPECT_REFUSED(project().set(gemm.weight, 3), "(gemm): weight 3 does not exist");
  EXPECT_REFUSED(project().set(gemm.weight, 0),
                 "'input' has 64 elements on rank 0, but a row of the weight has 1");
  EXPECT_REFUSED(project().set(gemm.output, {5, 0}),
                 "'output' has 24 elements on rank 0, but a column of the weight has 48");
  EXPECT_REFUSED(project().set(gemm.bias, 1), "'bias' is not a vector");
  EXPECT_REFUSED(project().set(gemm.bias, 0),
                 "'bias' has 64 elements on rank 0, but 'output' has 48");
}

TEST_F(StepRules, ShapesAgreeOnEveryRank) {
  EXPECT_REFUSED(buffer(reduce, 3).shape.parts[0] = Extent(95, 1),
                 "'output' has 23 elements on rank 3, but 'input' has 24");
}

TEST_F(StepRules, ReduceAddNorm) {
  EXPECT_REFUSED(add().set(reduceAddNorm.sum, noBuffer),
                 "it writes nothing; give it 'sum', 'normed' or both");
  EXPECT_REFUSED(norm().set(reduceAddNorm.norm, noWeight),
                 "'norm' and 'normed' must come together");
  EXPECT_REFUSED(add().set(reduceAddNorm.residual, {3}), "'residual' has 24 elements");
  EXPECT_REFUSED(add().set(reduceAddNorm.sum, {3}), "'sum' has 24 elements");
  EXPECT_REFUSED(norm().set(reduceAddNorm.normed, {5}), "'normed' has 48 elements");
  EXPECT_REFUSED(norm().set(reduceAddNorm.bias, 2), "'bias' has 4 elements");
  EXPECT_REFUSED(norm().set(reduceAddNorm.norm, 2), "'norm' has 4 elements");
  EXPECT_REFUSED(norm().set(reduceAddNorm.epsilon, NAN), "epsilon is nan, but must be finite");
  EXPECT_REFUSED(norm().set(reduceAddNorm.epsilon, -1), "but must be finite and not negative");
  EXPECT_REFUSED(leaveOut(norm(), reduceAddNorm.epsilon),
                 "'norm' and 'epsilon' must come together");
  EXPECT_REFUSED(add().set(reduceAddNorm.isCentered, true), "'is_centered' need a 'norm'");
  EXPECT_REFUSED(add().set(reduceAddNorm.inbox, {5}), "'inbox' is not an inbox");
  const Step everyShard{sumOf({5}, {6}, noBuffer, {5})};
  EXPECT_REFUSED(step(reduce, 13) = everyShard,
                 "the range leaves 'inbox', which holds only the rank's own rows");
  const Launch narrow = sumOf({3}, {6}, noBuffer, {4});
  EXPECT_REFUSED(add() = narrow, "'inbox' has 64 elements on rank 0, but 'input' has 24");
}

TEST_F(StepRules, Map) {
  const Map &kernel = kernels::map;
  const auto launch = [&]() -> Launch & { return op<Launch>(reduce, 3); };
  EXPECT_REFUSED(launch().set(kernel.x[1], {5}), "'x1' has 64 elements");
  EXPECT_REFUSED(launch().set(kernel.y[0], {5}), "'y0' has 64 elements");
  EXPECT_REFUSED(launch().set(kernel.v[0], 0), "'v0' is not a vector");
  EXPECT_REFUSED(launch().set(kernel.body, "y0 = x0 * x2"), "it lacks 'x2', which its body reads");
  EXPECT_REFUSED(launch().set(kernel.body, "y0 = v3"), "it lacks 'v3', which its body reads");
  EXPECT_REFUSED(launch().set(kernel.body, "y0 = x0; y1 = x1"),
                 "it lacks 'y1', which its body assigns");
  EXPECT_REFUSED(launch().set(kernel.y[2], {4}), "it has 'y2', which its body does not assign");
  EXPECT_REFUSED(launch().set(kernel.body, "y0 = x0)"),
                 "at character 8 of the body: expected an operator or ';'");
}

TEST_F(StepRules, QkNormRope) {
  const auto &[query, key, value] = qkNormRope.sections;
  EXPECT_REFUSED(heads() = headsOf(headDim, {}), "it lacks 'input0'");
  EXPECT_REFUSED(heads().set(key.input, {2}), "'input0' and 'input1' must share a row space");
  EXPECT_REFUSED(heads().set(key.output, {5, 1}), "'output0' and 'output1' must share a row space");
  EXPECT_REFUSED(heads().set(qkNormRope.headDim, 0), "head_dim is 0");
  EXPECT_REFUSED(heads().set(qkNormRope.headDim, 5),
                 "24 elements on rank 0, which is not a whole number of heads");
  EXPECT_REFUSED(heads().set(query.output, {2}), "'output0' has 12 elements");
  EXPECT_REFUSED(heads().set(qkNormRope.headDim, 2),
                 "'norm0' has 4 elements on rank 0, but a head has 2");
  EXPECT_REFUSED(heads().set(key.function.rotaryBase, INFINITY), "rotary_base1 is inf");
  EXPECT_REFUSED(heads().set(key.function.rotaryDim, 3),
                 "rotary_dim is 3, but must be even and at most head_dim, 4");
  EXPECT_REFUSED(heads().set(key.function.rotaryDim, 6), "rotary_dim is 6");
  EXPECT_REFUSED(heads().set(value.function.isInterleaved, true),
                 "a partial or interleaved rotation needs a rotary base");
  EXPECT_REFUSED(leaveOut(heads(), query.function.epsilon)
                     .set(query.function.norm, noWeight)
                     .set(qkNormRope.headDim, 3),
                 "rotation needs an even head_dim, not 3");
}

TEST_F(StepRules, Attention) {
  EXPECT_REFUSED(step(attend, 0, 0).rows.shard = 0,
                 "it takes the whole batch, so its rows are block 0 of all shards");
  EXPECT_REFUSED((variantOf(plan, attend, 0).buffers.push_back({plan.tensors[1].shape}),
                  attending().set(attention.query, {4})),
                 "'query' must be an argument, since the kernel takes the whole batch");
  EXPECT_REFUSED(attending().set(attention.window, -1), "window is -1, but cannot be negative");
  EXPECT_REFUSED(attending().set(attention.scale, 1e-60),
                 "scale is 1e-60, but must be a positive number that f32 can hold");
  EXPECT_REFUSED(attending().set(attention.softCap, 1e60), "soft_cap is 1e+60");
  EXPECT_REFUSED(attending().set(attention.headDim, 5),
                 "'query' has 24 elements on rank 0, which is not");
  EXPECT_REFUSED(attending().set(attention.headDim, 8),
                 "'key' has 12 elements on rank 0, which is not");
  EXPECT_REFUSED(attending().set(attention.value, {0}), "'value' has 24 elements");
  EXPECT_REFUSED(attending().set(attention.query, {1}), "'output' has 24 elements");
  const auto sizeOf = [&](int argument) -> int64_t & {
    return plan.functions[attend].arguments[argument].shape.parts[0].size;
  };
  EXPECT_REFUSED(sizeOf(1) = sizeOf(2) = 64, "rank 0 cannot group 6 query heads over 4 key heads");
}

TEST_F(StepRules, Peers) {
  EXPECT_REFUSED(send().peers.clear(), "it names no peers");
  EXPECT_REFUSED(send().peers[0] = 0, "a peer's distance is 0, but must be from 1 to 3");
  EXPECT_REFUSED(op<Wait>(gather, 8).peers[0] = 4, "a peer's distance is 4");
  EXPECT_REFUSED(op<Signal>(gather, 4).peers[0] = 2, "it names peer 2 twice");
  EXPECT_REFUSED(op<Signal>(gather, 4).flag = -1, "the flag is negative");
  EXPECT_REFUSED(op<Signal>(gather, 7).flag = 1, "flag 1 is already raised for peer 1");
}

TEST_F(StepRules, Transfers) {
  EXPECT_REFUSED(send().destination = 1, "its destination, buffer 1, is not in the shared arena");
  EXPECT_REFUSED(send().destination = 5, "its destination, buffer 5, is not in the shared arena");
  EXPECT_REFUSED(buffer(gather, 4).shape.space = RowSpace::Shard,
                 "the range leaves buffer 4, which holds only the receiver's rows");
  EXPECT_REFUSED(step(gather, 3).rows.shard = 1, "buffer 4 takes the sender's own rows (shard 0)");
  EXPECT_REFUSED(step(reduce, 5).rows.shard = 0, "an inbox takes the receiver's rows");
  EXPECT_REFUSED(op<Send>(reduce, 5).source = 1, "(send): the range leaves buffer 1");
  EXPECT_REFUSED(send().source = 5, "the destination has 64 elements on rank 0, but the source");
  const Buffer uneven{{RowSpace::Blocks, {{5, 1}}}, Arena::Shared};
  EXPECT_REFUSED((variantOf(plan, gather, pipelined).buffers.push_back(uneven),
                  send().source = send().destination = 6),
                 "the source has 1 elements on rank 1, but rank 0's has 2");
}

TEST_F(StepRules, Collectives) {
  EXPECT_REFUSED(op<Collective>(gather, 1, serial).source = 0, "an all-gather works in place");
  EXPECT_REFUSED(op<Collective>(reduce, 3, serial).destination = 5,
                 "a reduce-scatter fills an inbox, which buffer 5 is not");
}

} // namespace
} // namespace tpo::plan::example
