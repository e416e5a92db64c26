// What the executor asks of a device: steps, with every symbol turned into a pointer or a number.
#pragma once

#include "plan/Error.h"
#include "plan/Plan.h"

#include <span>

namespace tpo::runtime {

/// Row-major elements of the plan's type.
struct Matrix {
  /// Null for an operand that is absent.
  void *data = nullptr;
  int64_t columns = 0;
  /// Elements from one row to the next.
  int64_t pitch = 0;
};

/// Consecutive rows that a kernel reads at one place and writes at another.
struct RowRun {
  int64_t inputRow = 0;
  int64_t outputRow = 0;
  /// The first row's index in the batch, which gives its position.
  int64_t token = 0;
  int64_t rows = 0;
};

struct GemmCall {
  int64_t rows = 0;
  Matrix input;
  /// Dense, output.columns x input.columns.
  const void *weight = nullptr;
  const void *bias = nullptr;
  Matrix output;
};

/// A 32-bit counter in device memory, and a value for it. Comparisons are cyclic.
struct CounterValue {
  uint32_t *address = nullptr;
  uint32_t value = 0;
};

/// One member of a fused group.
struct GemmPart {
  /// Among the call's rows.
  plan::Range rows;
  /// If there is one, this part and later ones wait until it is reached.
  CounterValue gate;
  /// If not null, it counts up once this part and all earlier ones are complete.
  uint32_t *done = nullptr;
};

struct CombineCall {
  int64_t rows = 0;
  /// To be added in this order.
  std::span<const Matrix> addends;
  const void *bias = nullptr;
  Matrix residual;
  Matrix sum;
  const void *normWeight = nullptr;
  double epsilon = 0;
  Matrix normed;
};

struct ActivateCall {
  int64_t rows = 0;
  plan::Activation function = plan::Activation::Silu;
  Matrix input;
  Matrix multiplier;
  Matrix output;
};

struct HeadsCall {
  struct Section {
    Matrix input;
    const void *normWeight = nullptr;
    double epsilon = 0;
    /// 0 for no rotation.
    double rotaryBase = 0;
    Matrix output;
  };

  std::span<const RowRun> runs;
  int64_t headDim = 0;
  std::span<const Section> sections;
};

struct CopyCall {
  std::span<const RowRun> runs;
  Matrix input;
  Matrix output;
};

/// Covers the whole batch.
struct AttentionCall {
  Matrix query;
  Matrix key;
  Matrix value;
  Matrix output;
  int64_t headDim = 0;
  int64_t window = 0;
};

/// One rank's kernels for one plan. They are never called with no rows,
/// and allocate nothing: whatever they need is made when they are created.
class Kernels {
public:
  virtual ~Kernels() = default;

  /// Starts a call. Holds the first token of each non-empty sequence, then the token count, and
  /// stays valid for the call.
  virtual void setSequences(std::span<const int32_t> starts) = 0;

  /// Later kernels run on `lane`, perhaps while a fused group runs on the compute lane. A device
  /// with one in-order queue has nothing to do.
  virtual void useLane(int /*lane*/, bool /*isBesideGroup*/) {}

  virtual void gemm(const GemmCall &call) = 0;
  /// Whether `gemmGroup` takes a GEMM whose widths, pitches and column offsets `grain` divides.
  [[nodiscard]] virtual bool canFuse(int64_t /*grain*/) const { return false; }
  /// Whether other ranks of the group use the same processor.
  [[nodiscard]] virtual bool isShared() const { return false; }
  /// One kernel for parts that together make up the call's rows, which may be none. Returns how
  /// far it will count each `done` up.
  virtual uint32_t gemmGroup(const GemmCall & /*call*/, std::span<const GemmPart> /*parts*/,
                             int /*spareSms*/) {
    throw Error(ErrorKind::Unsupported, "this device has no fused GEMM");
  }
  virtual void combine(const CombineCall &call) = 0;
  virtual void activate(const ActivateCall &call) = 0;
  virtual void heads(const HeadsCall &call) = 0;
  virtual void copy(const CopyCall &call) = 0;
  virtual void attention(const AttentionCall &call) = 0;
};

} // namespace tpo::runtime
