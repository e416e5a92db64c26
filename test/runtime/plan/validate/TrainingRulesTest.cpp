#include "runtime/plan/Refusal.h"
#include "runtime/plan/TrainingExample.h"

namespace tpo::plan::training {
namespace {

using namespace kernels;

class TrainingRules : public testing::Test {
protected:
  Step &step(const Kernel &kernel, int function, int ordinal = 0) {
    return stepOf(plan, function, kernel.name, ordinal);
  }
  Launch &op(const Kernel &kernel, int function, int ordinal = 0) {
    return std::get<Launch>(step(kernel, function, ordinal).operation);
  }
  Collective &collective(int function) {
    return std::get<Collective>(stepOf(plan, function, "collective").operation);
  }
  Shape &shape(int function, View view) {
    std::vector<Argument> &arguments = plan.functions[function].arguments;
    const int64_t local = view.buffer - std::ssize(arguments);
    return local < 0 ? arguments[view.buffer].shape
                     : variantOf(plan, function).buffers[local].shape;
  }
  static void removeBiasGrads(Variant &variant) {
    std::erase_if(variant.steps,
                  [](const Step &each) { return launchOf(biasGrad, each.operation); });
  }
  /// Gives the function a variant for small batches, the same as its other one.
  Variant &addVariant(int function) {
    std::vector<Variant> &variants = plan.functions[function].variants;
    variants.push_back(variants.front());
    variants.front().maxTokens = 8;
    return variants.front();
  }
  GraphNode &node(GraphNode::Kind kind) {
    return *std::ranges::find(plan.reference->nodes, kind, &GraphNode::kind);
  }

