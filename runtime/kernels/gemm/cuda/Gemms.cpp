#include "kernels/gemm/cuda/Gemms.h"

#include "device/cuda/jit/DiskCache.h"
#include "plan/memory/CudaMemory.h"
#include "support/Digest.h"

#include <cstring>

namespace tpo::runtime::cuda {
namespace {

constexpr int64_t workspaceBytes = plan::gemmWorkspaceBytes;
/// cuBLASLt ranks no more than this.
constexpr int mostOffers = 8;

void checkBlas(cublasStatus_t status, const char *action) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorKind::OutOfMemory : ErrorKind::Device,
                "cuBLASLt could not ", action, ": ", cublasLtGetStatusString(status));
}

/// cuBLASLt fits its tiles to the row count, in steps of 8 rows, and so do the buckets. The rows of
/// a weight's gradient are what it sums over, which no tile depends on.
std::vector<int64_t> bucketsUpTo(int64_t maxRows, GemmKind kind) {
  std::vector<int64_t> buckets;
  for (int64_t rows = 1; rows < maxRows;) {
    buckets.push_back(rows);
    if (kind == GemmKind::WeightGrad || rows >= 16384)
      rows *= 2;
    else if (rows < 8)
      rows += 1;
    else
      rows += rows < 8192 ? 8 : 32;
  }
  buckets.push_back(maxRows);
  return buckets;
}

/// A row-major matrix, which cuBLASLt sees transposed since it is column-major.
struct Layout {
  Layout(cudaDataType_t type, int64_t rows, const Matrix &matrix, uint32_t alignmentBytes)
      : bytes(rows * matrix.pitch * (type == CUDA_R_32F ? 4 : 2)), alignmentBytes(alignmentBytes) {
    checkBlas(cublasLtMatrixLayoutInit(&opaque, type, matrix.columns, rows, matrix.pitch),
              "describe a matrix");
  }

  cublasLtMatrixLayoutOpaque_t opaque{};
  int64_t bytes;
  uint32_t alignmentBytes;
};

/// Of a, b and c. Transposed, a GEMM is output^T = weight * input^T, and a weight's gradient is
/// weight^T += input^T * output.
std::array<Layout, 3> layoutsOf(cudaDataType_t type, const GemmShape &shape, int64_t rows) {
  const Layout input(type, rows, shape.input, shape.inputAlignmentBytes);
  const Layout output(type, rows, shape.output, shape.outputAlignmentBytes);
  const auto dense = [](cudaDataType_t elements, int64_t count, int64_t columns) {
    return Layout(elements, count, {nullptr, columns, columns},
                  alignmentBytes(0, elements == CUDA_R_32F ? 2 * columns : columns));
  };
  if (shape.kind == GemmKind::WeightGrad)
    return {input, output,
            dense(shape.isRounded ? type : CUDA_R_32F, shape.output.columns, shape.input.columns)};
  if (shape.kind == GemmKind::InputGrad)
    return {dense(type, shape.input.columns, shape.output.columns), input, output};
  return {dense(type, shape.output.columns, shape.input.columns), input, output};
}

/// Of what is added to the product. That is the product's own matrix, unless there is an addend.
Layout addendLayoutOf(cudaDataType_t type, const GemmShape &shape, int64_t rows) {
  if (shape.addendPitch == 0)
    return layoutsOf(type, shape, rows)[2];
  return {
      type, rows, {nullptr, shape.output.columns, shape.addendPitch}, shape.outputAlignmentBytes};
}

template <typename Value>
void setAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t key, Value value) {
  checkBlas(cublasLtMatmulDescSetAttribute(operation, key, static_cast<const void *>(&value),
                                           sizeof(Value)),
            "describe a GEMM");
}

template <typename Value>
int64_t settingOf(const cublasLtMatmulAlgo_t &algorithm, cublasLtMatmulAlgoConfigAttributes_t key) {
  Value value = 0;
  size_t written = 0;
  checkBlas(cublasLtMatmulAlgoConfigGetAttribute(&algorithm, key, &value, sizeof(value), &written),
            "describe an algorithm");
  return value;
}

