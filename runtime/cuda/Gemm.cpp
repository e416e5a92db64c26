#include "cuda/Gemm.h"

namespace tpo::runtime::cuda {
namespace {

/// What the cuBLAS manual recommends for Hopper and Blackwell.
constexpr size_t workspaceBytes = size_t{32} << 20U;

void checkBlas(cublasStatus_t status, const char *action) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorKind::OutOfMemory : ErrorKind::Device,
                "cuBLASLt could not ", action, ": ", cublasLtGetStatusString(status));
}

/// cuBLASLt fits its tiles to the row count, in steps of 8 rows, and so do the buckets.
std::vector<int64_t> bucketsUpTo(int64_t maxRows) {
  std::vector<int64_t> buckets;
  for (int64_t rows = 1; rows < maxRows;) {
    buckets.push_back(rows);
    if (rows < 8)
      rows += 1;
    else if (rows < 16384)
      rows += rows < 8192 ? 8 : 32;
    else
      rows *= 2;
  }
  buckets.push_back(maxRows);
  return buckets;
}

/// cuBLASLt is column-major, so it computes output^T = weight * input^T.
struct Layouts {
  Layouts(cudaDataType_t type, const GemmShape &shape, int64_t rows) {
    const Matrix &in = shape.input;
    const Matrix &out = shape.output;
    checkBlas(cublasLtMatrixLayoutInit(&weight, type, in.columns, out.columns, in.columns),
              "describe a weight");
    checkBlas(cublasLtMatrixLayoutInit(&input, type, in.columns, rows, in.pitch),
              "describe an input");
    checkBlas(cublasLtMatrixLayoutInit(&output, type, out.columns, rows, out.pitch),
              "describe an output");
  }

  cublasLtMatrixLayoutOpaque_t weight{};
  cublasLtMatrixLayoutOpaque_t input{};
  cublasLtMatrixLayoutOpaque_t output{};
};

template <typename Value>
void setAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t key, Value value) {
  checkBlas(cublasLtMatmulDescSetAttribute(operation, key, static_cast<const void *>(&value),
                                           sizeof(Value)),
            "describe a GEMM");
}

} // namespace

Gemms::Gemms(plan::DType dtype, int64_t maxRows)
    : dataType(dtype == plan::DType::F16 ? CUDA_R_16F : CUDA_R_16BF), buckets(bucketsUpTo(maxRows)),
      workspace(allocate(workspaceBytes)) {
  cublasLtHandle_t created = nullptr;
  checkBlas(cublasLtCreate(&created), "start");
  handle.reset(created);
}

Gemms::Key Gemms::keyOf(const Matrix &input, const Matrix &output, bool hasBias) {
  return {input.columns, input.pitch, output.columns, output.pitch, hasBias ? 1 : 0};
}

void Gemms::prepare(const GemmShape &shape) {
  auto [entry, isNew] = prepared.try_emplace(keyOf(shape.input, shape.output, shape.hasBias));
  Prepared &gemm = entry->second;
  if (isNew) {
    gemm.shape = shape;
    cublasLtMatmulDesc_t operation = nullptr;
    checkBlas(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
              "describe a GEMM");
    gemm.operation.reset(operation);
    setAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    if (shape.hasBias)
      setAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  } else if (shape.inputAlignmentBytes < gemm.shape.inputAlignmentBytes ||
             shape.outputAlignmentBytes < gemm.shape.outputAlignmentBytes) {
    gemm.shape.inputAlignmentBytes =
        std::min(gemm.shape.inputAlignmentBytes, shape.inputAlignmentBytes);
    gemm.shape.outputAlignmentBytes =
        std::min(gemm.shape.outputAlignmentBytes, shape.outputAlignmentBytes);
  } else {
    return;
  }

  gemm.algorithms.clear();
  for (const int64_t rows : buckets)
    gemm.algorithms.push_back(chooseAlgorithm(gemm, rows));
  loadAlgorithms(gemm);
}

