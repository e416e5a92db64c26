#include "runtime/plan/TrainingExample.h"

namespace tpo::plan::training {
namespace {

using namespace kernels;
using enum RowSpace;

constexpr int64_t headDim = 4;
constexpr int64_t window = 16;
constexpr Extent whole{hidden};
constexpr Extent words{vocabulary, 1};
constexpr Extent queries{4 * headDim, headDim};
constexpr Extent keys{2 * headDim, headDim};
constexpr double epsilon = 1e-2;
constexpr double base = 100;
const RotaryScaling yarn{.kind = RotaryScaling::Kind::Yarn,
                         .factor = 4,
                         .originalPositions = 12,
                         .attentionFactor = 1.125};
constexpr Rows everything{Rows::allBlocks};

std::vector<Tensor> makeTensors() {
  using enum Tensor::Role;
  const Shape ids{Tokens, {{1}}, DType::I32};
  const Shape totals{Single, {{2}}, DType::F32};
  return {{"token_ids", Input, ids},
          {"labels", Input, ids},
          {"prompt", Input, {Shard, {whole}}},
          {"loss", Output, totals},
          {"grad.loss", OutputGradient, totals},
          {"grad.prompt", InputGradient, {Shard, {whole}}},
          {"stream", Saved, {Shard, {whole}}},
          {"normed", Saved, {Blocks, {whole}}},
          {"projected", Saved, {Blocks, {queries, keys, keys}}},
          {"query", Saved, {Tokens, {queries}}},
          {"key", Saved, {Tokens, {keys}}},
          {"value", Saved, {Tokens, {keys}}},
          {"attended", Saved, {Tokens, {queries}}},
          {"stats", Saved, {Tokens, {{4, 1}}, DType::F32}},
          {"ordered", Saved, {Blocks, {queries}}},
          {"active", Saved, {Blocks, {queries}}},
          {"hidden", Saved, {Blocks, {whole}}},
          {"logits", Saved, {Blocks, {words}}},
          {"losses", Saved, {Tokens, {{2}}, DType::F32}},
          {"attended_grad", Temporary, {Tokens, {queries}}},
          {"query_grad", Temporary, {Tokens, {queries}}},
          {"key_grad", Temporary, {Tokens, {keys}}},
          {"value_grad", Temporary, {Tokens, {keys}}}};
}

std::vector<Weight> makeWeights() {
  using enum Gradient;
  return {{{"table"}, {{words}, whole}, Local},
          {{"positions"}, {{{positions}}, whole}, Summed},
          {{"norm"}, {{whole}, {1}}, Summed},
          {{"norm.bias"}, {{whole}, {1}}, Summed},
          {{"q", "k", "v"},
           {{queries, keys, keys}, whole},
           Summed,
           {{"qkv", 0, 32, true}, {"qkv", 16, 32, true}, {"qkv", 24, 32, true}}},
          {{"q.bias", "k.bias", "v.bias"}, {{queries, keys, keys}, {1}}, Summed},
          {{"q_norm"}, {{{headDim}}, {1}}, Summed},
          {{"out"}, {{whole}, queries}, Local}};
}

/// Adds one function to the plan, and its one call. The function takes all of the plan's weights.
class Writer {
public:
  Writer(Plan &plan, std::vector<Call> &calls, const char *name, std::vector<int> reads,
         const std::vector<int> &writes, std::vector<int64_t> blocks = {1, 2})
      : plan(plan),
        call(calls.emplace_back(Call{static_cast<int>(plan.functions.size()), std::move(reads)})),
        function(plan.functions.emplace_back(Function{name})),
        variant(function.variants.emplace_back(
            Variant{.maxTokens = capacity, .blocks = std::move(blocks)})) {
    call.arguments.insert(call.arguments.end(), writes.begin(), writes.end());
    for (const int tensor : call.arguments)
      function.arguments.push_back(
          {plan.tensors[tensor].shape, std::ranges::count(writes, tensor) > 0});
    for (const Weight &weight : plan.weights) {
      call.weights.push_back(static_cast<int>(call.weights.size()));
      function.weights.push_back(weight.shape);
    }
  }

  View operator()(TensorName tensor, int part = View::allParts) const {
    return {static_cast<int>(std::ranges::find(call.arguments, tensor) - call.arguments.begin()),
            part};
  }