std::string nameOf(const cublasLtMatmulAlgo_t &algorithm) {
  std::string name = std::to_string(settingOf<int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_ID));
  for (const auto key : {CUBLASLT_ALGO_CONFIG_TILE_ID, CUBLASLT_ALGO_CONFIG_STAGES_ID,
                         CUBLASLT_ALGO_CONFIG_SPLITK_NUM, CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING,
                         CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION})
    name += concat('.', settingOf<int32_t>(algorithm, key));
  return concat(name, '.', settingOf<uint16_t>(algorithm, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID));
}

/// All of the current one that the library's choices may depend on.
std::string describeGpu() {
  int ordinal = 0;
  int driver = 0;
  cudaDeviceProp properties{};
  check(cudaGetDevice(&ordinal), "query the current device");
  check(cudaGetDeviceProperties(&properties, ordinal), "query the GPU");
  check(cudaDriverGetVersion(&driver), "query the driver");
  return concat(properties.name, " with ", properties.multiProcessorCount, " SMs, driver ", driver);
}

} // namespace

Gemms::Gemms(plan::DType dtype, int64_t maxRows, std::vector<plan::GemmChoice> choices)
    : dataType(dtype == plan::DType::F16 ? CUDA_R_16F : CUDA_R_16BF), maxRows(maxRows),
      choices(std::move(choices)), gpu(describeGpu()), workspace(allocate(workspaceBytes)) {
  cublasLtHandle_t created = nullptr;
  checkBlas(cublasLtCreate(&created), "start");
  handle.reset(created);
}

Gemms::Key Gemms::keyOf(const GemmShape &shape) {
  return {shape.input.columns,     shape.input.pitch,     shape.output.columns,
          shape.output.pitch,      shape.hasBias ? 1 : 0, static_cast<int>(shape.kind),
          shape.isRounded ? 1 : 0, shape.addendPitch};
}

void Gemms::prepare(const GemmShape &shape, int64_t mostRows) {
  auto [entry, isNew] = prepared.try_emplace(keyOf(shape));
  Prepared &gemm = entry->second;
  mostRows = std::min(mostRows, maxRows);
  const bool grows = isNew || gemm.buckets.back() < mostRows;
  if (grows)
    gemm.buckets = bucketsUpTo(mostRows, shape.kind);
  if (isNew) {
    gemm.shape = shape;
    cublasLtMatmulDesc_t operation = nullptr;
    checkBlas(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
              "describe a GEMM");
    gemm.operation.reset(operation);
    if (shape.kind == GemmKind::Forward)
      setAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    if (shape.kind == GemmKind::WeightGrad)
      setAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_T);
    if (shape.hasBias)
      setAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  } else if (shape.inputAlignmentBytes < gemm.shape.inputAlignmentBytes ||
             shape.outputAlignmentBytes < gemm.shape.outputAlignmentBytes) {
    gemm.shape.inputAlignmentBytes =
        std::min(gemm.shape.inputAlignmentBytes, shape.inputAlignmentBytes);
    gemm.shape.outputAlignmentBytes =
        std::min(gemm.shape.outputAlignmentBytes, shape.outputAlignmentBytes);
  } else if (!grows) {
    return;
  }

  gemm.algorithms = firstChoicesFor(gemm);
  for (size_t bucket = 0; bucket < gemm.buckets.size(); ++bucket)
    if (const auto timed = findTimedChoice(gemm.shape, gemm.buckets[bucket]))
      gemm.algorithms[bucket] = *timed;
  loadAlgorithms(gemm);
}

std::vector<Gemms::Offer> Gemms::offersFor(const GemmShape &shape, int64_t rows) const {
  const Prepared &gemm = prepared.at(keyOf(shape));
  std::vector<Offer> offers;
  for (const cublasLtMatmulHeuristicResult_t &result : askLibrary(gemm, rows, mostOffers))
    offers.push_back({result.algo, nameOf(result.algo)});
  return offers;
}

