#ifndef TPO_INTERFACES_TD
#define TPO_INTERFACES_TD

include "mlir/IR/OpBase.td"

def Tpo_ShardingOpInterface : OpInterface<"ShardingOpInterface"> {
  let cppNamespace = "::tpo";
  let description = [{
    An op that says under which layouts it needs no communication. The verifier and
    the passes read this one rule, so neither holds a list of ops.
  }];
  let methods = [
    InterfaceMethod<"The layouts that the op accepts.", "::tpo::ShardingRule", "getShardingRule">,
    InterfaceMethod<"Reports an error if the op cannot be split over `tp` ranks.",
      "::llvm::LogicalResult", "checkRankCount", (ins "int64_t":$tp), "",
      [{ return ::llvm::success(); }]>,
  ];
}

def Tpo_DerivativeOpInterface : OpInterface<"DerivativeOpInterface"> {
  let cppNamespace = "::tpo";
  let description = [{
    An op that can write its own share of the backward pass.
  }];
  let methods = [
    InterfaceMethod<[{
        Turns the gradient of the op's result into terms of its operands' gradients. Every later op
        has had its turn, and every tensor has a layout. The op may replace itself.
      }], "void", "differentiate", (ins "::tpo::Adjoints &":$adjoints)>,
  ];
}

def Tpo_KernelOpInterface : OpInterface<"KernelOpInterface"> {
  let cppNamespace = "::tpo";
  let description = [{
    An op that one kernel of the runtime computes. The conversion to `sched` finds its buffers and
    its rows from the kernel's descriptor.
  }];
  let methods = [
    InterfaceMethod<"The kernel, with the op's operands and results as its operands.",
                    "::tpo::KernelUse", "getKernelUse">,
  ];
}
defvar Tpo_RunsKernel = DeclareOpInterfaceMethods<Tpo_KernelOpInterface>;

def Tpo_MapOpInterface : OpInterface<"MapOpInterface"> {
  let cppNamespace = "::tpo";
  let description = [{
    An element-wise op. Its sharding rule, its derivative and its kernel follow from its function.
  }];
  let methods = [
    InterfaceMethod<"The function. Its input N is the op's operand N.", "::tpo::scalar::Program",
                    "getProgram">,
  ];
}

def Tpo_KnownAttributes : NativeOpTrait<"KnownAttributes"> {
  let cppNamespace = "::tpo";
}

def Tpo_WholeBatch : NativeOpTrait<"WholeBatch"> {
  let cppNamespace = "::tpo";
}

def Tpo_FusedKernel : NativeOpTrait<"FusedKernel"> {
  let cppNamespace = "::tpo";
}

def Tpo_Relayout : NativeOpTrait<"Relayout"> {
  let cppNamespace = "::tpo";
}

#endif // TPO_INTERFACES_TD
