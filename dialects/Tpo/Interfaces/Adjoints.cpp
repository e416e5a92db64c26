#include "Tpo/Interfaces/Adjoints.h"

#include "Tpo/TpoOps.h"

using namespace mlir;

namespace tpo {

void Adjoints::add(Value value, Value term) {
  if (isNeeded(value))
    terms[value].push_back(term);
}

void Adjoints::pass(Value result, Value operand) {
  for (const Value term : terms.lookup(result))
    add(operand, term);
}

Value Adjoints::sum(Value value) {
  SmallVector<Value> partial;
  SmallVector<Value> finished;
  for (const Value term : terms.at(value))
    if (getPlacement(term.getType()) == Placement::Partial)
      partial.push_back(term);
    else
      finished.push_back(ownRows(term));
  if (const Value owed = addUp(partial))
    finished.push_back(create<ReduceScatterOp>(owed));
  const Value total = addUp(finished);
  terms[value] = {total};
  return total;
}

Value Adjoints::replicatedSum(Value value) {
  const Value shard = sum(value);
  if (auto rows = shard.getDefiningOp<LocalRowsOp>())
    return rows.getInput();
  Value &gathered = gathers[shard];
  if (!gathered)
    gathered = create<AllGatherOp>(shard);
  return gathered;
}

Value Adjoints::ownRows(Value activation) {
  if (getPlacement(activation.getType()) != Placement::Replicated)
    return activation;
  return builder.createOrFold<LocalRowsOp>(activation);
}

Value Adjoints::addUp(ArrayRef<Value> addends) {
  Value total;
  for (const Value addend : addends)
    total = total ? create<AddOp>(total.getType(), total, addend).getResult() : addend;
  return total;
}

} // namespace tpo