cublasLtMatmulAlgo_t Gemms::chooseAlgorithm(const Prepared &gemm, int64_t rows) const {
  const GemmShape &shape = gemm.shape;
  cublasLtMatmulPreferenceOpaque_t preference{};
  checkBlas(cublasLtMatmulPreferenceInit(&preference), "set its preferences");
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t key, auto value) {
    checkBlas(cublasLtMatmulPreferenceSetAttribute(&preference, key, &value, sizeof(value)),
              "set its preferences");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{workspaceBytes});
  // The other split-K schemes add in 16 bits.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignmentBytes(0, shape.input.columns));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, shape.inputAlignmentBytes);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, shape.outputAlignmentBytes);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, shape.outputAlignmentBytes);
  // The heuristic looks at the bias pointer's alignment, and nothing more.
  if (shape.hasBias)
    setAttribute(gemm.operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, workspace.get() + 16);

  Layouts layouts(dataType, shape, rows);
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle.get(), gemm.operation.get(), &layouts.weight, &layouts.input, &layouts.output,
      &layouts.output, &preference, 1, &best, &found);
  if (status != CUBLAS_STATUS_SUCCESS || found == 0)
    throw Error(ErrorKind::Unsupported, "cuBLASLt has no algorithm for a GEMM of ", rows, " x ",
                shape.output.columns, " x ", shape.input.columns, " (",
                cublasLtGetStatusString(status), ")");
  return best.algo;
}

void Gemms::loadAlgorithms(const Prepared &gemm) const {
  constexpr int64_t trialRows = 128;
  GemmCall call{0, gemm.shape.input, nullptr, nullptr, gemm.shape.output};
  const int64_t operandBytes =
      2 * std::max(call.input.columns * call.output.columns, trialRows * call.input.pitch);
  const Memory operands = allocate(operandBytes);
  const Memory output = allocate(2 * trialRows * call.output.pitch);
  const Stream stream = createStream();
  check(cudaMemsetAsync(operands.get(), 0, operandBytes, stream.get()), "clear memory");
  call.weight = call.input.data = operands.get();
  call.bias = gemm.shape.hasBias ? operands.get() : nullptr;
  call.output.data = output.get();

  std::vector<cublasLtMatmulAlgo_t> loaded;
  for (size_t bucket = 0; bucket < buckets.size(); ++bucket) {
    const cublasLtMatmulAlgo_t &algorithm = gemm.algorithms[bucket];
    if (std::ranges::any_of(loaded, [&](const cublasLtMatmulAlgo_t &other) {
          return std::ranges::equal(other.data, algorithm.data);
        }))
      continue;
    loaded.push_back(algorithm);
    call.rows = std::min(buckets[bucket], trialRows);
    multiply(gemm, algorithm, call, stream.get());
  }
  check(cudaStreamSynchronize(stream.get()), "load the GEMM kernels");
}

void Gemms::multiply(const Prepared &gemm, const cublasLtMatmulAlgo_t &algorithm,
                     const GemmCall &call, cudaStream_t stream) const {
  Layouts layouts(dataType, gemm.shape, call.rows);
  const auto run = [&](const cublasLtMatmulAlgo_t &chosen) {
    if (call.bias)
      setAttribute(gemm.operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.bias);
    const float one = 1;
    const float zero = 0;
    return cublasLtMatmul(handle.get(), gemm.operation.get(), &one, call.weight, &layouts.weight,
                          call.input.data, &layouts.input, &zero, call.output.data, &layouts.output,
                          call.output.data, &layouts.output, &chosen, workspace.get(),
                          workspaceBytes, stream);
  };
  cublasStatus_t status = run(algorithm);
  // Nothing promises that an algorithm takes fewer rows than it was chosen for.
  if (status == CUBLAS_STATUS_NOT_SUPPORTED)
    status = run(chooseAlgorithm(gemm, call.rows));
  checkBlas(status, "run a GEMM");
}

void Gemms::launch(const GemmCall &call, cudaStream_t stream) {
  const Prepared &gemm = prepared.at(keyOf(call.input, call.output, call.bias != nullptr));
  const auto bucket = std::ranges::lower_bound(buckets, call.rows) - buckets.begin();
  multiply(gemm, gemm.algorithms[bucket], call, stream);
}

} // namespace tpo::runtime::cuda
