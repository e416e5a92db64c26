#ifndef TPO_INTERFACES_TD
#define TPO_INTERFACES_TD

include "mlir/IR/OpBase.td"

def Tpo_ShardingOpInterface : OpInterface<"ShardingOpInterface"> {
  let cppNamespace = "::tpo";
  let description = [{
    An op with one result that says under which layouts it needs no communication. The verifier and
    the passes read this one rule, so neither holds a list of ops.
  }];
  let methods = [
    InterfaceMethod<"The layouts that the op accepts.", "::tpo::ShardingRule", "getShardingRule">,
    InterfaceMethod<"Reports an error if the op cannot be split over `tp` ranks.",
      "::llvm::LogicalResult", "checkRankCount", (ins "int64_t":$tp), "",
      [{ return ::llvm::success(); }]>,
  ];
}

def Tpo_Relayout : NativeOpTrait<"Relayout"> {
  let cppNamespace = "::tpo";
}

#endif // TPO_INTERFACES_TD
