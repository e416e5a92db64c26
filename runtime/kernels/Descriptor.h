// What every kernel's header needs. plan/Kernel.h says what a descriptor can declare.
//
// A kernel also has a `prepare` for each device, which is given a launch's attributes and shapes
// once, and returns the function that launches it.
#pragma once

#include "device/Arguments.h"
#include "kernels/Reference.h"

namespace tpo::kernels {

namespace cpu = runtime::cpu;
namespace cuda = runtime::cuda;

using plan::Addressing;
using plan::Attribute;
using plan::BufferOperand;
using plan::DType;
using plan::Kernel;
using plan::RowMode;
using plan::WeightOperand;
using plan::rules::LaunchScope;
using runtime::Arguments;
using runtime::Launcher;
using runtime::Matrix;
using runtime::RowRun;

/// Token ids and labels.
constexpr plan::OperandRule idsRule{
    .addressing = Addressing::ByToken, .element = DType::I32, .columns = 1};

constexpr plan::OperandRule optional(plan::OperandRule rule) {
  rule.isOptional = true;
  return rule;
}

} // namespace tpo::kernels
