// The names under which a caller knows the entry function's tensors. A plan and its reference graph
// are matched up by them.
#pragma once

#include "Tpo/TpoOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tpo {

/// The data among the arguments, in order.
inline llvm::SmallVector<std::pair<mlir::Value, std::string>>
getNamedInputs(mlir::func::FuncOp entry) {
  llvm::SmallVector<std::pair<mlir::Value, std::string>> inputs;
  for (const mlir::BlockArgument argument : entry.getArguments())
    if (isData(argument.getType())) {
      const auto name = entry.getArgAttrOfType<mlir::StringAttr>(argument.getArgNumber(),
                                                                 TpoDialect::nameAttrName);
      inputs.emplace_back(argument, name ? name.str() : "input" + std::to_string(inputs.size()));
    }
  return inputs;
}

inline std::string getOutputName(mlir::func::FuncOp entry, unsigned index) {
  const auto name = entry.getResultAttrOfType<mlir::StringAttr>(index, TpoDialect::nameAttrName);
  return name ? name.str() : "output" + std::to_string(index);
}

} // namespace tpo
