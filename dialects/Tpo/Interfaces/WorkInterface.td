#ifndef TPO_WORK_INTERFACE_TD
#define TPO_WORK_INTERFACE_TD

include "mlir/IR/OpBase.td"

def Tpo_WorkOpInterface : OpInterface<"WorkOpInterface"> {
  let cppNamespace = "::tpo";
  let description = [{
    An op of a decoder layer that says what it costs one rank, once its tensors have layouts. The
    advisor reads this for layers that have no steps, and for frameworks that run other kernels.
  }];
  let methods = [
    InterfaceMethod<"Its kernels and collectives, in order.",
      "::llvm::SmallVector<::tpo::OpWork, 1>", "getWork", (ins "const ::tpo::WorkSplit &":$split)>,
  ];
}

#endif // TPO_WORK_INTERFACE_TD
