#include "bench/PlainRegion.h"

#include "bench/ranks/Region.h"
#include "device/cuda/exchange/Exchanger.h"
#include "device/cuda/fused/FusedGemm.h"
#include "device/cuda/fused/MultiGemm.h"
#include "kernels/Kernels.h"
#include "kernels/map/Activations.h"
#include "plan/fusion/Fusion.h"

#include <cmath>

namespace tpo::bench {

using namespace runtime;

namespace {

constexpr double epsilon = 1e-6;

Matrix columnsOf(const Matrix &matrix, int64_t first, int64_t count) {
  return {static_cast<uint16_t *>(matrix.data) + first, count, matrix.pitch};
}

} // namespace

bool PlainRegion::isDecoder(const plan::Plan &region) {
  return (launchesOf(kernels::gemm, region.functions[0]).size() == 4 ||
          launchesOf(kernels::adaptedGemm, region.functions[0]).size() == 4) &&
         launchesOf(kernels::scaledGemm, region.functions[0]).empty() &&
         launchesOf(kernels::qkNormRope, region.functions[0]).size() == 1;
}

PlainRegion::PlainRegion(harness::Backend &backend, const plan::Plan &region, int64_t tokens,
                         bool keepsAdapters)
    : backend(backend), stream(static_cast<cudaStream_t>(backend.stream())), dtype(region.dtype),
      tp(region.tp), tokens(tokens), gemms(dtype, stream), gpu(dtype, tokens, stream) {
  const plan::Function &function = region.functions[0];
  auto steps = launchesOf(kernels::gemm, function);
  if (steps.empty())
    steps = launchesOf(kernels::adaptedGemm, function);
  if (!isDecoder(region) && steps.size() != 1)
    throw Error(ErrorKind::InvalidArgument,
                "the serial plan's region is neither a decoder layer's nor one GEMM");
  const auto weightOf = [&](int gemm) {
    return function.weights[plan::gemmOf(steps[gemm]).weight];
  };
  const auto ranksOf = [&](int gemm) {
    const std::optional<plan::Adapter> adapter = plan::adapterOf(steps[gemm]);
    return adapter && keepsAdapters ? function.weights[adapter->down].rowsOn(0, tp) : 0;
  };
  const auto widthOf = [&](int gemm) { return weightOf(gemm).rowsOn(0, tp); };

  const Matrix attended = matrix(tokens, weightOf(0).columns.on(0, tp).count);
  if (!isDecoder(region)) {
    addGemm("gemm", attended, widthOf(0));
    backend.synchronize();
    return;
  }
  const Matrix normed =
      addReduce("reduce_1", addGemm("projection", attended, widthOf(0), ranksOf(0)));
  const Matrix gateAndUp = addGemm("fc1", normed, widthOf(1), ranksOf(1));
  const Matrix gated = addGate(gateAndUp);
  const Matrix next = addReduce("reduce_2", addGemm("fc2", gated, widthOf(2), ranksOf(2)));
  addHeads(addGemm("qkv", next, widthOf(3), ranksOf(3)), function);
  if (gated.columns % plan::fusedColumnGrain == 0) {
    const float radius = std::sqrt(3.0F / static_cast<float>(normed.columns));
    const void *weight = matrix(widthOf(1), normed.columns, radius).data;
    gatedGemm = {{tokens, normed, weight, nullptr, gated}, plan::Activation::Silu};
    if (region.isTraining()) {
      gatedGemm->halves = {columnsOf(gateAndUp, 0, gated.columns),
                           columnsOf(gateAndUp, gated.columns, gated.columns)};
      const Matrix both = matrix(tokens, gateAndUp.columns);
      const void *down = matrix(next.columns, gated.columns, radius).data;
      gatedGradient = {{tokens, next, down, nullptr, columnsOf(both, 0, gated.columns), true},
                       plan::Activation::Silu,
                       gatedGemm->halves,
                       columnsOf(both, gated.columns, gated.columns)};
    }
  }
  if (region.isTraining()) {
    for (Matrix grad; !tape.empty(); tape.pop_back())
      grad = tape.back()(grad);
  }

  KernelCall copy(kernels::copy, tokens, {attended, matrix(tokens, attended.columns)});
  gather = {
      .name = "gather", .enqueue = gpu.prepare(copy), .bytes = 2 * 2 * tokens * attended.columns};

  KernelCall gatedResidual(kernels::map, tokens, {normed, matrix(tokens, normed.columns)});
  gatedResidual.set(kernels::map.x[1], next)
      .set(kernels::map.v[0], matrix(1, normed.columns))
      .set(kernels::map.body, "y0 = x0 + v0 * tanh(0.5 * x1)");
  map = {.name = "map",
         .enqueue = gpu.prepare(gatedResidual),
         .bytes = 2 * 3 * tokens * normed.columns};
  backend.synchronize();
}

void PlainRegion::enqueue() const {
  for (const Kernel &kernel : kernels)
    kernel.enqueue();
}

double PlainRegion::timeEpilogueSaving(int rounds) const {
  if (!gatedGemm || !cuda::FusedGemm::create(dtype))
    return 0;
  constexpr int64_t counterBytes = 128;
  const harness::Buffer counters = backend.allocate(2 * counterBytes);
  backend.fillWithNaN(counters.get(), 2 * counterBytes);
  CounterValue done{static_cast<uint32_t *>(counters.get()), ~0U};
  CounterValue tickets{done.address + (counterBytes / sizeof(uint32_t)), ~0U};
  const MultiGemmStage stage{.rows = {0, tokens}, .done = &done};
  const cuda::MultiGemm multiGemm(dtype);
  const int sms = cuda::currentDeviceAttribute(cudaDevAttrMultiProcessorCount) / 2 * 2;

  Stopwatch stopwatch(stream);
  stopwatch.add("plain", [&] { enqueue(); });
  stopwatch.add("fused", [&] {
    for (const Kernel &kernel : kernels)
      if (kernel.name == "fc1")
        multiGemm.launch({.products = {&*gatedGemm, 1}, .stages = {&stage, 1}, .tickets = &tickets},
                         sms, stream);
      else if (kernel.name != "gate")
        kernel.enqueue();
  });
  const harness::Buffer board = backend.allocate(sizeof(DirectBoard));
  cuda::check(cudaMemsetAsync(board.get(), 0, sizeof(DirectBoard), stream), "clear memory");
  const PeerLinks links{.ranks = 1, .board = static_cast<DirectBoard *>(board.get())};
  const cuda::Exchanger exchanger(dtype, /*hasStages=*/true, /*hasGradients=*/false);
  if (gatedGradient)
    stopwatch.add("fused gradient", [&] {
      for (const Kernel &kernel : kernels)
        if (kernel.name == "fc2_grad")
          exchanger.launch(
              {.links = links, .products = {&*gatedGradient, 1}, .stages = {&stage, 1}},
              {.sms = sms, .stream = stream});
        else if (kernel.name != "gate_grad")
          kernel.enqueue();
    });
  const auto times = stopwatch.run(rounds);
  double saved = 0;
  for (const auto &[name, taken] : times)
    saved += std::max(0.0, times.at("plain").micros - taken.micros);
  return saved;
}

Matrix PlainRegion::matrix(int64_t rows, int64_t columns, float radius) {
  void *data = buffers.emplace_back(backend.allocate(2 * rows * columns)).get();
  fillRandomly(backend, dtype, data, 2 * rows * columns, radius);
  return {data, columns, columns};
}

float *PlainRegion::gradient(int64_t count) {
  return static_cast<float *>(matrix(1, 2 * count).data);
}

void PlainRegion::addProduct(std::string name, const PlainGemms::Operand &left,
                             const PlainGemms::Operand &right, const PlainGemms::Operand &product,
                             PlainGemms::Sum sum) {
  kernels.push_back({std::move(name), gemms.prepare(left, right, product, sum), product.rows,
                     product.columns, left.isTransposed ? left.rows : left.columns});
}

void PlainRegion::addRowKernel(std::string name, KernelCall call, int64_t bytes) {
  kernels.push_back({.name = std::move(name), .enqueue = gpu.prepare(call), .bytes = bytes});
}

std::vector<Matrix> PlainRegion::partialSums(const Matrix &own) {
  std::vector<Matrix> addends = {own};
  for (int peer = 1; peer < tp; ++peer)
    addends.push_back(matrix(plan::evenShare(tokens, tp, 0).count, own.columns));
  return addends;
}

Matrix PlainRegion::addGemm(const std::string &name, const Matrix &input, int64_t columns,
                            int64_t ranks) {
  if (ranks > 0)
    return addAdaptedGemm(name, input, columns, ranks);
  const int64_t depth = input.columns;
  void *weight = matrix(columns, depth, std::sqrt(3.0F / static_cast<float>(depth))).data;
  const Matrix output = matrix(tokens, columns);
  addProduct(name, {input.data, tokens, depth}, {weight, columns, depth, true},
             {output.data, tokens, columns});
  tape.emplace_back([=, this](const Matrix &outputGrad) {
    const Matrix inputGrad = matrix(tokens, depth);
    addProduct(name + "_grad", {outputGrad.data, tokens, columns}, {weight, columns, depth},
               {inputGrad.data, tokens, depth});
    addProduct(name + "_weight_grad", {outputGrad.data, tokens, columns, true},
               {input.data, tokens, depth}, {gradient(columns * depth), columns, depth},
               PlainGemms::Sum::Floats);
    return inputGrad;
  });
  return output;
}

Matrix PlainRegion::addAdaptedGemm(const std::string &name, const Matrix &input, int64_t columns,
                                   int64_t ranks) {
  using enum PlainGemms::Sum;
  const int64_t depth = input.columns;
  const float radius = std::sqrt(3.0F / static_cast<float>(depth));
  void *weight = matrix(columns, depth, radius).data;
  void *down = matrix(ranks, depth, radius).data;
  void *up = matrix(columns, ranks, radius).data;
  void *low = matrix(tokens, ranks).data;
  const Matrix output = matrix(tokens, columns);
  const PlainGemms::Operand rows{input.data, tokens, depth};
  addProduct(name + "_down", rows, {down, ranks, depth, true}, {low, tokens, ranks});
  addProduct(name + "_up", {low, tokens, ranks}, {up, columns, ranks, true},
             {output.data, tokens, columns});
  addProduct(name, rows, {weight, columns, depth, true}, {output.data, tokens, columns}, Rounded);
  tape.emplace_back([=, this](const Matrix &outputGrad) {
    const Matrix inputGrad = matrix(tokens, depth);
    void *lowGrad = matrix(tokens, ranks).data;
    addProduct(name + "_up_grad", {outputGrad.data, tokens, columns}, {up, columns, ranks},
               {lowGrad, tokens, ranks});
    addProduct(name + "_down_grad", {lowGrad, tokens, ranks}, {down, ranks, depth},
               {inputGrad.data, tokens, depth});
    addProduct(name + "_grad", {outputGrad.data, tokens, columns}, {weight, columns, depth},
               {inputGrad.data, tokens, depth}, Rounded);
    addProduct(name + "_up_weight_grad", {outputGrad.data, tokens, columns, true},
               {low, tokens, ranks}, {gradient(columns * ranks), columns, ranks}, Floats);
    addProduct(name + "_down_weight_grad", {lowGrad, tokens, ranks, true}, rows,
               {gradient(ranks * depth), ranks, depth}, Floats);
    return inputGrad;
  });
  return output;
}

Matrix PlainRegion::addReduce(const std::string &name, const Matrix &partial) {
  const int64_t rows = plan::evenShare(tokens, tp, 0).count;
  const int64_t columns = partial.columns;
  const int64_t bytes = 2 * (tp + 3) * rows * columns;
  const Matrix sum = matrix(rows, columns);
  const Matrix weight = matrix(1, columns);
  const Matrix normed = matrix(tokens, columns);
  const auto &reduce = kernels::reduceAddNorm;
  addRowKernel(name,
               KernelCall(reduce, rows, {partial})
                   .setPartials(partialSums(partial))
                   .set(reduce.residual, matrix(rows, columns))
                   .set(reduce.sum, sum)
                   .set(reduce.norm, weight)
                   .set(reduce.epsilon, epsilon)
                   .set(reduce.normed, normed),
               bytes);

  tape.emplace_back([=, this](const Matrix &normedGrad) {
    const Matrix inputGrad = matrix(tokens, columns);
    const auto &grad = kernels::normGrad;
    addRowKernel(name + "_grad",
                 KernelCall(grad, rows, {normedGrad, sum, weight, inputGrad})
                     .setPartials(partialSums(normedGrad))
                     .set(grad.residual, matrix(rows, columns))
                     .set(grad.epsilon, epsilon)
                     .setGradient(grad.norm, gradient(columns)),
                 bytes);
    return inputGrad;
  });
  return normed;
}

Matrix PlainRegion::addGate(const Matrix &gateAndUp) {
  const int64_t inner = gateAndUp.columns / 2;
  const Matrix gate = columnsOf(gateAndUp, 0, inner);
  const Matrix up = columnsOf(gateAndUp, inner, inner);
  const Matrix output = matrix(tokens, inner);
  const auto &kernel = kernels::map;
  const scalar::Activation silu(plan::Activation::Silu, /*isGated=*/true);
  addRowKernel(
      "gate",
      KernelCall(kernel, tokens, {gate, output}).set(kernel.x[1], up).set(kernel.body, silu.body()),
      2 * 3 * tokens * inner);
  tape.emplace_back([=, this](const Matrix &outputGrad) {
    const Matrix both = matrix(tokens, 2 * inner);
    addRowKernel("gate_grad",
                 KernelCall(kernel, tokens, {outputGrad, columnsOf(both, 0, inner)})
                     .set(kernel.x[1], gate)
                     .set(kernel.x[2], up)
                     .set(kernel.y[1], columnsOf(both, inner, inner))
                     .set(kernel.body, toText(silu.gradient())),
                 2 * 5 * tokens * inner);
    return both;
  });
  return output;
}

void PlainRegion::addHeads(const Matrix &qkv, const plan::Function &function) {
  const auto &kernel = kernels::qkNormRope;
  const plan::Launch launch = launchesOf(kernel, function).front();
  const int64_t headDim = launch[kernel.headDim];
  KernelCall call(kernel, tokens, {});
  call.set(kernel.headDim, headDim);
  std::vector<Matrix> inputs;
  int64_t first = 0;
  for (const auto &[input, head, output] : kernel.sections) {
    if (!launch.has(input))
      break;
    const int64_t columns = function.arguments.at(launch[output].buffer).shape.columnsOn(0, tp);
    call.set(input, inputs.emplace_back(columnsOf(qkv, first, columns)))
        .set(head.rotaryBase, launch[head.rotaryBase])
        .set(output, matrix(tokens, columns));
    if (launch.has(head.norm))
      call.set(head.norm, matrix(1, headDim)).set(head.epsilon, epsilon);
    first += columns;
  }
  addRowKernel("heads", call, 2 * 2 * tokens * qkv.columns);
  tape.emplace_back(
      [=, this](const Matrix & /*fromAttention*/) { return addHeadsGrad(launch, inputs); });
}

Matrix PlainRegion::addHeadsGrad(const plan::Launch &forward, std::span<const Matrix> inputs) {
  const auto &kernel = kernels::qkNormRopeGrad;
  const int64_t headDim = forward[kernels::qkNormRope.headDim];
  const Matrix qkvGrad = matrix(tokens, inputs[0].pitch);
  KernelCall call(kernel, tokens, {});
  call.set(kernel.headDim, headDim);
  int64_t first = 0;
  int64_t bytes = 0;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const auto &[outputGrad, head, input, inputGrad] = kernel.sections[index];
    const kernels::HeadFunction &forwardHead = kernels::qkNormRope.sections[index].function;
    const int64_t columns = inputs[index].columns;
    const bool isNormed = forward.has(forwardHead.norm);
    call.set(outputGrad, matrix(tokens, columns))
        .set(head.rotaryBase, forward[forwardHead.rotaryBase])
        .set(inputGrad, columnsOf(qkvGrad, first, columns));
    if (isNormed)
      call.set(input, inputs[index])
          .set(head.norm, matrix(1, headDim))
          .set(head.epsilon, epsilon)
          .setGradient(head.norm, gradient(headDim));
    first += columns;
    bytes += 2 * (isNormed ? 3 : 2) * tokens * columns;
  }
  addRowKernel("heads_grad", call, bytes);
  return qkvGrad;
}

} // namespace tpo::bench