  Plan plan;
};

TEST_F(TrainingRules, ElementsAndSingleRows) {
  EXPECT_REFUSED(shape(Back, op(copy, Back)[copy.output]).element = DType::I32,
                 "(copy): 'input' holds f32, but 'output' holds i32");
  EXPECT_REFUSED(shape(Back, op(copy, Back)[copy.output]).space = RowSpace::Single,
                 "'output' is a single row, where one for each token is needed");
  EXPECT_REFUSED(variantOf(plan, Back).buffers[0].shape.space = RowSpace::Single,
                 "buffer 7: only an argument is a single row");
}

TEST_F(TrainingRules, AllBlocks) {
  EXPECT_REFUSED(step(weightGrad, BackGrad).rows.shard = 0,
                 "a shard's blocks do not lie back to back in buffer 8");
  EXPECT_REFUSED(shape(BackGrad, op(weightGrad, BackGrad)[weightGrad.input]).space =
                     RowSpace::Tokens,
                 "buffers 8 and 4 hold the window's rows in different orders");
  EXPECT_REFUSED(stepOf(plan, Front, "collective").rows.block = Rows::allBlocks,
                 "only a wide inbox takes all blocks at once");
}

TEST_F(TrainingRules, WideInboxes) {
  EXPECT_REFUSED(stepOf(plan, Back, "collective").rows.shard = 0,
                 "a wide inbox takes the rows of all shards");
  EXPECT_REFUSED(collective(Back).source = 0,
                 "a wide inbox takes rows in block order, which buffer 0 is not in");
  EXPECT_REFUSED(collective(Front).kind = CollectiveKind::AllReduce,
                 "an all-reduce fills a wide inbox, which buffer 12 is not");
  EXPECT_REFUSED(collective(Back).destination = op(loss, Back)[loss.inbox].buffer,
                 "the destination has 2 elements on rank 0, but the source has 8");
  EXPECT_REFUSED(shape(Back, {collective(Back).destination}).element = DType::I32,
                 "buffer 7 holds f32, but buffer 10 holds i32");
}

TEST_F(TrainingRules, TransposedGemm) {
  EXPECT_REFUSED(op(gemm, Back).set(gemm.transposesWeight, true),
                 "'output' has 8 elements on rank 0, but a row of the weight has 4");
  EXPECT_REFUSED(op(gemm, BackGrad).set(gemm.bias, NormBias),
                 "with a transposed weight has no bias");
  EXPECT_REFUSED(op(gemm, BackGrad, 1).joinsPrevious = true, "has a transposed weight");
}

TEST_F(TrainingRules, NormsAndRotations) {
  const HeadFunction &query = qkNormRope.sections[0].function;
  const auto scale = [&](auto RotaryScaling::*field, auto value) {
    RotaryScaling scaling = op(qkNormRope, Front)[query.scaling];
    scaling.*field = value;
    op(qkNormRope, Front).set(query.scaling, scaling);
  };
  EXPECT_REFUSED(op(reduceAddNorm, Front, 1).set(reduceAddNorm.normBias, QueryNorm),
                 "'norm_bias' has 4 elements");
  EXPECT_REFUSED(leaveOut(op(qkNormRope, Front), query.rotaryBase),
                 "a scaling needs a rotary base");
  EXPECT_REFUSED(op(qkNormRope, Front).set(query.rotaryBase, 1),
                 "rotary_base is 1, but must be finite and above 1");
  EXPECT_REFUSED(scale(&RotaryScaling::kind, RotaryScaling::Kind::None),
                 "kind none has no settings");
  EXPECT_REFUSED(scale(&RotaryScaling::factor, 0), "factor is 0");
  EXPECT_REFUSED(scale(&RotaryScaling::highFreqFactor, 1), "high_freq_factor is 1");
  EXPECT_REFUSED(scale(&RotaryScaling::originalPositions, 0), "original_positions is 0");
}

TEST_F(TrainingRules, ListedFrequencies) {
  using enum RotaryScaling::Kind;
  const auto list = [&](RotaryScaling::Kind kind, const std::vector<double> &frequencies) {
    op(qkNormRope, Front)
        .set(qkNormRope.sections[0].function.scaling,
             RotaryScaling{.kind = kind, .frequencies = frequencies});
  };
  EXPECT_REFUSED(
      list(Listed, {1}),
      "the scaling lists 1 frequencies; one of kind listed has 2, and any other has none");
  EXPECT_REFUSED(list(Linear, {1, 0.5}), "the scaling lists 2 frequencies");
  EXPECT_REFUSED(list(Listed, {1, 1e39}), "a frequency of 1e+39 is not finite as an f32");
}

TEST_F(TrainingRules, Embeddings) {
  EXPECT_REFUSED(op(embed, Front).set(embed.table, Qkv), "the table must be one part");
  EXPECT_REFUSED(op(embed, Front).set(embed.table, NormBias),
                 "'output' has 8 elements on rank 0, but a row of the table has 1");
  EXPECT_REFUSED(op(embed, Front).set(embed.ids, noBuffer),
                 "every rank must hold all rows of a position table");
  EXPECT_REFUSED(shape(Front, op(embed, Front)[embed.ids]).element = DType::F32,
                 "'ids' holds f32, but must hold i32");
  EXPECT_REFUSED(shape(Front, op(embed, Front)[embed.ids]).space = RowSpace::Blocks,
                 "'ids' must be an argument in token order");
  EXPECT_REFUSED(plan.functions[Front].weights[Table].parts[0].size = 2,
                 "the vocabulary has fewer units than tp=4");
  EXPECT_REFUSED(op(embedGrad, FrontGrad).set(embedGrad.table, Table),
                 "(embed_grad): every rank must hold");
}

TEST_F(TrainingRules, Losses) {
  EXPECT_REFUSED(op(logitStats, Back).set(logitStats.stats, op(gemm, Back)[gemm.output]),
                 "'stats' must be a buffer of 2 columns");
  EXPECT_REFUSED(op(logitStats, Back).set(logitStats.labels, {0}),
                 "'labels' holds f32, but must hold i32");
  EXPECT_REFUSED(op(loss, Back).set(loss.vocabularySize, 40),
                 "vocabulary_size is 40, but the logits have 37 columns");
  EXPECT_REFUSED(op(loss, Back).set(loss.inbox, noBuffer),
                 "an inbox if, and only if, the vocabulary is split");
  EXPECT_REFUSED(op(loss, Back).set(loss.stats, op(loss, Back)[loss.result]),
                 "'stats' and 'inbox' must share a row space");
  EXPECT_REFUSED(step(lossSum, Total).rows.shard = 0, "it takes the whole batch");
  EXPECT_REFUSED(shape(Total, op(lossSum, Total)[lossSum.totals]).space = RowSpace::Tokens,
                 "'totals' must be a single row");
  EXPECT_REFUSED(
      op(lossGrad, BackGrad).set(lossGrad.scale, op(lossGrad, BackGrad)[lossGrad.losses]),
      "'scale' must be a single row");
  EXPECT_REFUSED(shape(BackGrad, op(lossGrad, BackGrad)[lossGrad.losses]).space = RowSpace::Blocks,
                 "'losses' must be an argument in token order");
  EXPECT_REFUSED(op(lossGrad, BackGrad).set(lossGrad.logitsGrad, op(gemm, BackGrad)[gemm.output]),
                 "'logits_grad' has 8 elements");
  const View twoParts{op(kernels::map, BackGrad)[kernels::map.y[0]].buffer};
  EXPECT_REFUSED(
      op(lossGrad, BackGrad).set(lossGrad.logits, twoParts).set(lossGrad.logitsGrad, twoParts),
      "the logits must be one part");
}

TEST_F(TrainingRules, GradientSteps) {
  EXPECT_REFUSED(step(weightGrad, BackGrad).lane = 2, "run on lane 0, not lane 2");
  EXPECT_REFUSED(op(weightGrad, BackGrad).set(weightGrad.weight, Qkv),
                 "(weight_grad): 'output_grad' has 10 elements");
  EXPECT_REFUSED(op(biasGrad, FrontGrad).set(biasGrad.bias, NormBias),
                 "'bias' has 8 elements on rank 0, but 'output_grad' has 12");
  EXPECT_REFUSED(
      op(normGrad, FrontGrad).set(normGrad.residual, op(biasGrad, FrontGrad)[biasGrad.outputGrad]),
      "'residual' has 12 elements");
  EXPECT_REFUSED(op(normGrad, FrontGrad).set(normGrad.inbox, op(gemm, FrontGrad)[gemm.output]),
                 "is not an inbox");
  const BufferOperand normed = qkNormRopeGrad.sections[0].input;
  EXPECT_REFUSED(op(qkNormRopeGrad, FrontGrad).set(normed, noBuffer),
                 "'norm0' and 'input0' must come together");
  EXPECT_REFUSED(op(qkNormRopeGrad, FrontGrad).set(normed, {0}),
                 "'input0' and 'input_grad0' must share a row space");
  EXPECT_REFUSED(op(qkNormRopeGrad, FrontGrad) = Launch(qkNormRopeGrad), "it lacks 'output_grad0'");
  EXPECT_REFUSED(
      shape(AttendGrad, op(attentionGrad, AttendGrad)[attentionGrad.stats]).parts[0].size = 8,
      "'stats' has 2 elements on rank 0, but the list of query heads has 1");
  EXPECT_REFUSED(
      shape(AttendGrad, op(attentionGrad, AttendGrad)[attentionGrad.keyGrad]).parts[0].unit = 0,
      "'key_grad' has 8 elements");
}

TEST_F(TrainingRules, EachPassWritesOnlyItsOwn) {
  EXPECT_REFUSED(plan.backwardCalls[1].arguments[6] = Ordered, "tensor 14 does not have the shape");
  EXPECT_REFUSED(plan.backwardCalls[0].arguments.back() = Query,
                 "backward call 0 (back_grad): it writes tensor 9, whose role is saved");
  EXPECT_REFUSED(plan.calls[Front].arguments[2] = PromptGrad,
                 "it writes tensor 5, whose role is input_gradient");
  EXPECT_REFUSED(plan.backwardCalls.pop_back(),
                 "input_gradient 'grad.prompt': tensor 5 is needed before any call");
  EXPECT_REFUSED(plan.backwardCalls.clear(),
                 "its role is output_gradient, but the plan has no backward calls");
}

TEST_F(TrainingRules, ATemporaryDoesNotReachTheBackwardPass) {
  EXPECT_REFUSED((plan.tensors[Losses].role = Tensor::Role::Temporary,
                  plan.tensors[Losses].offsetBytes = plan.scratchBytes, plan.scratchBytes += 4096),
                 "backward call 0 (back_grad): tensor 18 is needed before any call has written it");
}

TEST_F(TrainingRules, GradientsBelongToInputsAndOutputs) {
  EXPECT_REFUSED(plan.tensors[PromptGrad].name = "grad.labels",
                 "'grad.labels' is not the one gradient of an input of its shape");
  EXPECT_REFUSED(plan.tensors.push_back(plan.tensors[LossScale]),
                 "tensor 23: 'grad.loss' is not the one gradient of an output");
}

TEST_F(TrainingRules, BlockOrderIsShared) {
  EXPECT_REFUSED(variantOf(plan, BackGrad).blocks[0] = 2,
                 "tensor 17 is in the block order of back, which cuts 64 tokens differently");
  EXPECT_REFUSED(addVariant(Front).rowAlignment = 2, "which cuts 8 tokens differently");
  EXPECT_REFUSED(addVariant(Front), "(no error)");
}

TEST_F(TrainingRules, EveryGradientIsComplete) {
  EXPECT_REFUSED(removeBiasGrads(variantOf(plan, FrontGrad)),
                 "weight 'q.bias': it has a gradient, but no backward call adds to it");
  EXPECT_REFUSED(removeBiasGrads(addVariant(FrontGrad)),
                 "variant 1: it adds to other gradients than variant 0 does");
  EXPECT_REFUSED(plan.weights[Out].gradient = Gradient::None,
                 "it adds to the gradient of 'out', which has none");
  EXPECT_REFUSED(plan.weights[NormWeight].gradient = Gradient::None, "(no error)");
  EXPECT_REFUSED(
      variantOf(plan, Back)
          .steps.push_back({makeLaunch(biasGrad, {op(gemm, Back)[gemm.output], {NormBias}})}),
      "call 2: it adds to a gradient, which only a backward call may");
  EXPECT_REFUSED(step(embedGrad, FrontGrad, 1).rows.shard = 0,
                 "it adds only the rank's own rows to the gradient of 'table', which is split");
}

TEST_F(TrainingRules, ReplicatedGradientsAreSummedExactlyOnce) {
  EXPECT_REFUSED(
      plan.weights[NormWeight].gradient = Gradient::Local,
      "each rank adds only its share to the gradient of 'norm', which must therefore be summed");
  EXPECT_REFUSED(plan.weights[QueryNorm].gradient = Gradient::Local, "'q_norm', which must");
  EXPECT_REFUSED(plan.weights[Qkv].gradient = Gradient::Local,
                 "weight 'q': ranks hold copies of its heads, so its gradient must be summed");
  const auto takeAllRows = [&] {
    step(embedGrad, FrontGrad).rows.shard = Rows::allShards;
    op(embedGrad, FrontGrad).set(embedGrad.outputGrad, op(gemm, FrontGrad)[gemm.output]);
  };
  EXPECT_REFUSED(
      takeAllRows(),
      "each rank adds all of the gradient of 'positions', which must therefore be local");
}

TEST_F(TrainingRules, OneGradientUnderTwoNamesStaysOnOneLane) {
  const auto addBiasGrad = [&] {
    plan.functions[FrontGrad].weights.push_back(plan.weights[NormBias].shape);
    plan.backwardCalls.back().weights.push_back(NormBias);
    variantOf(plan, FrontGrad)
        .steps.push_back(
            {makeLaunch(biasGrad, {op(normGrad, FrontGrad)[normGrad.inputGrad], {Out + 1}}),
             {Rows::allBlocks, 0},
             2});
  };
  EXPECT_REFUSED(addBiasGrad(), "it passes 'norm.bias' twice, and adds to its gradient on several");
}

TEST_F(TrainingRules, ArenasHaveRoomForTheGradientSum) {
  const auto growPositions = [&] {
    plan.reference.reset();
    plan.weights[Positions].shape.parts[0].size = 100000;
    for (Function &function : plan.functions)
      function.weights[Positions] = plan.weights[Positions].shape;
  };
  EXPECT_REFUSED(growPositions(),
                 "summing its gradients takes at least 1048576 scratch and 3145728 shared bytes");
}

TEST_F(TrainingRules, Sources) {
  EXPECT_REFUSED(plan.weights[Qkv].sources.pop_back(), "it has 2 sources for 3 parts");
  EXPECT_REFUSED(plan.weights[Qkv].sources[2].firstRow = 25,
                 "a source's first_row is 25, but must be from 0 to 24");
  EXPECT_REFUSED(plan.weights[Qkv].sources[0].storedRows = 15, "a source's stored_rows is 15");
}

TEST_F(TrainingRules, Reference) {
  using Kind = GraphNode::Kind;
  EXPECT_REFUSED(node(Kind::Embedding).operands[0] = 2, "node 2 is not an input of one i32 column");
  EXPECT_REFUSED(node(Kind::Add).operands[0] = 0, "node 0 holds ids or a loss");
  EXPECT_REFUSED(node(Kind::Positions).columns = 4,
                 "(positions): node 4 is not a parameter of 48 x 4");
  EXPECT_REFUSED(node(Kind::LayerNorm).operands[2] = 2, "node 2 is not a parameter of 8 x 1");
  EXPECT_REFUSED(node(Kind::CrossEntropy).columns = 1, "it has two columns");
  EXPECT_REFUSED(plan.reference->results[0] -= 1, "result 0 differs from its output in its rows");
}

} // namespace
} // namespace tpo::plan::training
