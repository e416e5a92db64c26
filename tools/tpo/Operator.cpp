#include "tpo/Advisor/Operator.h"

#include "Command.h"
#include "plan/Plan.h"
#include "tpo/Advisor/Job.h"
#include "tpo/Reports/OperatorReport.h"
#include "tpo/Reports/Output.h"

namespace cl = llvm::cl;

namespace tpo {

cl::SubCommand operatorCommand("operator",
                               "Predict one GEMM and its collective, with each overlap");

namespace {

using namespace advisor;

const cl::sub inCommand(operatorCommand);

TextOption kind("op", inCommand, cl::value_desc("OP"), cl::desc("ag-gemm or gemm-rs"));
TextOption clusterName("cluster", inCommand, cl::value_desc("C"), cl::init("h100-sxm"),
                       cl::desc("A built-in profile or a YAML file (default h100-sxm)"));
TextOption stackName("stack", inCommand, cl::value_desc("S"), cl::init("tpo"),
                     cl::desc("The stack that has the methods' costs (default tpo)"));
TextOption tp("tp", inCommand, cl::value_desc("N"), cl::desc("Tensor-parallel ranks"));
TextOption rows("rows", inCommand, cl::value_desc("M"), cl::desc("Tokens, on all ranks"));
TextOption columns("columns", inCommand, cl::value_desc("N"), cl::desc("Of one rank's result"));
TextOption depth("depth", inCommand, cl::value_desc("K"), cl::desc("Columns of one rank's input"));
TextOption precision("precision", inCommand, cl::value_desc("TYPE"), cl::init("bf16"),
                     cl::desc("bf16 (default), fp16 or fp8"));
cl::opt<bool> json("json", inCommand, cl::desc("Print one JSON object"));

Operator readOperator() {
  for (const TextOption *option : {&kind, &tp, &rows, &columns, &depth})
    if (!isGiven(*option))
      refuse("--", option->ArgStr.str(),
             " is missing; give --op, --tp, --rows, --columns and --depth");
  constexpr int64_t mostRows = 1 << 24;
  constexpr int64_t mostColumns = 1 << 18;
  return {parseChoice<Operator::Kind>(kind, Operator::kindNames),
          parseSize(tp, 2, plan::maxRanks),
          parseSize(rows, 1, mostRows),
          parseSize(columns, 1, mostColumns),
          parseSize(depth, 1, mostColumns),
          parseChoice<Precision>(precision, llvm::ArrayRef(precisionNames).drop_back()) ==
              Precision::Fp8};
}

} // namespace

void runOperator() {
  const Operator op = readOperator();
  const OperatorTimes times = timeOperator(requireCluster(clusterName), loadStack(stackName), op);
  if (json)
    printJsonObject(llvm::outs(), operatorToJson(times));
  else
    printOperator(llvm::outs(), times);
}

} // namespace tpo
