#include "Outliner.h"

#include "Tpo/Flow.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace tpo {
namespace {

/// The values that enter and leave a set of ops.
struct Boundary {
  SmallVector<Value> inputs;
  SmallVector<Value> outputs;
};

Boundary findBoundary(ArrayRef<Operation *> ops) {
  const DenseSet<Operation *> inside(llvm::from_range, ops);
  SetVector<Value> inputs;
  Boundary boundary;
  for (Operation *op : ops) {
    for (const Value operand : op->getOperands())
      if (!inside.contains(operand.getDefiningOp()))
        inputs.insert(operand);
    // A whole-batch op has no buffers of its own, so even a result that is not used needs the
    // caller's.
    for (const Value result : op->getResults())
      if (runsOnWholeBatch(op) ||
          llvm::any_of(result.getUsers(), [&](Operation *user) { return !inside.contains(user); }))
        boundary.outputs.push_back(result);
  }
  // Parameters go last, for the reader.
  const auto goesFirst = [](Value input) { return isData(input.getType()); };
  llvm::copy_if(inputs, std::back_inserter(boundary.inputs), goesFirst);
  llvm::copy_if(inputs, std::back_inserter(boundary.inputs), std::not_fn(goesFirst));
  return boundary;
}

OwningOpRef<func::FuncOp> cloneIntoFunction(ArrayRef<Operation *> ops, const Boundary &boundary,
                                            StringRef name) {
  const Location loc = ops.front()->getLoc();
  OpBuilder builder(loc.getContext());
  auto function =
      func::FuncOp::create(loc, name,
                           builder.getFunctionType(ValueRange(boundary.inputs).getTypes(),
                                                   ValueRange(boundary.outputs).getTypes()));
  function.setPrivate();
  builder.setInsertionPointToStart(function.addEntryBlock());
  IRMapping mapping;
  mapping.map(boundary.inputs, function.getArguments());
  for (Operation *op : ops)
    builder.clone(*op, mapping);
  func::ReturnOp::create(builder, loc, llvm::map_to_vector(boundary.outputs, [&](Value output) {
                           return mapping.lookup(output);
                         }));
  return function;
}

void markBlockOrder(func::FuncOp function, const Boundary &boundary,
                    const DenseSet<Value> &inBlockOrder) {
  const UnitAttr mark = UnitAttr::get(function.getContext());
  for (auto [index, input] : llvm::enumerate(boundary.inputs))
    if (inBlockOrder.contains(input))
      function.setArgAttr(index, TpoDialect::blockOrderAttrName, mark);
  for (auto [index, output] : llvm::enumerate(boundary.outputs))
    if (inBlockOrder.contains(output))
      function.setResultAttr(index, TpoDialect::blockOrderAttrName, mark);
}

bool isSameFunction(func::FuncOp lhs, func::FuncOp rhs) {
  return lhs.getAllArgAttrs() == rhs.getAllArgAttrs() &&
         lhs.getAllResultAttrs() == rhs.getAllResultAttrs() &&
         OperationEquivalence::isRegionEquivalentTo(&lhs.getBody(), &rhs.getBody(),
                                                    OperationEquivalence::IgnoreLocations);
}

} // namespace

void Outliner::outline(ArrayRef<Operation *> ops, const Kind &kind) {
  const Boundary boundary = findBoundary(ops);
  OwningOpRef<func::FuncOp> function =
      cloneIntoFunction(ops, boundary, (kind.stem + Twine(members[kind.stem].size())).str());
  markBlockOrder(*function, boundary, inBlockOrder);
  Member &member = findOrInsert(std::move(function), kind);

  OpBuilder builder(ops.front()->getBlock()->getTerminator());
  const std::string count =
      ++member.calls == 1 ? "" : (" (" + Twine(member.calls) + " calls)").str();
  member.function->setAttr(TpoDialect::labelAttrName, builder.getStringAttr(kind.label + count));

  auto call =
      func::CallOp::create(builder, ops.front()->getLoc(), member.function, boundary.inputs);
  for (auto [output, result] : llvm::zip_equal(boundary.outputs, call.getResults())) {
    Value(output).replaceAllUsesWith(result);
    if (inBlockOrder.contains(output))
      inBlockOrder.insert(result);
  }
  for (Operation *op : llvm::reverse(ops)) {
    for (const Value result : op->getResults())
      inBlockOrder.erase(result);
    op->erase();
  }
}

Outliner::Member &Outliner::findOrInsert(OwningOpRef<func::FuncOp> function, const Kind &kind) {
  SmallVector<Member> &known = members[kind.stem];
  for (Member &member : known)
    if (member.label == kind.label && isSameFunction(member.function, *function))
      return member;

  function.get()->setAttr(kind.marker, UnitAttr::get(function->getContext()));
  if (kind.schedules)
    function.get()->setAttr(TpoDialect::schedulesAttrName, kind.schedules);
  known.push_back({function.release(), kind.label});
  Block &moduleBody = symbols.getOp()->getRegion(0).front();
  Operation *reference = symbols.lookup(TpoDialect::referenceModuleName);
  symbols.insert(known.back().function,
                 reference != nullptr ? reference->getIterator() : moduleBody.end());
  return known.back();
}

} // namespace tpo
