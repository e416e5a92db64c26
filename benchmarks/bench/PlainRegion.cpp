#include "bench/PlainRegion.h"

#include "bench/Region.h"
#include "device/cuda/fused/FusedGemm.h"
#include "device/cuda/fused/MultiGemm.h"
#include "plan/Rotary.h"
#include "plan/fusion/Fusion.h"
#include "plan/memory/CudaMemory.h"

#include <cmath>
#include <numeric>

namespace tpo::bench {

using namespace runtime;

namespace {

constexpr double epsilon = 1e-6;

Matrix columnsOf(const Matrix &matrix, int64_t first, int64_t count) {
  return {static_cast<uint16_t *>(matrix.data) + first, count, matrix.pitch};
}

} // namespace

PlainRegion::PlainRegion(harness::Backend &backend, const plan::Plan &region, int64_t tokens)
    : backend(backend), stream(static_cast<cudaStream_t>(backend.stream())), dtype(region.dtype),
      tp(region.tp), tokens(tokens), gemms(dtype, stream), partials(gradient(plan::partialFloats)) {
  const plan::Function &function = region.functions[0];
  const auto steps = operationsOf<plan::Gemm>(function);
  const bool isDecoder = steps.size() == 4 && operationsOf<plan::Heads>(function).size() == 1;
  if (!isDecoder && steps.size() != 1)
    throw Error(ErrorKind::InvalidArgument,
                "the serial plan's region is neither a decoder layer's nor one GEMM");
  const auto widthOf = [&](int gemm) { return function.weights[steps[gemm].weight].rowsOn(0, tp); };

  const Matrix attended = matrix(tokens, function.weights[steps[0].weight].columns.on(0, tp).count);
  if (!isDecoder) {
    addGemm("gemm", attended, widthOf(0));
    backend.synchronize();
    return;
  }
  const Matrix normed = addReduce("reduce_1", addGemm("projection", attended, widthOf(0)));
  const Matrix gateAndUp = addGemm("fc1", normed, widthOf(1));
  const Matrix gated = addGate(gateAndUp);
  const Matrix next = addReduce("reduce_2", addGemm("fc2", gated, widthOf(2)));
  addHeads(addGemm("qkv", next, widthOf(3)), function);
  if (gated.columns % plan::fusedColumnGrain == 0) {
    const float radius = std::sqrt(3.0F / static_cast<float>(normed.columns));
    const void *weight = matrix(widthOf(1), normed.columns, radius).data;
    gatedGemm = {{tokens, normed, weight, nullptr, gated}, /*activates=*/true};
    if (region.isTraining())
      gatedGemm->halves = {columnsOf(gateAndUp, 0, gated.columns),
                           columnsOf(gateAndUp, gated.columns, gated.columns)};
  }
  if (region.isTraining()) {
    for (Matrix grad; !tape.empty(); tape.pop_back())
      grad = tape.back()(grad);
  }

  gather = {.name = "gather",
            .enqueue =
                [this, attended, gathered = matrix(tokens, attended.columns)] {
                  const RowRun run{.rows = this->tokens};
                  cuda::launchCopy({{&run, 1}, attended, gathered}, stream);
                },
            .bytes = 2 * 2 * tokens * attended.columns};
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
  const auto times = stopwatch.run(rounds);
  return std::max(0.0, times.at("plain").micros - times.at("fused").micros);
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
                             bool accumulates) {
  kernels.push_back({std::move(name), gemms.prepare(left, right, product, accumulates),
                     product.rows, product.columns, left.isTransposed ? left.rows : left.columns});
}

std::vector<Matrix> PlainRegion::partialSums(const Matrix &own) {
  std::vector<Matrix> addends = {own};
  for (int peer = 1; peer < tp; ++peer)
    addends.push_back(matrix(plan::evenShare(tokens, tp, 0).count, own.columns));
  return addends;
}

Matrix PlainRegion::addGemm(const std::string &name, const Matrix &input, int64_t columns) {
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
               {input.data, tokens, depth}, {gradient(columns * depth), columns, depth}, true);
    return inputGrad;
  });
  return output;
}

Matrix PlainRegion::addReduce(const std::string &name, const Matrix &partial) {
  const int64_t rows = plan::evenShare(tokens, tp, 0).count;
  const int64_t columns = partial.columns;
  const int64_t bytes = 2 * (tp + 3) * rows * columns;
  const CombineCall reduce{.rows = rows,
                           .residual = matrix(rows, columns),
                           .sum = matrix(rows, columns),
                           .normWeight = matrix(1, columns).data,
                           .epsilon = epsilon,
                           .normed = matrix(tokens, columns)};
  const auto enqueue = [this, call = reduce, addends = partialSums(partial)]() mutable {
    call.addends = addends;
    cuda::launchCombine(dtype, call, stream);
  };
  kernels.push_back({.name = name, .enqueue = enqueue, .bytes = bytes});

  tape.emplace_back([=, this](const Matrix &normedGrad) {
    cuda::loadNormGradKernels(dtype, columns, false);
    const NormGradCall grad{.rows = rows,
                            .input = reduce.sum,
                            .normWeight = reduce.normWeight,
                            .epsilon = epsilon,
                            .residual = matrix(rows, columns),
                            .inputGrad = matrix(tokens, columns),
                            .weightGrad = gradient(columns)};
    const auto enqueueGrad = [this, call = grad, addends = partialSums(normedGrad)]() mutable {
      call.addends = addends;
      cuda::launchNormGrad(dtype, call, partials, stream);
    };
    kernels.push_back({.name = name + "_grad", .enqueue = enqueueGrad, .bytes = bytes});
    return grad.inputGrad;
  });
  return reduce.normed;
}

