#include "runtime/plan/Refusal.h"
#include "runtime/plan/TrainingExample.h"

namespace tpo::plan::training {
namespace {

class TrainingRules : public testing::Test {
protected:
  template <typename Op>
  Op &op(int function, int ordinal = 0) {
    return opOf<Op>(plan, function, ordinal);
  }
  template <typename Op>
  Step &step(int function, int ordinal = 0) {
    return stepOf<Op>(plan, function, ordinal);
  }
  Shape &shape(int function, View view) {
    std::vector<Argument> &arguments = plan.functions[function].arguments;
    const int64_t local = view.buffer - std::ssize(arguments);
    return local < 0 ? arguments[view.buffer].shape
                     : variantOf(plan, function).buffers[local].shape;
  }
  template <typename Op>
  static void removeAll(Variant &variant) {
    std::erase_if(variant.steps, [](const Step &each) { return isAnyOf<Op>(each.operation); });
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
  EXPECT_REFUSED(shape(Back, op<Copy>(Back).output).element = Element::F32,
                 "(copy): the element of buffer 2 is f32, but must be plan");
  EXPECT_REFUSED(shape(Back, op<Copy>(Back).output).space = RowSpace::Single,
                 "buffer 2 is a single row, where one for each token is needed");
  EXPECT_REFUSED(variantOf(plan, Back).buffers[0].shape.space = RowSpace::Single,
                 "buffer 7: only an argument is a single row");
}

TEST_F(TrainingRules, AllBlocks) {
  EXPECT_REFUSED(step<WeightGrad>(BackGrad).rows.shard = 0,
                 "a shard's blocks do not lie back to back in buffer 8");
  EXPECT_REFUSED(shape(BackGrad, op<WeightGrad>(BackGrad).input).space = RowSpace::Tokens,
                 "buffers 8 and 4 hold the window's rows in different orders");
  EXPECT_REFUSED(step<Collective>(Front).rows.block = Rows::allBlocks,
                 "only a wide inbox takes all blocks at once");
}

TEST_F(TrainingRules, WideInboxes) {
  EXPECT_REFUSED(step<Collective>(Back).rows.shard = 0,
                 "a wide inbox takes the rows of all shards");
  EXPECT_REFUSED(op<Collective>(Back).source = 0,
                 "a wide inbox takes rows in block order, which buffer 0 is not in");
  EXPECT_REFUSED(op<Collective>(Front).kind = CollectiveKind::AllReduce,
                 "an all-reduce fills a wide inbox, which buffer 12 is not");
  EXPECT_REFUSED(op<Collective>(Back).destination = *op<Loss>(Back).inbox,
                 "the element of buffer 7 is plan, but must be f32");
}

TEST_F(TrainingRules, TransposedGemm) {
  EXPECT_REFUSED(op<Gemm>(Back).transposesWeight = true,
                 "the output has 8 elements on rank 0, but a row of the weight has 4");
  EXPECT_REFUSED(op<Gemm>(BackGrad).bias = NormBias, "with a transposed weight has no bias");
  EXPECT_REFUSED(op<Gemm>(BackGrad, 1).joinsPrevious = true, "has a transposed weight");
}

TEST_F(TrainingRules, NormsAndRotations) {
  const auto section = [&](int index) -> Heads::Section & {
    return op<Heads>(Front).sections[index];
  };
  EXPECT_REFUSED(op<Combine>(Front, 1).norm->bias = QueryNorm, "the norm's bias has 4 elements");
  EXPECT_REFUSED(section(0).norm->isCentered = true, "a head's norm is not centered");
  EXPECT_REFUSED(section(0).rotaryBase.reset(), "scaling needs a rotary_base");
  EXPECT_REFUSED(section(0).rotaryBase = 1, "rotary_base is 1, but must be finite and above 1");
  EXPECT_REFUSED(section(0).scaling.kind = RotaryScaling::Kind::None, "kind none has no settings");
  EXPECT_REFUSED(section(0).scaling.factor = 0, "factor is 0");
  EXPECT_REFUSED(section(0).scaling.highFreqFactor = 1, "high_freq_factor is 1");
  EXPECT_REFUSED(section(0).scaling.originalPositions = 0, "original_positions is 0");
}

TEST_F(TrainingRules, Embeddings) {
  EXPECT_REFUSED(op<Embed>(Front).table = Qkv, "the table must be one part");
  EXPECT_REFUSED(op<Embed>(Front).table = NormBias,
                 "an embedding has 8 elements on rank 0, but a row of the table has 1");
  EXPECT_REFUSED(op<Embed>(Front).ids.reset(), "every rank must hold all rows of a position table");
  EXPECT_REFUSED(shape(Front, *op<Embed>(Front).ids).element = Element::F32,
                 "the ids must be one i32 column");
  EXPECT_REFUSED(shape(Front, *op<Embed>(Front).ids).space = RowSpace::Blocks,
                 "the ids must be an argument in token order");
  EXPECT_REFUSED(plan.functions[Front].weights[Table].parts[0].size = 2,
                 "the vocabulary has fewer units than tp=4");
  EXPECT_REFUSED(op<EmbedGrad>(FrontGrad).table = Table, "(embed_grad): every rank must hold");
}

TEST_F(TrainingRules, Losses) {
  EXPECT_REFUSED(op<LogitStats>(Back).stats = op<Gemm>(Back).output,
                 "the stats must be two f32 columns for each token");
  EXPECT_REFUSED(op<LogitStats>(Back).labels = View{0}, "the labels must be one i32 column");
  EXPECT_REFUSED(op<Loss>(Back).vocabularySize = 40,
                 "vocabulary_size is 40, but the logits have 37 columns");
  EXPECT_REFUSED(op<Loss>(Back).inbox.reset(), "an inbox if, and only if, the vocabulary is split");
  EXPECT_REFUSED(op<Loss>(Back).stats = op<Loss>(Back).result,
                 "the stats must be in the order of the inbox's rows");
  EXPECT_REFUSED(step<LossSum>(Total).rows.shard = 0, "the sum of the losses covers all shards");
  EXPECT_REFUSED(shape(Total, op<LossSum>(Total).totals).space = RowSpace::Tokens,
                 "the totals must be a single row of two f32 columns");
  EXPECT_REFUSED(op<LossGrad>(BackGrad).scale = op<LossGrad>(BackGrad).losses,
                 "the scale must be a single row");
  EXPECT_REFUSED(shape(BackGrad, op<LossGrad>(BackGrad).losses).space = RowSpace::Blocks,
                 "the losses must be an argument in token order");
  EXPECT_REFUSED(op<LossGrad>(BackGrad).logitsGrad = op<Gemm>(BackGrad).output,
                 "the logits' gradient has 8 elements");
  EXPECT_REFUSED(op<LossGrad>(BackGrad).logits = View{op<ActivateGrad>(BackGrad).inputGrad.buffer},
                 "the logits must be one part");
}

TEST_F(TrainingRules, GradientSteps) {
  EXPECT_REFUSED(step<WeightGrad>(BackGrad).lane = 2, "run on lane 0, not lane 2");
  EXPECT_REFUSED(op<WeightGrad>(BackGrad).weight = Qkv,
                 "(weight_grad): the output has 10 elements");
  EXPECT_REFUSED(op<BiasGrad>(FrontGrad).bias = NormBias,
                 "the bias has 8 elements on rank 0, but the output's gradient has 12");
  EXPECT_REFUSED(op<NormGrad>(FrontGrad).residual = op<BiasGrad>(FrontGrad).outputGrad,
                 "the residual has 12 elements");
  EXPECT_REFUSED(op<NormGrad>(FrontGrad).inbox = op<Gemm>(FrontGrad).output.buffer,
                 "is not an inbox");
  EXPECT_REFUSED(op<ActivateGrad>(BackGrad).multiplier.reset(),
                 "multiplier_grad needs a multiplier");
  EXPECT_REFUSED(op<ActivateGrad>(BackGrad).inputGrad.part = View::allParts,
                 "the input's gradient has 8 elements");
  EXPECT_REFUSED(op<HeadsGrad>(FrontGrad).sections[0].input.reset(),
                 "norm and input must come together");
  EXPECT_REFUSED(op<HeadsGrad>(FrontGrad).sections[0].input = View{0},
                 "an input must be in the row space of its gradient");
  EXPECT_REFUSED(op<HeadsGrad>(FrontGrad).sections.clear(), "there are 0 sections");
  EXPECT_REFUSED(shape(AttendGrad, op<AttentionGrad>(AttendGrad).stats).parts[0].size = 8,
                 "a row of the stats has 2 elements on rank 0, but the list of query heads has 1");
  EXPECT_REFUSED(shape(AttendGrad, op<AttentionGrad>(AttendGrad).keyGrad).parts[0].unit = 0,
                 "the key's gradient has 8 elements");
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
  EXPECT_REFUSED(removeAll<BiasGrad>(variantOf(plan, FrontGrad)),
                 "weight 'q.bias': it has a gradient, but no backward call adds to it");
  EXPECT_REFUSED(removeAll<BiasGrad>(addVariant(FrontGrad)),
                 "variant 1: it adds to other gradients than variant 0 does");
  EXPECT_REFUSED(plan.weights[Out].gradient = Gradient::None,
                 "it adds to the gradient of 'out', which has none");
  EXPECT_REFUSED(plan.weights[NormWeight].gradient = Gradient::None, "(no error)");
  EXPECT_REFUSED(variantOf(plan, Back).steps.push_back({BiasGrad{op<Gemm>(Back).output, NormBias}}),
                 "call 2: it adds to a gradient, which only a backward call may");
  EXPECT_REFUSED(step<EmbedGrad>(FrontGrad, 1).rows.shard = 0,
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
    step<EmbedGrad>(FrontGrad).rows.shard = Rows::allShards;
    op<EmbedGrad>(FrontGrad).outputGrad = op<Gemm>(FrontGrad).output;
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
            {BiasGrad{op<NormGrad>(FrontGrad).inputGrad, Out + 1}, {Rows::allBlocks, 0}, 2});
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