  /// It gets bytes of its own.
  View buffer(const Shape &shape, Arena arena = Arena::Scratch) {
    int64_t &used = arena == Arena::Shared ? plan.sharedBytes : plan.scratchBytes;
    variant.buffers.push_back({shape, arena, used});
    used += plan.bytesOf(variant, shape);
    return {static_cast<int>(function.arguments.size() + variant.buffers.size()) - 1};
  }

  void add(const Operation &operation, Rows rows = {}) {
    variant.steps.push_back({operation, rows});
  }

  void byBlock(const Operation &operation, int shard = Rows::allShards) {
    for (int block = 0; block < std::ssize(variant.blocks); ++block)
      add(operation, {block, shard});
  }

  /// Returns the inbox.
  View reduceScatter(View partial) {
    const View inbox = buffer({Inbox, {whole}}, Arena::Shared);
    byBlock(Collective{CollectiveKind::ReduceScatter, partial.buffer, inbox.buffer},
            Rows::receiverShard);
    return inbox;
  }

  void allGather(View rows) {
    byBlock(Collective{CollectiveKind::AllGather, rows.buffer, rows.buffer}, 0);
  }

  void allReduce(View partial, View sum) {
    const int inbox = buffer({WideInbox, {whole}}, Arena::Shared).buffer;
    byBlock(Collective{CollectiveKind::AllReduce, partial.buffer, inbox});
    byBlock(sumOf(partial, {inbox}, noBuffer, sum));
  }

private:
  Plan &plan;
  Call &call;
  Function &function;
  Variant &variant;
};

Launch withLayerNorm(const auto &kernel, Launch launch) {
  return launch.set(kernel.norm, NormWeight)
      .set(kernel.normBias, NormBias)
      .set(kernel.epsilon, epsilon)
      .set(kernel.isCentered, true);
}

/// Queries are normed, and they and the keys are rotated.
Launch withHeadFunctions(const auto &kernel, Launch launch) {
  for (const int index : {0, 1})
    launch.set(kernel.sections[index].function.rotaryBase, base)
        .set(kernel.sections[index].function.scaling, yarn);
  const HeadFunction &query = kernel.sections[0].function;
  return launch.set(query.norm, QueryNorm).set(query.epsilon, epsilon);
}

void addFront(Plan &plan) {
  Writer f(plan, plan.calls, "front", {Ids, Prompt},
           {Stream, Normed, Projected, Query, Key, Value});
  const View partial = f.buffer({Blocks, {whole}});
  const View placed = f.buffer({Shard, {whole}});
  const View prompted = f.buffer({Shard, {whole}});
  const View gathered = f.buffer({Blocks, {whole}}, Arena::Shared);
  f.byBlock(makeLaunch(embed, {{Table}, partial}).set(embed.ids, f(Ids)));
  f.byBlock(makeLaunch(embed, {{Positions}, placed}), 0);
  f.add(sumOf(placed, noBuffer, f(Prompt), prompted), {Rows::allBlocks, 0});
  f.byBlock(
      withLayerNorm(reduceAddNorm, sumOf(partial, f.reduceScatter(partial), prompted, f(Stream)))
          .set(reduceAddNorm.normed, gathered),
      0);
  f.allGather(gathered);
  f.byBlock(copyOf(gathered, f(Normed)));
  f.byBlock(launchOf({gathered, Qkv, QkvBias, f(Projected)}));
  f.byBlock(withHeadFunctions(qkNormRope, headsOf(headDim, {{f(Projected, 0), f(Query)},
                                                            {f(Projected, 1), f(Key)},
                                                            {f(Projected, 2), f(Value)}})));
}

void addAttend(Plan &plan) {
  Writer f(plan, plan.calls, "attend", {Query, Key, Value}, {Attended, Stats}, {1});
  f.add(makeLaunch(attention, {f(Query), f(Key), f(Value), f(Attended)})
            .set(attention.stats, f(Stats))
            .set(attention.headDim, headDim)
            .set(attention.window, window));
}

void addBack(Plan &plan) {
  Writer f(plan, plan.calls, "back", {Attended, Labels}, {Ordered, Active, Hidden, Logits, Losses});
  const View partial = f.buffer({Blocks, {whole}});
  const View stats = f.buffer({Blocks, {{2}}, DType::F32});
  const View inbox = f.buffer({WideInbox, {{2}}, DType::F32}, Arena::Shared);
  f.byBlock(copyOf(f(Attended), f(Ordered)));
  f.byBlock(activationOf(Activation::Silu, f(Ordered), f(Ordered), f(Active)));
  f.byBlock(launchOf({.input = f(Active), .weight = Out, .output = partial}));
  f.allReduce(partial, f(Hidden));
  f.byBlock(launchOf({.input = f(Hidden), .weight = Table, .output = f(Logits)}));
  f.byBlock(makeLaunch(logitStats, {f(Logits), f(Labels), stats}));
  f.add(Collective{CollectiveKind::AllReduce, stats.buffer, inbox.buffer}, everything);
  f.add(makeLaunch(loss, {stats, f(Labels), f(Losses)})
            .set(loss.inbox, inbox)
            .set(loss.vocabularySize, vocabulary),
        everything);
}

void addTotal(Plan &plan) {
  Writer f(plan, plan.calls, "total", {Losses, Labels}, {LossTotals}, {1});
  f.add(makeLaunch(lossSum, {f(Losses), f(Labels), f(LossTotals)}));
}

void addBackGrad(Plan &plan) {
  Writer f(plan, plan.backwardCalls, "back_grad",
           {Logits, Labels, Losses, LossScale, Hidden, Active, Ordered}, {AttendedGrad});
  const View logits = f.buffer({Blocks, {words}});
  const View partial = f.buffer({Blocks, {whole}});
  const View summed = f.buffer({Blocks, {whole}});
  const View active = f.buffer({Blocks, {queries}});
  const int factors = f.buffer({Blocks, {queries, queries}}).buffer;
  const View ordered = f.buffer({Blocks, {queries}});
  f.byBlock(makeLaunch(lossGrad, {f(Logits), f(Labels), f(Losses), f(LossScale), logits}));
  f.byBlock(
      launchOf({.input = logits, .weight = Table, .output = partial, .transposesWeight = true}));
  f.add(makeLaunch(weightGrad, {logits, f(Hidden), {Table}}), everything);
  f.allReduce(partial, summed);
  f.byBlock(makeLaunch(weightGrad, {summed, f(Active), {Out}}));
  f.byBlock(launchOf({.input = summed, .weight = Out, .output = active, .transposesWeight = true}));
  f.byBlock(
      makeLaunch(kernels::map, {active, {factors, 0}})
          .set(kernels::map.x[1], f(Ordered))
          .set(kernels::map.x[2], f(Ordered))
          .set(kernels::map.y[1], {factors, 1})
          .set(kernels::map.body, toText(scalar::Activation(Activation::Silu, true).gradient())));
  f.byBlock(sumOf({factors, 0}, noBuffer, {factors, 1}, ordered));
  f.byBlock(copyOf(ordered, f(AttendedGrad)));
}

void addAttendGrad(Plan &plan) {
  Writer f(plan, plan.backwardCalls, "attend_grad",
           {Query, Key, Value, Attended, Stats, AttendedGrad}, {QueryGrad, KeyGrad, ValueGrad},
           {1});
  f.add(Launch(attentionGrad)
            .set(attentionGrad.query, f(Query))
            .set(attentionGrad.key, f(Key))
            .set(attentionGrad.value, f(Value))
            .set(attentionGrad.output, f(Attended))
            .set(attentionGrad.stats, f(Stats))
            .set(attentionGrad.outputGrad, f(AttendedGrad))
            .set(attentionGrad.queryGrad, f(QueryGrad))
            .set(attentionGrad.keyGrad, f(KeyGrad))
            .set(attentionGrad.valueGrad, f(ValueGrad))
            .set(attentionGrad.headDim, headDim)
            .set(attentionGrad.window, window));
}

void addFrontGrad(Plan &plan) {
  Writer f(plan, plan.backwardCalls, "front_grad",
           {QueryGrad, KeyGrad, ValueGrad, Projected, Normed, Stream, Ids}, {PromptGrad});
  const int packed = f.buffer({Blocks, {queries, keys, keys}}).buffer;
  const View partial = f.buffer({Blocks, {whole}});
  const View gathered = f.buffer({Blocks, {whole}}, Arena::Shared);
  Launch heads(qkNormRopeGrad);
  for (int part = 0; const TensorName grad : {QueryGrad, KeyGrad, ValueGrad}) {
    const QkNormRopeGrad::Section &section = qkNormRopeGrad.sections[part];
    heads.set(section.outputGrad, f(grad)).set(section.inputGrad, {packed, part++});
  }
  f.byBlock(withHeadFunctions(qkNormRopeGrad, heads)
                .set(qkNormRopeGrad.headDim, headDim)
                .set(qkNormRopeGrad.sections[0].input, f(Projected, 0)));
  f.byBlock(
      launchOf({.input = {packed}, .weight = Qkv, .output = partial, .transposesWeight = true}));
  f.add(makeLaunch(weightGrad, {{packed}, f(Normed), {Qkv}}), everything);
  f.add(makeLaunch(biasGrad, {{packed}, {QkvBias}}), everything);
  f.byBlock(withLayerNorm(normGrad,
                          makeLaunch(normGrad, {partial, f(Stream), {NormWeight}, f(PromptGrad)}))
                .set(normGrad.inbox, f.reduceScatter(partial)),
            0);
  f.add(makeLaunch(embedGrad, {f(PromptGrad), {Positions}}), {Rows::allBlocks, 0});
  f.byBlock(copyOf(f(PromptGrad), gathered), 0);
  f.allGather(gathered);
  f.add(makeLaunch(embedGrad, {gathered, {Table}}).set(embedGrad.ids, f(Ids)), everything);
}

Graph makeReference() {
  using enum GraphNode::Kind;
  Graph graph;
  const auto add = [&](GraphNode node) {
    graph.nodes.push_back(std::move(node));
    return static_cast<int>(graph.nodes.size()) - 1;
  };
  const auto op = [&](GraphNode::Kind kind, std::vector<int> operands, int64_t columns) {
    const bool isNorm = kind == LayerNorm || kind == GraphNode::Kind::RmsNorm;
    return add({.kind = kind,
                .operands = std::move(operands),
                .columns = columns,
                .epsilon = isNorm ? epsilon : 0});
  };
  const auto parameter = [&](const std::string &name, int64_t rows, int64_t columns = 1) {
    return add({Parameter, {}, name, rows, columns});
  };
  const auto rotate = [&](int x, int64_t columns) {
    return add({.kind = Rotary,
                .operands = {x},
                .columns = columns,
                .headDim = headDim,
                .rotaryBase = base,
                .scaling = yarn});
  };
  const int ids = add({Input, {}, "token_ids", 0, 1});
  const int labels = add({Input, {}, "labels", 0, 1});
  const int table = parameter("table", vocabulary, hidden);
  int x = op(Embedding, {ids, table}, hidden);
  x = op(Add,
         {x, op(GraphNode::Kind::Positions, {parameter("positions", positions, hidden)}, hidden)},
         hidden);
  x = op(Add, {x, add({Input, {}, "prompt", 0, hidden})}, hidden);
  x = op(LayerNorm, {x, parameter("norm", hidden), parameter("norm.bias", hidden)}, hidden);
  const auto project = [&](const std::string &name, int64_t columns) {
    return op(Bias,
              {op(Linear, {x, parameter(name, columns, hidden)}, columns),
               parameter(name + ".bias", columns)},
              columns);
  };
  const int query = op(GraphNode::Kind::RmsNorm,
                       {project("q", queries.size), parameter("q_norm", headDim)}, queries.size);
  x = add({GraphNode::Kind::Attention,
           {rotate(query, queries.size), rotate(project("k", keys.size), keys.size),
            project("v", keys.size)},
           "",
           0,
           queries.size,
           headDim,
           window});
  x = op(GraphNode::Kind::Activate, {x, x}, queries.size);
  x = op(Linear, {x, parameter("out", hidden, queries.size)}, hidden);
  graph.results = {op(CrossEntropy, {op(Linear, {x, table}, vocabulary), labels}, 2)};
  return graph;
}

} // namespace

Plan makePlan(int tp) {
  Plan plan{.model = "training example",
            .cluster = "none",
            .tp = tp,
            .dtype = DType::F32,
            .maxTokens = capacity,
            .maxShardRows = tp == 1 ? capacity : capacity / 2,
            .tensors = makeTensors(),
            .weights = makeWeights(),
            .reference = makeReference(),
            .isDeterministic = true};
  for (Tensor &tensor : plan.tensors)
    if (tensor.role == Tensor::Role::Temporary) {
      tensor.offsetBytes = plan.scratchBytes;
      plan.scratchBytes += plan.bytesOf(tensor);
    }
  for (const auto add :
       {addFront, addAttend, addBack, addTotal, addBackGrad, addAttendGrad, addFrontGrad})
    add(plan);
  return plan;
}

} // namespace tpo::plan::training
