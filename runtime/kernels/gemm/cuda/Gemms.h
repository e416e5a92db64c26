#pragma once

#include "device/GemmCalls.h"
#include "device/cuda/CudaSupport.h"
#include "plan/memory/CudaMemory.h"

#include <array>
#include <cublasLt.h>
#include <map>
#include <numeric>

namespace tpo::runtime::cuda {

/// The alignment, up to 16 bytes, of every row of a 16-bit matrix that starts at `firstColumn` of
/// an aligned buffer.
inline uint32_t alignmentBytes(int64_t firstColumn, int64_t pitch) {
  return 2 * static_cast<uint32_t>(std::gcd(std::gcd(firstColumn, pitch), int64_t{8}));
}

using plan::GemmKind;

struct WeightGradCall {
  int64_t rows = 0;
  Matrix outputGrad;
  Matrix input;
  /// outputGrad.columns x input.columns.
  void *weightGrad = nullptr;
  /// It has the type of the factors, and not f32.
  bool isRounded = false;
  bool overwrites = false;
  float scale = 1;
};

/// A GEMM without its row count or its addresses.
struct GemmShape {
  Matrix input;
  Matrix output;
  bool hasBias = false;
  uint32_t inputAlignmentBytes = 16;
  uint32_t outputAlignmentBytes = 16;
  GemmKind kind = GemmKind::Forward;
  /// As in `WeightGradCall`.
  bool isRounded = false;
  /// Of a matrix that is added to the product, and is aligned as the output. 0 without one.
  int64_t addendPitch = 0;
};

/// cuBLASLt, with an algorithm chosen beforehand for each shape and each bucket of row counts. A
/// bucket only picks the algorithm: the GEMM computes the true number of rows.
class Gemms {
public:
  /// An algorithm that cuBLASLt offers, and its name in a `plan::GemmChoice`.
  struct Offer {
    cublasLtMatmulAlgo_t algorithm;
    std::string name;
  };

  Gemms(plan::DType dtype, int64_t maxRows, std::vector<plan::GemmChoice> choices = {});

  [[nodiscard]] int64_t allocatedBytes() const { return plan::gemmWorkspaceBytes; }

  /// Choosing takes a while for each bucket. Launches beyond `mostRows` share the last one's
  /// choice.
  void prepare(const GemmShape &shape, int64_t mostRows = INT64_MAX);
  /// For a prepared shape, with the library's first choice first.
  [[nodiscard]] std::vector<Offer> offersFor(const GemmShape &shape, int64_t rows) const;
  /// Has the next launches of `rows` take one of those.
  void use(const GemmShape &shape, int64_t rows, const Offer &offer);

  /// Later launches plan for this many SMs, or with 0 for all.
  void useSms(int count) { sms = count; }
  /// output = scale * product + bias + addend, where `addend` may be absent.
  void launch(const GemmCall &call, cudaStream_t stream, float scale = 1,
              const Matrix &addend = {});
  void launch(const WeightGradCall &call, cudaStream_t stream);

private:
  using Key = std::array<int64_t, 8>;
  struct Prepared {
    GemmShape shape;
    Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
    /// The largest row count of each bucket, and its algorithm.
    std::vector<int64_t> buckets;
    std::vector<cublasLtMatmulAlgo_t> algorithms;
  };
  /// In cuBLASLt's terms: d = scale * a * b + bias + c, where the last two may be null.
  struct Operands {
    int64_t rows = 0;
    const void *a = nullptr;
    const void *b = nullptr;
    void *d = nullptr;
    const void *bias = nullptr;
    const void *c = nullptr;
    float scale = 1;
  };

  static Key keyOf(const GemmShape &shape);
  [[nodiscard]] std::vector<cublasLtMatmulHeuristicResult_t>
  askLibrary(const Prepared &gemm, int64_t rows, int most) const;
  /// The library's, for each bucket. They are cached on disk.
  [[nodiscard]] std::vector<cublasLtMatmulAlgo_t> firstChoicesFor(const Prepared &gemm) const;
  /// The plan's, if it has one that the library offers.
  [[nodiscard]] std::optional<cublasLtMatmulAlgo_t> findTimedChoice(const GemmShape &shape,
                                                                    int64_t rows) const;
  /// Runs each algorithm once, since CUDA loads a kernel on first use and may block to do so.
  void loadAlgorithms(const Prepared &gemm) const;
  void multiply(const Prepared &gemm, const Operands &operands, cudaStream_t stream) const;
  void multiply(const Prepared &gemm, const cublasLtMatmulAlgo_t &algorithm,
                const Operands &operands, cudaStream_t stream) const;

  cudaDataType_t dataType;
  int64_t maxRows;
  int32_t sms = 0;
  std::vector<plan::GemmChoice> choices;
  std::string gpu;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle;
  Memory workspace;
  std::map<Key, Prepared> prepared;
};

} // namespace tpo::runtime::cuda