void Gemms::use(const GemmShape &shape, int64_t rows, const Offer &offer) {
  Prepared &gemm = prepared.at(keyOf(shape));
  gemm.algorithms[std::ranges::lower_bound(gemm.buckets, rows) - gemm.buckets.begin()] =
      offer.algorithm;
}

// To ask for every bucket is most of an executable's start-up. An algorithm is plain data, which
// the same release of the library takes back.
std::vector<cublasLtMatmulAlgo_t> Gemms::firstChoicesFor(const Prepared &gemm) const {
  const GemmShape &shape = gemm.shape;
  std::string key =
      concat("// cuBLASLt ", cublasLtGetVersion(), " on ", gpu, ": ", dataType, " ", workspaceBytes,
             " ", shape.inputAlignmentBytes, " ", shape.outputAlignmentBytes);
  for (const int64_t field : keyOf(shape))
    key += concat(" ", field);
  Digest rowCounts;
  for (const int64_t rows : gemm.buckets)
    rowCounts.add(rows);
  key += concat(" ", rowCounts.value(), "\n");

  std::vector<cublasLtMatmulAlgo_t> algorithms(gemm.buckets.size());
  const size_t bytes = std::span(algorithms).size_bytes();
  if (const std::optional<std::string> kept = readCachedKernel(key);
      kept && kept->size() == bytes) {
    std::memcpy(algorithms.data(), kept->data(), bytes);
    return algorithms;
  }
  for (size_t bucket = 0; bucket < algorithms.size(); ++bucket)
    algorithms[bucket] = askLibrary(gemm, gemm.buckets[bucket], 1).front().algo;
  writeCachedKernel(key, {reinterpret_cast<const char *>(algorithms.data()), bytes});
  return algorithms;
}

std::optional<cublasLtMatmulAlgo_t> Gemms::findTimedChoice(const GemmShape &shape,
                                                           int64_t rows) const {
  const auto choice = std::ranges::find_if(choices, [&](const plan::GemmChoice &each) {
    return each.covers(shape.kind, rows, shape.input.columns, shape.output.columns);
  });
  if (choice != choices.end())
    for (const Offer &offer : offersFor(shape, choice->mostRows))
      if (offer.name == choice->algorithm)
        return offer.algorithm;
  return std::nullopt;
}

std::vector<cublasLtMatmulHeuristicResult_t> Gemms::askLibrary(const Prepared &gemm, int64_t rows,
                                                               int most) const {
  const GemmShape &shape = gemm.shape;
  auto [a, b, c] = layoutsOf(dataType, shape, rows);
  Layout addend = addendLayoutOf(dataType, shape, rows);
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
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, a.alignmentBytes);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, b.alignmentBytes);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, c.alignmentBytes);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, c.alignmentBytes);
  // The heuristic looks at the bias pointer's alignment, and nothing more.
  if (shape.hasBias)
    setAttribute(gemm.operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, workspace.get() + 16);

  std::vector<cublasLtMatmulHeuristicResult_t> results(most);
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle.get(), gemm.operation.get(), &a.opaque, &b.opaque, &addend.opaque, &c.opaque,
      &preference, most, results.data(), &found);
  if (status != CUBLAS_STATUS_SUCCESS || found == 0)
    throw Error(ErrorKind::Unsupported, "cuBLASLt has no algorithm for a GEMM of ", rows, " x ",
                shape.output.columns, " x ", shape.input.columns, " (",
                cublasLtGetStatusString(status), ")");
  results.resize(found);
  return results;
}

