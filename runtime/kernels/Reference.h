// What `tpo-run --check` holds a plan against. A kernel whose op has no node of its own in
// plan/Graph.h gives the reference two more members, in a file NameReference.cpp:
//
//   void evaluate(const ReferenceCall &) const;       fills the values of what it writes
//   void differentiate(const ReferenceCall &) const;  adds to the gradients of what it reads
//
// They share no arithmetic with the devices' code, so that the one checks the other.
#pragma once

#include "plan/Kernel.h"

namespace tpo::kernels {

/// A whole, unsharded operand in dense f32, on the host. It is empty if it is absent.
struct ReferenceMatrix {
  std::span<float> values;
  /// Only for `differentiate`.
  std::span<float> grads;
  int64_t columns = 0;
};

struct ReferenceCall {
  const ReferenceMatrix &operator[](plan::Operand operand) const { return operands[operand.index]; }
  template <typename T>
  T operator[](const plan::Attribute<T> &attribute) const {
    return launch[attribute];
  }

  const plan::Launch &launch;
  /// One for each row: its place in its sequence.
  std::span<const int32_t> positions;
  std::vector<ReferenceMatrix> operands;
};

} // namespace tpo::kernels
