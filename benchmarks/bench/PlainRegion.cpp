#include "bench/PlainRegion.h"

#include "cuda/RowKernels.h"
#include "plan/Rotary.h"

#include <numeric>

namespace tpo::bench {

using namespace runtime;

namespace {

constexpr size_t workspaceBytes = size_t{32} << 20U;

void checkBlas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error(ErrorKind::Device, "cuBLASLt failed: ", cublasLtGetStatusString(status));
}

Matrix columnsOf(const Matrix &matrix, int64_t first, int64_t count) {
  return {static_cast<uint16_t *>(matrix.data) + first, count, matrix.pitch};
}

template <typename Operation>
std::vector<Operation> operationsOf(const plan::Function &function) {
  std::vector<Operation> found;
  for (const plan::Step &step : function.variants.back().steps)
    if (const auto *operation = std::get_if<Operation>(&step.operation))
      found.push_back(*operation);
  return found;
}

/// The descriptors of one GEMM, and the algorithm that cuBLASLt suggests first.
struct PlainGemm {
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t weight{};
  cublasLtMatrixLayoutOpaque_t input{};
  cublasLtMatrixLayoutOpaque_t output{};
  cublasLtMatmulHeuristicResult_t choice{};

  PlainGemm(cublasLtHandle_t handle, cudaDataType_t type, int64_t rows, int64_t columns,
            int64_t depth) {
    const cublasOperation_t transpose = CUBLAS_OP_T;
    checkBlas(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    checkBlas(cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                             sizeof(transpose)));
    checkBlas(cublasLtMatrixLayoutInit(&weight, type, depth, columns, depth));
    checkBlas(cublasLtMatrixLayoutInit(&input, type, depth, rows, depth));
    checkBlas(cublasLtMatrixLayoutInit(&output, type, columns, rows, columns));
    cublasLtMatmulPreferenceOpaque_t preference{};
    checkBlas(cublasLtMatmulPreferenceInit(&preference));
    checkBlas(cublasLtMatmulPreferenceSetAttribute(
        &preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspaceBytes, sizeof(size_t)));
    int found = 0;
    checkBlas(cublasLtMatmulAlgoGetHeuristic(handle, &operation, &weight, &input, &output, &output,
                                             &preference, 1, &choice, &found));
  }
};

} // namespace

PlainRegion::PlainRegion(harness::Backend &backend, const plan::Plan &region, int64_t tokens)
    : backend(backend), stream(static_cast<cudaStream_t>(backend.stream())), dtype(region.dtype),
      tp(region.tp), tokens(tokens) {
  cublasLtHandle_t created = nullptr;
  checkBlas(cublasLtCreate(&created));
  handle.reset(created);
  workspace = buffers.emplace_back(backend.allocate(workspaceBytes)).get();

  const plan::Function &function = region.functions[0];
  const auto gemms = operationsOf<plan::Gemm>(function);
  const bool isDecoder = gemms.size() == 4 && operationsOf<plan::Heads>(function).size() == 1;
  if (!isDecoder && gemms.size() != 1)
    throw Error(ErrorKind::InvalidArgument,
                "the serial plan's region is neither a decoder layer's nor one GEMM");
  const auto widthOf = [&](int gemm) { return function.weights[gemms[gemm].weight].rowsOn(0, tp); };

  const Matrix attended = matrix(tokens, function.weights[gemms[0].weight].columns.on(0, tp).count);
  if (!isDecoder) {
    addGemm("gemm", attended, widthOf(0));
    backend.synchronize();
    return;
  }
  const Matrix normed = addReduce("reduce_1", addGemm("projection", attended, widthOf(0)));
  const Matrix gateAndUp = addGemm("fc1", normed, widthOf(1));
  const int64_t inner = gateAndUp.columns / 2;
  const ActivateCall gate{tokens, plan::Activation::Silu, columnsOf(gateAndUp, 0, inner),
                          columnsOf(gateAndUp, inner, inner), matrix(tokens, inner)};
  kernels.push_back({.name = "gate",
                     .enqueue = [this, gate] { cuda::launchActivate(dtype, gate, stream); },
                     .bytes = 2 * 3 * tokens * inner});
  const Matrix next = addReduce("reduce_2", addGemm("fc2", gate.output, widthOf(2)));
  addHeads(addGemm("qkv", next, widthOf(3)), function);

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

Matrix PlainRegion::matrix(int64_t rows, int64_t columns, float radius) {
  void *data = buffers.emplace_back(backend.allocate(2 * rows * columns)).get();
  fillRandomly(backend, dtype, data, 2 * rows * columns, radius);
  return {data, columns, columns};
}

Matrix PlainRegion::addGemm(std::string name, const Matrix &input, int64_t columns) {
  const Matrix weight =
      matrix(columns, input.columns, std::sqrt(3.0F / static_cast<float>(input.columns)));
  const Matrix output = matrix(tokens, columns);
  const auto gemm = std::make_shared<PlainGemm>(
      handle.get(), dtype == plan::DType::F16 ? CUDA_R_16F : CUDA_R_16BF, tokens, columns,
      input.columns);
  const auto enqueue = [this, gemm, input, weight, output] {
    const float one = 1;
    const float zero = 0;
    checkBlas(cublasLtMatmul(handle.get(), &gemm->operation, &one, weight.data, &gemm->weight,
                             input.data, &gemm->input, &zero, output.data, &gemm->output,
                             output.data, &gemm->output, &gemm->choice.algo, workspace,
                             workspaceBytes, stream));
  };
  kernels.push_back({std::move(name), enqueue, columns, input.columns});
  return output;
}

Matrix PlainRegion::addReduce(std::string name, const Matrix &partial) {
  const int64_t rows = plan::evenShare(tokens, tp, 0).count;
  std::vector<Matrix> addends = {partial};
  for (int peer = 1; peer < tp; ++peer)
    addends.push_back(matrix(rows, partial.columns));
  const CombineCall reduce{.rows = rows,
                           .residual = matrix(rows, partial.columns),
                           .sum = matrix(rows, partial.columns),
                           .normWeight = matrix(1, partial.columns).data,
                           .epsilon = 1e-6,
                           .normed = matrix(tokens, partial.columns)};
  const auto enqueue = [this, reduce, addends] {
    CombineCall call = reduce;
    call.addends = addends;
    cuda::launchCombine(dtype, call, stream);
  };
  kernels.push_back({.name = std::move(name),
                     .enqueue = enqueue,
                     .bytes = 2 * (tp + 3) * rows * partial.columns});
  return reduce.normed;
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
                        section.norm ? matrix(1, heads.headDim).data : nullptr, 1e-6,
                        section.rotaryBase.value_or(0), matrix(tokens, columns)});
    first += columns;
  }
  const auto enqueue = [this, sections, tables, headDim = heads.headDim] {
    const RowRun run{.rows = tokens};
    cuda::launchHeads(dtype, {{&run, 1}, headDim, sections}, tables, stream);
  };
  kernels.push_back({.name = "heads", .enqueue = enqueue, .bytes = 2 * 2 * tokens * qkv.columns});
}

} // namespace tpo::bench
