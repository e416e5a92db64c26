#include "bench/Region.h"

#include "plan/Error.h"
#include "plan/Names.h"
#include "plan/PlanJson.h"

namespace tpo::bench {

using namespace plan;

Plan loadRegion(const std::string &path, int calls) {
  const Plan whole = loadPlan(path);
  const auto isAttention = [&](size_t call) {
    return call < whole.calls.size() && !whole.functions[whole.calls[call].function].isRowWise();
  };
  const bool isOneRegion = whole.calls.size() == 1 && !isAttention(0);
  if (!isOneRegion && (!isAttention(1) || isAttention(2) || !isAttention(3)))
    throw Error(ErrorKind::InvalidArgument, path,
                " has no region between two attentions; compile a model with --layers 2");
  const Call &source = whole.calls[isOneRegion ? 0 : 2];

  Plan region = whole;
  region.functions = {whole.functions[source.function]};
  region.tensors.clear();
  region.weights.clear();
  Call call;
  for (const Argument &argument : region.functions[0].arguments) {
    call.arguments.push_back(static_cast<int>(region.tensors.size()));
    region.tensors.push_back({concat("argument", region.tensors.size()),
                              argument.isResult ? Tensor::Role::Output : Tensor::Role::Input,
                              argument.shape});
  }
  for (const int weight : source.weights) {
    call.weights.push_back(static_cast<int>(region.weights.size()));
    region.weights.push_back(whole.weights[weight]);
  }
  region.calls.assign(calls, call);
  return region;
}

std::string describeSchedule(const Plan &region, int64_t tokens) {
  const Function &function = region.functions[0];
  const Variant &variant = function.variants[function.variantIndexFor(tokens)];
  std::string text = toString(variant.strategy);
  if (variant.strategy == Strategy::Pipelined || variant.blocks.size() > 1)
    for (size_t block = 0; block < variant.blocks.size(); ++block)
      text += concat(block == 0 ? " " : ":", variant.blocks[block]);
  return text;
}

} // namespace tpo::bench
