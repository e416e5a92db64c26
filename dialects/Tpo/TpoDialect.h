// The tpo dialect with its types and attributes.
#pragma once

#include "Tpo/EnumSyntax.h"
#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/TensorEncoding.h"
#include "plan/Rotary.h"

namespace tpo::plan {

/// Lets MLIR unique the attributes that hold one.
llvm::hash_code hash_value(const RotaryScaling &scaling); // NOLINT(readability-identifier-naming)

} // namespace tpo::plan

namespace tpo {

using plan::Activation;
using plan::Gradient;

} // namespace tpo

#include "Tpo/TpoDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "Tpo/TpoAttrs.h.inc"

#define GET_TYPEDEF_CLASSES
#include "Tpo/TpoTypes.h.inc"
