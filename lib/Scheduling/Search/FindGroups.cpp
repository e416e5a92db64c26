#include "FindGroups.h"

#include "Conversion/ExpandFunction.h"
#include "Tpo/Flow.h"
#include "tpo/Export/TensorNames.h"

#include "llvm/ADT/EquivalenceClasses.h"

using namespace mlir;

namespace tpo {
namespace {

/// The call that computes each value that an entry takes from another, or computes itself.
class Producers {
public:
  explicit Producers(ArrayRef<func::FuncOp> entries) {
    llvm::StringMap<Value> saved;
    for (func::FuncOp entry : entries)
      for (OpOperand &result : entry.front().getTerminator()->getOpOperands())
        saved[getOutputName(entry, result.getOperandNumber())] = result.get();
    for (const func::FuncOp entry : entries)
      for (const auto &[argument, name] : getNamedInputs(entry))
        if (const Value value = saved.lookup(name))
          origins[argument] = value;
  }

  [[nodiscard]] func::CallOp of(Value value) const {
    return origins.lookup_or(value, value).getDefiningOp<func::CallOp>();
  }

private:
  DenseMap<Value, Value> origins;
};

/// In a flow, which rows a rank owns depends on the cut.
bool ownsRows(func::FuncOp function) {
  const auto holdsShard = [](Type type) { return isData(type) && isShard(type); };
  return llvm::any_of(function.getArgumentTypes(), holdsShard) ||
         llvm::any_of(function.getResultTypes(), holdsShard);
}

} // namespace

std::vector<CalledRegions> findRegionGroups(ModuleOp module) {
  const auto entries = llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                                              [](func::FuncOp op) { return op.isPublic(); });
  const SymbolTable symbols(module);
  const Producers producers(entries);
  llvm::EquivalenceClasses<Operation *> linked;
  DenseMap<Operation *, int64_t> calls;
  for (func::FuncOp entry : entries)
    for (func::CallOp call : entry.getOps<func::CallOp>()) {
      auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
      ++calls[callee];
      for (auto [index, operand] : llvm::enumerate(call.getOperands()))
        if (func::CallOp producer = producers.of(operand);
            producer && callee.getArgAttr(index, TpoDialect::blockOrderAttrName))
          linked.unionSets(callee, symbols.lookup(producer.getCallee()));
    }

  if (isFlow(module)) {
    const auto owners = llvm::filter_to_vector(module.getOps<func::FuncOp>(), [](func::FuncOp op) {
      return op.isPrivate() && ownsRows(op);
    });
    for (const func::FuncOp function : owners)
      linked.unionSets(owners.front(), function);
  }

  llvm::MapVector<Operation *, CalledRegions> groups;
  for (const func::FuncOp function : module.getOps<func::FuncOp>())
    if (isRegion(function))
      groups[linked.getOrInsertLeaderValue(function)].push_back({function, calls.lookup(function)});
  return {llvm::make_second_range(groups).begin(), llvm::make_second_range(groups).end()};
}

} // namespace tpo
