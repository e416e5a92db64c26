#pragma once

#include "plan/Step.h"

#include <cstddef>
#include <span>

namespace tpo::runtime {

/// A collective as NCCL knows it: unlike a `plan::Collective`, a reduction also adds up.
struct CollectiveCall {
  plan::CollectiveKind kind = plan::CollectiveKind::AllGather;
  /// Of a reduction's numbers.
  plan::DType element = plan::DType::BF16;
  /// Each rank's rows in this rank's buffer; their sizes are the same on all ranks. An all-gather
  /// works in place on them. An all-reduce has one piece.
  std::span<const std::span<std::byte>> pieces;
  /// Where a reduction leaves the sum of this rank's piece.
  std::byte *sum = nullptr;
};

/// NCCL's own collectives, which choose their routes and their order of addition themselves.
class Collectives {
public:
  virtual void run(int lane, const CollectiveCall &call) = 0;
  /// What GEMMs should leave free while one of these runs beside them.
  [[nodiscard]] virtual int smsInUse() const = 0;

protected:
  ~Collectives() = default;
};

} // namespace tpo::runtime
