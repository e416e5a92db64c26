#pragma once

#include "plan/Enums.h"
#include "tpo/tpo.h"

namespace tpo::runtime {

/// As the C API names it.
constexpr tpo_dtype_t dtypeOf(plan::DType dtype) {
  switch (dtype) {
  case plan::DType::BF16:
    return TPO_BF16;
  case plan::DType::F16:
    return TPO_F16;
  case plan::DType::F32:
    return TPO_F32;
  case plan::DType::I32:
    break;
  }
  return TPO_I32;
}

} // namespace tpo::runtime
