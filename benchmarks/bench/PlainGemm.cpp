#include "bench/PlainGemm.h"

namespace tpo::bench {
namespace {

constexpr size_t workspaceBytes = size_t{32} << 20U;

void checkBlas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error(ErrorKind::Device, "cuBLASLt failed: ", cublasLtGetStatusString(status));
}

/// cuBLASLt is column-major, so it computes product^T = right^T * left^T.
struct Descriptors {
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t right{};
  cublasLtMatrixLayoutOpaque_t left{};
  cublasLtMatrixLayoutOpaque_t product{};
  cublasLtMatmulHeuristicResult_t choice{};
};

} // namespace

PlainGemms::PlainGemms(plan::DType dtype, cudaStream_t stream)
    : type(dtype == plan::DType::F16 ? CUDA_R_16F : CUDA_R_16BF), stream(stream),
      workspace(runtime::cuda::allocate(workspaceBytes)) {
  cublasLtHandle_t created = nullptr;
  checkBlas(cublasLtCreate(&created));
  handle.reset(created);
}

std::function<void()> PlainGemms::prepare(const Operand &left, const Operand &right,
                                          const Operand &product, Sum sum) const {
  const auto gemm = std::make_shared<Descriptors>();
  checkBlas(cublasLtMatmulDescInit(&gemm->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  for (const auto &[key, operand] : {std::pair{CUBLASLT_MATMUL_DESC_TRANSA, right},
                                     std::pair{CUBLASLT_MATMUL_DESC_TRANSB, left}}) {
    const cublasOperation_t value = operand.isTransposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    checkBlas(cublasLtMatmulDescSetAttribute(&gemm->operation, key, &value, sizeof(value)));
  }
  const auto describe = [](cublasLtMatrixLayout_t layout, cudaDataType_t elements,
                           const Operand &operand) {
    checkBlas(
        cublasLtMatrixLayoutInit(layout, elements, operand.columns, operand.rows, operand.columns));
  };
  describe(&gemm->right, type, right);
  describe(&gemm->left, type, left);
  describe(&gemm->product, sum == Sum::Floats ? CUDA_R_32F : type, product);

  cublasLtMatmulPreferenceOpaque_t preference{};
  checkBlas(cublasLtMatmulPreferenceInit(&preference));
  checkBlas(cublasLtMatmulPreferenceSetAttribute(
      &preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspaceBytes, sizeof(size_t)));
  int found = 0;
  checkBlas(cublasLtMatmulAlgoGetHeuristic(handle.get(), &gemm->operation, &gemm->right,
                                           &gemm->left, &gemm->product, &gemm->product, &preference,
                                           1, &gemm->choice, &found));
  return [=, this] {
    const float one = 1;
    const float kept = sum == Sum::None ? 0 : 1;
    checkBlas(cublasLtMatmul(handle.get(), &gemm->operation, &one, right.data, &gemm->right,
                             left.data, &gemm->left, &kept, product.data, &gemm->product,
                             product.data, &gemm->product, &gemm->choice.algo, workspace.get(),
                             workspaceBytes, stream));
  };
}

} // namespace tpo::bench
