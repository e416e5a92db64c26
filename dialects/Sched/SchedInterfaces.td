#ifndef SCHED_INTERFACES_TD
#define SCHED_INTERFACES_TD

include "mlir/IR/Interfaces.td"

def Sched_StepOpInterface : OpInterface<"StepOpInterface"> {
  let cppNamespace = "::tpo::sched";
  let description = [{
    Something that a rank enqueues. A lane runs its steps in the order they are listed, and a step
    also waits for the steps whose tokens it takes.
  }];
  let methods = [
    InterfaceMethod<"Marks the end of the step.", "::mlir::Value", "getToken">,
    InterfaceMethod<"Steps that must end first.", "::mlir::OperandRange", "getAfter">,
    InterfaceMethod<"The same, for editing.", "::mlir::MutableOperandRange", "getAfterMutable">,
    InterfaceMethod<"The lane that runs the step.", "uint32_t", "getLane">,
    InterfaceMethod<"Moves the step to a lane.", "void", "setLane", (ins "uint32_t":$lane)>,
    InterfaceMethod<"Every piece of memory that the step reads or writes, on any rank.",
                    "::llvm::SmallVector<::tpo::sched::Access>", "getAccesses", (ins), "",
                    "return {};">,
  ];
  let verify = [{ return ::tpo::sched::detail::verifyStep($_op); }];
}

#endif // SCHED_INTERFACES_TD
