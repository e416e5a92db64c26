#include "kernels/gemm/AdaptedGemm.h"

#include "plan/Binding.h"
#include "plan/fusion/FusedTiles.h"
#include "plan/validate/StepScope.h"

namespace tpo::kernels {

void AdaptedGemm::verify(const LaunchScope &scope) const {
  const plan::Launch &launch = scope.launch;
  const bool transposes = launch[transposesWeight];
  const BufferOperand plain = transposes ? output : input;
  const BufferOperand stacked = transposes ? input : output;
  for (const WeightOperand each : {weight, down})
    scope.requireSame(scope.nameOf(plain), scope.widthsOf(plain), "a row of " + scope.nameOf(each),
                      scope.sizesOf({&scope.weightOf(each).columns, 1}));
  scope.requireSame(stacked, weight);
  scope.requireSame(low, down);
  scope.requireInterleavedAlike(stacked, weight);
  scope.requireInterleavedAlike(low, down);
  if (launch.has(bias)) {
    scope.place.require(!transposes, "a GEMM with a transposed weight has no bias");
    scope.requireSame(bias, output);
    scope.requireInterleavedAlike(output, bias);
  }

  scope.place.require(launch.has(ups[1]) || !launch.has(ups[2]), "'up2' needs 'up1'");
  std::vector<plan::Extent> rows;
  std::vector<plan::Extent> ranks;
  for (const WeightOperand up : ups)
    if (launch.has(up)) {
      scope.requireInterleavedAlike(stacked, up);
      const plan::WeightShape &shape = scope.weightOf(up);
      scope.place.require(shape.parts.size() == 1, scope.nameOf(up), " must be one part");
      rows.push_back(shape.parts.front());
      ranks.push_back(shape.columns);
    }
  scope.requireSame(scope.nameOf(stacked), scope.widthsOf(stacked), "a column of all up weights",
                    scope.sizesOf(rows));
  scope.requireSame(scope.nameOf(low), scope.widthsOf(low), "a row of all up weights",
                    scope.sizesOf(ranks));
}

// The adapters cost `flops` in the persistent kernel, whose tiles take 64 columns at a time. As
// GEMMs of their own they cost `extraBytes`.
plan::Work AdaptedGemm::workOf(const plan::Binding &binding, const plan::Launch &launch) const {
  const bool transposes = launch[transposesWeight];
  const int64_t inputs = binding.columnsOf(launch[input]).count;
  const int64_t outputs = binding.columnsOf(launch[output]).count;
  const int64_t ranks = binding.columnsOf(launch[low]).count;
  const int64_t terms =
      transposes ? 1 : std::ranges::count_if(ups, [&](auto up) { return launch.has(up); });
  const auto padded = [](int64_t columns) {
    return static_cast<double>(ceilDiv(columns, plan::slimStageTile) * plan::slimStageTile);
  };
  return {.extraBytes =
              static_cast<double>((inputs + (2 * outputs)) * byteSize(binding.plan.dtype)),
          .flops = 2 * ((padded(ranks) * static_cast<double>(inputs)) +
                        (padded(ceilDiv(ranks, terms)) * static_cast<double>(terms * outputs))),
          .gemmKind = transposes ? plan::GemmKind::InputGrad : plan::GemmKind::Forward,
          .inputColumns = inputs,
          .outputColumns = outputs};
}

runtime::GemmCall AdaptedGemm::gemmOf(const Arguments &args) const {
  return {args.rows, args[input], args[weight], args[bias], args[output], args[transposesWeight]};
}

runtime::AdapterCall AdaptedGemm::adapterOf(const Arguments &args) const {
  runtime::AdapterCall call{
      .low = args[low], .down = args[down], .scale = static_cast<float>(args[scale])};
  for (const WeightOperand up : ups)
    if (args.has(up))
      call.add(args[up], args.at(up).share.local.count, args.at(up).matrix.columns);
  return call;
}

void AdaptedGemm::forEachProduct(const Arguments &args,
                                 const std::function<void(const Product &)> &run) const {
  const runtime::AdapterCall adapter = adapterOf(args);
  const bool transposes = args[transposesWeight];
  struct Columns {
    BufferOperand operand;
    plan::Range range;
  };
  const auto all = [&](BufferOperand operand) {
    return Columns{operand, {0, args[operand].columns}};
  };
  const auto matrixOf = [&](const Columns &each) {
    runtime::Matrix matrix = args[each.operand];
    if (matrix.data != nullptr)
      matrix.data = static_cast<std::byte *>(matrix.data) +
                    (each.range.begin * byteSize(args.at(each.operand).element));
    matrix.columns = each.range.count;
    return matrix;
  };
  const auto productOf = [&](const Columns &from, const void *by, const Columns &to) {
    return Product{.call = {args.rows, matrixOf(from), by, nullptr, matrixOf(to), transposes},
                   .scale = to.operand.index == low.index ? adapter.scale : 1,
                   .inputColumn = args.at(from.operand).firstColumn + from.range.begin,
                   .outputColumn = args.at(to.operand).firstColumn + to.range.begin};
  };

  if (!transposes)
    run(productOf(all(input), adapter.down, all(low)));
  for (const auto &[up, columns, ranks] : std::span(adapter.parts).first(adapter.partCount))
    run(transposes ? productOf({input, columns}, up, {low, ranks})
                   : productOf({low, ranks}, up, {output, columns}));
  if (transposes)
    run(productOf(all(low), adapter.down, all(output)));
  // Last, so that the small update is not rounded to the size of the whole result.
  Product base = productOf(all(input), args[weight], all(output));
  base.call.bias = args[bias];
  base.accumulates = true;
  run(base);
}

} // namespace tpo::kernels

namespace tpo::plan {

std::optional<Adapter> adapterOf(const Operation &operation) {
  const auto &kernel = kernels::adaptedGemm;
  const Launch *launch = launchOf(kernel, operation);
  if (launch == nullptr)
    return std::nullopt;
  Adapter adapter{.low = (*launch)[kernel.low],
                  .down = (*launch)[kernel.down],
                  .scale = (*launch)[kernel.scale]};
  for (const WeightOperand up : kernel.ups)
    if (launch->has(up))
      adapter.ups[adapter.partCount++] = (*launch)[up];
  return adapter;
}

} // namespace tpo::plan
