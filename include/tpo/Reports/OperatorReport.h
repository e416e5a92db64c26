// What `tpo operator` says: one GEMM and its collective, with each method of overlap.
#pragma once

#include "tpo/Advisor/Operator.h"

#include "llvm/Support/JSON.h"

namespace tpo {

void printOperator(llvm::raw_ostream &out, const advisor::OperatorTimes &times);
llvm::json::Object operatorToJson(const advisor::OperatorTimes &times);

} // namespace tpo
