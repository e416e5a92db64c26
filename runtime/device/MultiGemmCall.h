// What the executor hands to the kernel that runs a chain; see `plan::Gemm`.
#pragma once

#include "device/ForwardCalls.h"

namespace tpo::runtime {

struct ChainProduct {
  /// Over all rows that any link takes.
  GemmCall gemm;
  /// The weight has twice the output's columns, and output = silu(first half) * second half.
  bool activates = false;
  /// Where the two halves go, if they are to be kept.
  std::array<Matrix, 2> halves{};
};

struct ChainLink {
  int product = 0;
  /// Among the product's rows. There may be none.
  plan::Range rows;
  /// It waits at this many of the call's gates, counted from the first.
  int gateCount = 0;
  /// The launch advances its value to what it will hold once this link is complete.
  CounterValue *done = nullptr;
};

struct ChainCall {
  static constexpr size_t mostGates = 160;

  std::span<const ChainProduct> products;
  /// They take effect in this order, but overlap where their memory does not.
  std::span<const ChainLink> links;
  Gates gates;
  /// For the kernel's own use. The launch advances it too.
  CounterValue *tickets = nullptr;
  int spareSms = 0;
};

} // namespace tpo::runtime