Matrix PlainRegion::addGate(const Matrix &gateAndUp) {
  const int64_t inner = gateAndUp.columns / 2;
  const ActivateCall gate{tokens, plan::Activation::Silu, columnsOf(gateAndUp, 0, inner),
                          columnsOf(gateAndUp, inner, inner), matrix(tokens, inner)};
  kernels.push_back({.name = "gate",
                     .enqueue = [this, gate] { cuda::launchActivate(dtype, gate, stream); },
                     .bytes = 2 * 3 * tokens * inner});
  tape.emplace_back([=, this](const Matrix &outputGrad) {
    const Matrix both = matrix(tokens, 2 * inner);
    const ActivateGradCall grad{tokens,
                                gate.function,
                                outputGrad,
                                gate.input,
                                gate.multiplier,
                                columnsOf(both, 0, inner),
                                columnsOf(both, inner, inner)};
    kernels.push_back({.name = "gate_grad",
                       .enqueue = [this, grad] { cuda::launchActivateGrad(dtype, grad, stream); },
                       .bytes = 2 * 5 * tokens * inner});
    return both;
  });
  return gate.output;
}

void PlainRegion::addHeads(const Matrix &qkv, const plan::Function &function) {
  const plan::Heads heads = operationsOf<plan::Heads>(function).front();
  const auto upload = [&](const auto &values) {
    const auto bytes = static_cast<int64_t>(values.size() * sizeof(values[0]));
    void *data = buffers.emplace_back(backend.allocate(bytes)).get();
    backend.copy(data, values.data(), bytes);
    return static_cast<decltype(values.data())>(data);
  };
  std::vector<int32_t> positions(tokens);
  std::iota(positions.begin(), positions.end(), 0);
  cuda::RotaryTables tables{upload(positions), {}};

  std::vector<HeadsCall::Section> sections;
  int64_t first = 0;
  for (const plan::Heads::Section &section : heads.sections) {
    const int64_t columns = function.arguments.at(section.output.buffer).shape.columnsOn(0, tp);
    if (section.rotaryBase)
      tables.frequencies[sections.size()] =
          upload(plan::rotaryFrequencies(*section.rotaryBase, heads.headDim));
    sections.push_back({columnsOf(qkv, first, columns),
                        section.norm ? matrix(1, heads.headDim).data : nullptr, epsilon,
                        section.rotaryBase.value_or(0), matrix(tokens, columns)});
    first += columns;
  }
  const auto enqueue = [this, sections, tables, headDim = heads.headDim] {
    const RowRun run{.rows = tokens};
    cuda::launchHeads(dtype, {{&run, 1}, headDim, sections}, tables, stream);
  };
  kernels.push_back({.name = "heads", .enqueue = enqueue, .bytes = 2 * 2 * tokens * qkv.columns});
  tape.emplace_back([=, this](const Matrix & /*fromAttention*/) {
    return addHeadsGrad(sections, heads.headDim, tables);
  });
}

Matrix PlainRegion::addHeadsGrad(std::span<const HeadsCall::Section> forward, int64_t headDim,
                                 const cuda::RotaryTables &tables) {
  const Matrix qkvGrad = matrix(tokens, forward[0].input.pitch);
  std::vector<HeadsGradCall::Section> sections;
  int64_t first = 0;
  int64_t bytes = 0;
  for (const HeadsCall::Section &section : forward) {
    const int64_t columns = section.input.columns;
    const bool isNormed = section.normWeight != nullptr;
    sections.push_back({.outputGrad = matrix(tokens, columns),
                        .input = isNormed ? section.input : Matrix{},
                        .normWeight = section.normWeight,
                        .epsilon = epsilon,
                        .rotaryBase = section.rotaryBase,
                        .inputGrad = columnsOf(qkvGrad, first, columns),
                        .weightGrad = isNormed ? gradient(headDim) : nullptr});
    first += columns;
    bytes += 2 * (isNormed ? 3 : 2) * tokens * columns;
  }
  const auto enqueue = [=, this] {
    const RowRun run{.rows = tokens};
    cuda::launchHeadsGrad(dtype, {{&run, 1}, headDim, sections}, tables, partials, stream);
  };
  kernels.push_back({.name = "heads_grad", .enqueue = enqueue, .bytes = bytes});
  return qkvGrad;
}

} // namespace tpo::bench