void Gemms::loadAlgorithms(const Prepared &gemm) const {
  // An algorithm that splits a sum may want enough of it to split.
  const int64_t trialRows =
      std::min<int64_t>(gemm.shape.kind == GemmKind::WeightGrad ? 1024 : 128, maxRows);
  const auto [a, b, c] = layoutsOf(dataType, gemm.shape, trialRows);
  const int64_t factorBytes = std::max({a.bytes, b.bytes, trialRows * gemm.shape.addendPitch * 2});
  const Memory factors = allocate(factorBytes);
  const Memory product = allocate(c.bytes);
  const Stream stream = createStream();
  check(cudaMemsetAsync(factors.get(), 0, factorBytes, stream.get()), "clear memory");
  Operands operands{0, factors.get(), factors.get(), product.get(),
                    gemm.shape.hasBias ? factors.get() : nullptr};
  if (gemm.shape.addendPitch != 0)
    operands.c = factors.get();
  else if (gemm.shape.kind == GemmKind::WeightGrad && !gemm.shape.isRounded)
    operands.c = product.get();

  std::vector<cublasLtMatmulAlgo_t> loaded;
  for (size_t bucket = 0; bucket < gemm.buckets.size(); ++bucket) {
    const cublasLtMatmulAlgo_t &algorithm = gemm.algorithms[bucket];
    if (std::ranges::any_of(loaded, [&](const cublasLtMatmulAlgo_t &other) {
          return std::ranges::equal(other.data, algorithm.data);
        }))
      continue;
    loaded.push_back(algorithm);
    operands.rows = std::min(gemm.buckets[bucket], trialRows);
    multiply(gemm, algorithm, operands, stream.get());
  }
  check(cudaStreamSynchronize(stream.get()), "load the GEMM kernels");
}

void Gemms::multiply(const Prepared &gemm, const cublasLtMatmulAlgo_t &algorithm,
                     const Operands &operands, cudaStream_t stream) const {
  std::array<Layout, 3> layouts = layoutsOf(dataType, gemm.shape, operands.rows);
  Layout c = gemm.shape.addendPitch == 0 ? layouts[2]
                                         : addendLayoutOf(dataType, gemm.shape, operands.rows);
  setAttribute(gemm.operation.get(), CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, sms);
  const auto run = [&](const cublasLtMatmulAlgo_t &chosen) {
    if (operands.bias)
      setAttribute(gemm.operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias);
    auto &[a, b, d] = layouts;
    const float kept = operands.c != nullptr ? 1 : 0;
    return cublasLtMatmul(handle.get(), gemm.operation.get(), &operands.scale, operands.a,
                          &a.opaque, operands.b, &b.opaque, &kept,
                          operands.c != nullptr ? operands.c : operands.d, &c.opaque, operands.d,
                          &d.opaque, &chosen, workspace.get(), workspaceBytes, stream);
  };
  cublasStatus_t status = run(algorithm);
  // Nothing promises that an algorithm takes fewer rows than it was chosen for.
  if (status == CUBLAS_STATUS_NOT_SUPPORTED)
    status = run(askLibrary(gemm, operands.rows, 1).front().algo);
  checkBlas(status, "run a GEMM");
}

void Gemms::multiply(const Prepared &gemm, const Operands &operands, cudaStream_t stream) const {
  const auto bucket =
      std::lower_bound(gemm.buckets.begin(), gemm.buckets.end() - 1, operands.rows) -
      gemm.buckets.begin();
  multiply(gemm, gemm.algorithms[bucket], operands, stream);
}

void Gemms::launch(const GemmCall &call, cudaStream_t stream, float scale, const Matrix &addend) {
  const GemmShape shape{.input = call.input,
                        .output = call.output,
                        .hasBias = call.bias != nullptr,
                        .kind = call.transposesWeight ? GemmKind::InputGrad : GemmKind::Forward,
                        .addendPitch = addend.pitch};
  multiply(
      prepared.at(keyOf(shape)),
      {call.rows, call.weight, call.input.data, call.output.data, call.bias, addend.data, scale},
      stream);
}

void Gemms::launch(const WeightGradCall &call, cudaStream_t stream) {
  const GemmShape shape{.input = call.input,
                        .output = call.outputGrad,
                        .kind = GemmKind::WeightGrad,
                        .isRounded = call.isRounded};
  multiply(prepared.at(keyOf(shape)),
           {call.rows, call.input.data, call.outputGrad.data, call.weightGrad, nullptr,
            call.overwrites ? nullptr : call.weightGrad, call.scale},
           stream);
}

} // namespace tpo::runtime::cuda
