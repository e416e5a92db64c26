#include "runtime/plan/Example.h"

#include <numeric>

namespace tpo::plan::example {
namespace {

constexpr Extent whole{hidden};
constexpr Extent queries{24 * headDim, 2 * headDim};
constexpr Extent keys{12 * headDim, headDim};
constexpr double epsilon = 1e-6;
constexpr double rotaryBase = 10000;
constexpr int sendLane = 1;
constexpr int ready = 0;

Shape shard(Extent extent) { return {RowSpace::Shard, {extent}}; }
Shape tokens(Extent extent) { return {RowSpace::Tokens, {extent}}; }
WeightShape vector(int64_t size) { return {{{size}}, {1}}; }

std::vector<int> everyPeer(int tp) {
  std::vector<int> peers(tp - 1);
  std::iota(peers.begin(), peers.end(), 1);
  return peers;
}

Variant beginPipelined(const Variant &serialVariant, int tp) {
  return {.maxTokens = capacity,
          .strategy = strategies::pipelined,
          .blocks = {1, 2},
          .buffers = serialVariant.buffers,
          .steps = {{Signal{ready, everyPeer(tp)}}, {Wait{ready, everyPeer(tp)}, {}, sendLane}}};
}

void sendAfterLastStep(Variant &variant, int source, int destination, Rows rows, int tp) {
  const int last = static_cast<int>(variant.steps.size()) - 1;
  variant.steps.push_back({Send{source, destination, everyPeer(tp)}, rows, sendLane, {last}});
  variant.steps.push_back({Signal{1 + rows.block, everyPeer(tp)}, {}, sendLane});
}

Function makeGather(int tp) {
  const auto &add = kernels::reduceAddNorm;
  const Launch norm =
      makeLaunch(add, {{0}}).set(add.norm, 0).set(add.epsilon, epsilon).set(add.normed, {4});
  const Launch project = launchOf({.input = {4}, .weight = 1, .output = {5}});
  const kernels::HeadFunction &query = kernels::qkNormRope.sections[0].function;
  const kernels::HeadFunction &key = kernels::qkNormRope.sections[1].function;
  const Launch scatter = headsOf(headDim, {{{5, 0}, {1}}, {{5, 1}, {2}}, {{5, 2}, {3}}})
                             .set(query.norm, 2)
                             .set(query.epsilon, epsilon)
                             .set(query.rotaryBase, rotaryBase)
                             .set(key.rotaryBase, rotaryBase);
  const Variant few{.maxTokens = 8,
                    .buffers = {{{RowSpace::Blocks, {whole}}, Arena::Shared},
                                {{RowSpace::Blocks, {queries, keys, keys}}}},
                    .steps = {{norm, {0, 0}},
                              {Collective{CollectiveKind::AllGather, 4, 4}, {0, 0}},
                              {project},
                              {scatter}}};
  Variant many = beginPipelined(few, tp);
  for (const int block : {0, 1}) {
    many.steps.push_back({norm, {block, 0}});
    sendAfterLastStep(many, 4, 4, {block, 0}, tp);
  }
  for (const int block : {0, 1}) {
    many.steps.push_back({Wait{1 + block, everyPeer(tp)}});
    many.steps.push_back({project, {block}});
    many.steps.push_back({scatter, {block}});
  }
  return {"gather",
          {{shard(whole)}, {tokens(queries), true}, {tokens(keys), true}, {tokens(keys), true}},
          {vector(hidden), {{queries, keys, keys}, whole}, vector(headDim)},
          {few, many}};
}

Function makeAttend() {
  const auto &kernel = kernels::attention;
  const Launch launch =
      makeLaunch(kernel, {{0}, {1}, {2}, {3}}).set(kernel.headDim, headDim).set(kernel.window, 16);
  return {"attend",
          {{tokens(queries)}, {tokens(keys)}, {tokens(keys)}, {tokens(queries), true}},
          {},
          {{.maxTokens = capacity, .steps = {{launch}}}}};
}

Function makeReduce(int tp) {
  const Launch order = copyOf({0}, {3});
  const Launch activate = activationOf(Activation::Gelu, {3}, {3}, {4});
  const Launch project = launchOf({.input = {4}, .weight = 0, .output = {5}});
  const Launch add = sumOf({5}, {6}, {1}, {2}).set(kernels::reduceAddNorm.bias, 1);
  const Variant few{
      .maxTokens = 8,
      .buffers = {{{RowSpace::Blocks, {queries}}},
                  {{RowSpace::Blocks, {queries}}},
                  {{RowSpace::Blocks, {whole}}},
                  {{RowSpace::Inbox, {whole}}, Arena::Shared}},
      .steps = {{order},
                {activate},
                {project},
                {Collective{CollectiveKind::ReduceScatter, 5, 6}, {0, Rows::receiverShard}},
                {add, {0, 0}}}};
  Variant many = beginPipelined(few, tp);
  for (const int block : {0, 1}) {
    many.steps.insert(many.steps.end(),
                      {{order, {block}}, {activate, {block}}, {project, {block}}});
    sendAfterLastStep(many, 5, 6, {block, Rows::receiverShard}, tp);
  }
  for (const int block : {0, 1})
    many.steps.insert(many.steps.end(), {{Wait{1 + block, everyPeer(tp)}}, {add, {block, 0}}});
  return {"reduce",
          {{tokens(queries)}, {shard(whole)}, {shard(whole), true}},
          {{{whole}, queries}, vector(hidden)},
          {few, many}};
}

Graph makeReference() {
  using enum GraphNode::Kind;
  const int64_t q = queries.size;
  const int64_t k = keys.size;
  return {{{Input, {}, "x", 0, hidden},                            // 0
           {Parameter, {}, "norm", hidden, 1},                     // 1
           {RmsNorm, {0, 1}, "", 0, hidden, 0, 0, epsilon},        // 2
           {Parameter, {}, "q", q, hidden},                        // 3
           {Parameter, {}, "k", k, hidden},                        // 4
           {Parameter, {}, "v", k, hidden},                        // 5
           {Linear, {2, 3}, "", 0, q},                             // 6
           {Linear, {2, 4}, "", 0, k},                             // 7
           {Linear, {2, 5}, "", 0, k},                             // 8
           {Parameter, {}, "q_norm", headDim, 1},                  // 9
           {RmsNorm, {6, 9}, "", 0, q, 0, 0, epsilon},             // 10
           {Rotary, {10}, "", 0, q, headDim, 0, 0, 0, rotaryBase}, // 11
           {Rotary, {7}, "", 0, k, headDim, 0, 0, 0, rotaryBase},  // 12
           {Attention, {11, 12, 8}, "", 0, q, headDim, 16},        // 13
           {.kind = Activate, .operands = {13, 13}, .columns = q, .function = Activation::Gelu},
           {Parameter, {}, "o", hidden, q},    // 15
           {Linear, {14, 15}, "", 0, hidden},  // 16
           {Parameter, {}, "bias", hidden, 1}, // 17
           {Bias, {16, 17}, "", 0, hidden},    // 18
           {Add, {18, 0}, "", 0, hidden}},     // 19
          {19}};
}

/// Gives everything bytes of its own.
void layOut(Plan &plan) {
  for (Tensor &tensor : plan.tensors)
    if (tensor.role == Tensor::Role::Temporary) {
      tensor.offsetBytes = plan.scratchBytes;
      plan.scratchBytes += plan.bytesOf(tensor);
    }
  for (Function &function : plan.functions)
    for (Variant &variant : function.variants)
      for (Buffer &buffer : variant.buffers) {
        int64_t &used = buffer.arena == Arena::Shared ? plan.sharedBytes : plan.scratchBytes;
        buffer.offsetBytes = used;
        used += plan.bytesOf(variant, buffer.shape);
      }
}

} // namespace

Plan makePlan(int tp) {
  using enum Tensor::Role;
  Plan plan{.model = "example",
            .cluster = "none",
            .tp = tp,
            .dtype = DType::F32,
            .maxTokens = capacity,
            .maxShardRows = capacity / 2,
            .tensors = {{"x", Input, shard(whole)},
                        {"q", Temporary, tokens(queries)},
                        {"k", Temporary, tokens(keys)},
                        {"v", Temporary, tokens(keys)},
                        {"attended", Temporary, tokens(queries)},
                        {"y", Output, shard(whole)}},
            .weights = {{{"norm"}, vector(hidden)},
                        {{"q", "k", "v"}, {{queries, keys, keys}, whole}},
                        {{"q_norm"}, vector(headDim)},
                        {{"o"}, {{whole}, queries}},
                        {{"bias"}, vector(hidden)}},
            .functions = {makeGather(tp), makeAttend(), makeReduce(tp)},
            .calls = {{gather, {0, 1, 2, 3}, {0, 1, 2}},
                      {attend, {1, 2, 3, 4}, {}},
                      {reduce, {4, 0, 5}, {3, 4}}},
            .reference = makeReference()};
  layOut(plan);
  return plan;
}

std::string errorOf(const std::function<void()> &action) {
  try {
    action();
  } catch (const Error &error) {
    return error.what();
  }
  return "(no error)";
}

} // namespace tpo::plan::example
