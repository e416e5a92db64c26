#include "plan/Limits.h"
#include "runtime/plan/Refusal.h"

namespace tpo::plan::example {
namespace {

class Validate : public testing::Test {
protected:
  Variant &many() { return variantOf(plan, gather, pipelined); }
  Extent &extent() { return plan.tensors[0].shape.parts[0]; }
  GraphNode &node(int index) { return plan.reference->nodes[index]; }

  Plan plan;
};

TEST_F(Validate, AcceptsTheExample) {
  for (const int tp : {2, 3, 4, 6, 12})
    EXPECT_NO_THROW(validate(makePlan(tp))) << "tp=" << tp;
}

TEST_F(Validate, Header) {
  EXPECT_REFUSED(plan.tp = 0, "plan: tp is 0, but must be from 1 to 128");
  EXPECT_REFUSED(plan.tp = 129, "plan: tp is 129, but must be from 1 to 128");
  EXPECT_REFUSED(plan.maxTokens = limits::tokens + 1,
                 "max_tokens is 16777217, but must be from 1 to 16777216");
  EXPECT_REFUSED(plan.maxShardRows = 15, "max_shard_rows is 15, but must be from 16 to 16777216");
  EXPECT_REFUSED(plan.scratchBytes = INT64_MAX, "scratch_bytes is 9223372036854775807, but must");
  EXPECT_REFUSED(plan.sharedBytes = -1, "shared_bytes is -1, but must");
  EXPECT_REFUSED(plan.model.resize(1025), "there are 1025 bytes in a name");
}

TEST_F(Validate, Counts) {
  EXPECT_REFUSED(plan.calls.clear(), "there are 0 calls, but there must be from 1 to 65536");
  EXPECT_REFUSED(plan.tensors.resize(65537), "there are 65537 tensors");
  EXPECT_REFUSED(plan.weights.resize(65537), "there are 65537 weights");
  EXPECT_REFUSED(plan.functions.resize(1025), "there are 1025 functions");
  EXPECT_REFUSED(plan.functions[0].arguments.resize(1025), "gather: there are 1025 arguments");
  EXPECT_REFUSED(plan.functions[0].weights.resize(1025), "gather: there are 1025 weights");
  EXPECT_REFUSED(plan.functions[0].variants.clear(), "gather: there are 0 variants");
  EXPECT_REFUSED(many().blocks.clear(), "variant 1: there are 0 blocks");
  EXPECT_REFUSED(many().buffers.resize(1025), "variant 1: there are 1025 buffers");
  EXPECT_REFUSED(many().steps.resize(16385), "variant 1: there are 16385 steps");
  EXPECT_REFUSED(plan.tensors[0].shape.parts.resize(65), "tensor 0: there are 65 parts");
  EXPECT_REFUSED(plan.reference->nodes.clear(), "reference: there are 0 nodes");
}

TEST_F(Validate, Extents) {
  EXPECT_REFUSED(extent().size = 0, "tensor 0: an extent's size is 0");
  EXPECT_REFUSED(extent().unit = 5, "an extent of 64 is not a whole number of units of 5");
  EXPECT_REFUSED(extent() = Extent(48, 16), "3 units can be neither split nor copied evenly");
  EXPECT_REFUSED(plan.tensors[0].shape.parts.push_back({limits::width}),
                 "the parts' total size is 16777280");
  EXPECT_REFUSED(plan.weights[0].shape.columns.size = 0, "weight 0: an extent's size is 0");
}

TEST_F(Validate, TensorsAndWeights) {
  EXPECT_REFUSED(plan.tensors[0].shape.space = RowSpace::Blocks,
                 "tensor 0: a tensor of the caller's cannot be in block order");
  EXPECT_REFUSED(plan.functions[0].arguments[0].shape.space = RowSpace::Inbox,
                 "argument 0: an inbox cannot pass between calls");
  EXPECT_REFUSED(plan.tensors.push_back(plan.tensors[0]), "another input is also called 'x'");
  EXPECT_REFUSED(plan.weights[1].names.pop_back(), "weight 1: it has 2 names for 3 parts");
  const WeightShape huge{{{limits::width}}, {limits::width}};
  EXPECT_REFUSED(plan.weights[4].shape = huge, "weight 4: the weights pass the limit");
}

TEST_F(Validate, Placement) {
  EXPECT_REFUSED(many().buffers[0].offsetBytes = 65536,
                 "function gather, variant 1, buffer 4: its range of 16384 bytes at offset 65536 "
                 "leaves the shared buffer of 49152 bytes");
  EXPECT_REFUSED(many().buffers[1].offsetBytes = INT64_MAX - 255, "leaves the scratch buffer");
  EXPECT_REFUSED(plan.tensors[1].offsetBytes = -256, "at offset -256 leaves the scratch buffer");
  EXPECT_REFUSED(plan.tensors[1].offsetBytes = 16, "tensor 1: offset 16 is not a multiple of 256");
}

TEST_F(Validate, Variants) {
  EXPECT_REFUSED(many().maxTokens = 8, "variant 1: max_tokens is 8, but must be from 9 to 64");
  EXPECT_REFUSED(many().maxTokens = 63, "stop at 63 tokens, short of the capacity of 64");
  EXPECT_REFUSED(many().blocks[0] = 0, "a block's share is 0");
  EXPECT_REFUSED(many().rowAlignment = 0, "row_alignment is 0");
}

TEST_F(Validate, FunctionsWithAttention) {
  EXPECT_REFUSED(variantOf(plan, attend, 0).blocks.push_back(1), "has one block, not 2");
  EXPECT_REFUSED(plan.functions[attend].arguments[0].shape.space = RowSpace::Shard,
                 "takes its arguments in token order");
  EXPECT_REFUSED(variantOf(plan, attend, 0).buffers.push_back({plan.tensors[0].shape}),
                 "has no shard buffers");
}

TEST_F(Validate, CallSignatures) {
  EXPECT_REFUSED(plan.calls[0].function = 3, "call 0: function 3 does not exist; the count is 3");
  EXPECT_REFUSED(plan.calls[0].weights.pop_back(),
                 "it passes 4 arguments and 2 weights, but the function takes 4 and 3");
  EXPECT_REFUSED(plan.calls[0].weights[0] = 5, "call 0 (gather): weight 5 does not exist");
  EXPECT_REFUSED(plan.calls[0].weights[0] = 2, "weight 2 does not have the shape");
  EXPECT_REFUSED(plan.calls[0].arguments[0] = 6, "tensor 6 does not exist");
  EXPECT_REFUSED(plan.calls[0].arguments[0] = 1, "tensor 1 does not have the shape of argument 0");
  EXPECT_REFUSED(plan.calls[2].arguments[2] = 0, "it writes tensor 0, whose role is input");
  EXPECT_REFUSED(plan.calls[1].arguments[3] = 1, "tensor 1 is a result and also another argument");
}

TEST_F(Validate, TensorLifetimes) {
  EXPECT_REFUSED(std::swap(plan.calls[0], plan.calls[1]),
                 "call 0 (attend): tensor 1 is needed before any call has written it");
  EXPECT_REFUSED(plan.calls.pop_back(), "output 'y': tensor 5 is needed before any call");
  EXPECT_REFUSED(plan.tensors[4].offsetBytes = plan.tensors[1].offsetBytes + 256,
                 "call 1 (attend): tensor 1 is still live, but tensor 4 in call 1 overwrites it");
  EXPECT_REFUSED(many().buffers[1].offsetBytes = plan.tensors[1].offsetBytes,
                 "tensor 1 is still live, but a buffer of call 0 overwrites it");
}

TEST_F(Validate, LetsABufferReuseADeadTensor) {
  plan = makePlan();
  variantOf(plan, reduce, pipelined).buffers[0].offsetBytes = plan.tensors[1].offsetBytes;
  EXPECT_NO_THROW(validate(plan));
}

TEST_F(Validate, ReferenceNodes) {
  EXPECT_REFUSED(node(0).columns = 0, "reference node 0 (input): columns is 0");
  EXPECT_REFUSED(node(1).rows = 0, "reference node 1 (parameter): rows is 0");
  EXPECT_REFUSED(node(2).rows = 1, "only a parameter has rows");
  EXPECT_REFUSED(node(2).operands[0] = 2, "operand 2 is not an earlier node");
  EXPECT_REFUSED(node(13).operands.pop_back(), "(attention): there are 2 operands");
  EXPECT_REFUSED(node(19).operands[1] = 17, "node 17 is a parameter, where an activation");
  EXPECT_REFUSED(node(19).operands[1] = 6, "node 6 has 96 columns, where 64 are needed");
  EXPECT_REFUSED(node(6).operands[1] = 4, "node 4 is not a parameter of 96 x 64");
  EXPECT_REFUSED(node(18).operands[1] = 9, "node 9 is not a parameter of 64 x 1");
  EXPECT_REFUSED(node(9).rows = 5, "96 columns cannot be cut into runs of 5");
  EXPECT_REFUSED(node(2).epsilon = -1, "(rms_norm): epsilon is -1");
  EXPECT_REFUSED(node(11).rotaryBase = 0, "(rotary): rotary_base is 0");
  EXPECT_REFUSED(node(13).headDim = 0, "48 columns cannot be cut into runs of 0");
  EXPECT_REFUSED(node(13).window = -1, "(attention): the window is negative");
  EXPECT_REFUSED(node(13).softCap = -1, "(attention): soft_cap is -1");
  EXPECT_REFUSED(node(11).rotaryDim = 6, "(rotary): rotary_dim is 6");
}

TEST_F(Validate, ReferenceAgreesWithThePlan) {
  EXPECT_REFUSED(node(0).name = "z", "reference: the plan has no input 'z' of 64 columns");
  EXPECT_REFUSED(node(4).name = "q", "reference: parameter 'q' has two shapes");
  EXPECT_REFUSED(node(4).name = "key", "reference: it has no parameter 'k' of 48 x 64");
  EXPECT_REFUSED(plan.reference->results.clear(), "reference: it has 0 results for 1 outputs");
  EXPECT_REFUSED(plan.reference->results[0] = 20, "reference: node 20 does not exist");
  EXPECT_REFUSED(plan.reference->results[0] = 13, "result 0 is not an activation of 64 columns");
}

} // namespace
} // namespace tpo::plan::example
