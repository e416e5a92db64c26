// What the executor asks of a device.
#pragma once

#include "device/Arguments.h"
#include "device/GemmCalls.h"
#include "plan/Plan.h"
#include "support/Error.h"

namespace tpo::runtime {

struct DirectCall;

/// A pass's sequences in the device's memory, as tpo_custom_call_t describes them.
struct SequenceTables {
  const int32_t *count = nullptr;
  const int32_t *starts = nullptr;
  const int32_t *positions = nullptr;
};

/// One rank's kernels for one plan. They are never called with no rows, and allocate nothing:
/// whatever they need is made when they are created or prepared.
class Kernels {
public:
  virtual ~Kernels() = default;

  /// Readies the device's implementation of a kernel for launches on `lane`. The launcher lives no
  /// longer than this object.
  virtual Launcher prepare(const Arguments &shapes, int lane) = 0;

  /// The device memory that these kernels allocated for themselves.
  [[nodiscard]] virtual int64_t allocatedBytes() const { return 0; }

  /// Starts a pass. `starts` holds the first token of each non-empty sequence, then the token
  /// count. `firstPositions` holds the position of each of those first tokens, or is empty if all
  /// are 0; it moves rotations and position embeddings, and not attention's mask. Both stay valid
  /// for the pass.
  virtual void setSequences(std::span<const int32_t> starts,
                            std::span<const int32_t> firstPositions) = 0;

  /// Has `setSequences` fill these, which keep their addresses. `maxTokens` is the plan's.
  virtual SequenceTables needSequenceTables(int64_t /*maxTokens*/) { lack("sequence table"); }

  /// Whether its attention can be captured once for all sequences within bounds.
  [[nodiscard]] virtual bool canReplayAttention() const { return true; }
  /// Starts a pass that is being captured in a graph, in place of `setSequences`. Its kernels must
  /// serve any sequences within these bounds.
  virtual void boundSequences(int64_t /*maxSequences*/, int64_t /*maxLength*/) {}

  /// For a plan with a `plan::Head`. The rows rise, and stay valid for the pass.
  virtual void setChosenRows(std::span<const int32_t> /*rows*/) { lack("row choice"); }
  /// Fills the first `rows` rows of `matrix` with its chosen rows, and then with zeros.
  virtual void keepChosenRows(const Matrix & /*matrix*/, int64_t /*rows*/) { lack("row choice"); }

  /// Later kernels run on `lane`, perhaps while a fused group runs on the compute lane. A device
  /// with one in-order queue has nothing to do.
  virtual void useLane(int /*lane*/, bool /*isBesideGroup*/) {}
  /// Later GEMMs of the library's leave this many SMs to NCCL's kernels.
  virtual void leaveSms(int /*count*/) {}

  /// Whether it has `gemmGroup` and `multiGemm`; see `plan::findOddWidth` for what they take.
  [[nodiscard]] virtual bool canFuse() const { return false; }
  /// Whether other ranks of the group use the same processor.
  [[nodiscard]] virtual bool isShared() const { return false; }
  /// One kernel for parts that together make up the call's rows, which may be none. Returns how
  /// far it will count each `done` up.
  virtual uint32_t gemmGroup(const GemmCall & /*call*/, std::span<const GemmPart> /*parts*/,
                             int /*spareSms*/) {
    lack("fused GEMM");
  }
  virtual void multiGemm(const MultiGemmCall & /*call*/) { lack("fused GEMM"); }
  /// For a device that runs ahead of the host, as far as its `Device::directSupport` goes.
  virtual void direct(const DirectCall & /*call*/) { lack("exchange"); }
  /// In-kernel waits give up once this word of pinned host memory is not 0. Setting it needs no
  /// call to the device, which may be blocked behind those very kernels.
  virtual void setAbortFlag(const uint32_t * /*flag*/) {}
  /// Holds the lane with a kernel that spins on these. There are at most `plan::maxRanks`.
  virtual void waitInKernel(const InKernelWaits & /*waits*/) { lack("polling"); }

  /// output[i] = the sum of addend[i] over at most `plan::maxRanks` addends, in their order.
  /// `output` may be one of them. All are 256-byte aligned.
  virtual void sumFloats(std::span<const float *const> /*addends*/, float * /*output*/,
                         int64_t /*count*/) {
    lack("gradient sum");
  }
  /// `data` is 4-byte aligned.
  virtual void zero(void * /*data*/, int64_t /*bytes*/) { lack("zeroing"); }

private:
  [[noreturn]] static void lack(const char *kernel) {
    throw Error(ErrorKind::Unsupported, "this device has no ", kernel, " kernel");
  }
};

} // namespace tpo::runtime
