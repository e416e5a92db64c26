#include "tpo/Advisor/Operator.h"

#include "Advisor/Costs/CallTimes.h"
#include "Advisor/Costs/Compiler.h"
#include "Advisor/Costs/Rates.h"
#include "support/Error.h"

#include "mlir/Parser/Parser.h"
#include "llvm/Support/FormatVariadic.h"

namespace tpo::advisor {
namespace {

// The arguments are the whole tensors' output width and input width.
constexpr const char *allGatherGemm = R"(
!shard = tensor<?x{1}xbf16, #tpo.split<0>>
!whole = tensor<?x{1}xbf16, #tpo.replicated>
!result = tensor<?x{0}xbf16, #tpo.split<1, unit = 1>>
!weight = tensor<{0}x{1}xbf16, #tpo.split<0, unit = 1>>
func.func @main(%x: !shard) -> !result {{
  %weight = tpo.parameter "weight" : !weight
  %gathered = tpo.all_gather %x : !shard -> !whole
  %y = tpo.linear %gathered, %weight : !whole, !weight -> !result
  return %y : !result
})";
constexpr const char *gemmReduceScatter = R"(
!input = tensor<?x{1}xbf16, #tpo.split<1, unit = 1>>
!partial = tensor<?x{0}xbf16, #tpo.partial>
!shard = tensor<?x{0}xbf16, #tpo.split<0>>
!weight = tensor<{0}x{1}xbf16, #tpo.split<1, unit = 1>>
func.func @main(%x: !input) -> !shard {{
  %weight = tpo.parameter "weight" : !weight
  %partial = tpo.linear %x, %weight : !input, !weight -> !partial
  %y = tpo.reduce_scatter %partial : !partial -> !shard
  return %y : !shard
})";

/// Other libraries bring a fused kernel to every GPU, which is taken to match cuBLAS.
Cluster withFusedKernel(Cluster cluster) {
  if (!cluster.fused.isAvailable && !cluster.fused.tiles.empty()) {
    cluster.fused.isAvailable = true;
    cluster.fused.teraflops = cluster.gemm.teraflops;
    cluster.fused.multiGemmTeraflops = 0;
  }
  return cluster;
}

} // namespace

OperatorTimes timeOperator(const Cluster &cluster, const Stack &stack, const Operator &op) {
  if (op.isFp8 && cluster.training.fp8Speedup == 0)
    throw Error(ErrorKind::InvalidArgument, cluster.name,
                " has no FP8 GEMMs; use --precision bf16");
  const bool gathers = op.kind == Operator::Kind::AllGatherGemm;
  const std::string text =
      gathers ? llvm::formatv(allGatherGemm, op.columns * op.tp, op.depth).str()
              : llvm::formatv(gemmReduceScatter, op.columns, op.depth * op.tp).str();
  Compiler compiler;
  const Graph graph =
      compiler.prepare(mlir::parseSourceString<mlir::ModuleOp>(text, &compiler.context), op.tp,
                       /*isTraining=*/false);
  const auto time = [&](const Cluster &rates, const std::optional<std::string> &strategy) {
    const plan::Plan plan = compiler.schedule(graph, rates, op.rows, strategy);
    return timeCalls(rates, plan, plan.calls, op.rows);
  };

  // A benchmark's loop is a long load too.
  Cluster sustained = withGemmRate(cluster, cluster.training.sustainedShare *
                                                (op.isFp8 ? cluster.training.fp8Speedup : 1));
  if (op.isFp8 && gathers)
    sustained.linkScale *= 2;
  const KernelTimes serial = time(sustained, plan::strategies::serial);
  // NCCL sums as it sends, so the row kernel that tpo would add is left out.
  OperatorTimes times{serial.gemmMicros, serial.gemmMicros + serial.commMicros};
  for (auto [index, micros] : llvm::enumerate(times.overlappedMicros)) {
    const auto method = static_cast<Method>(index);
    if (!whyUnsupportedOnLinks(cluster.topology, op.tp, method).empty())
      continue;
    const std::optional<std::string> strategy = strategyOf(method, gathers);
    const bool isFused = strategy == plan::strategies::fused;
    MethodCosts costs = stack.costsOf(method);
    // One kernel reads the weights once, as a plain GEMM does.
    if (isFused)
      costs.memoryEfficiency = 1;
    const KernelTimes overlapped =
        time(clusterUnder(isFused ? withFusedKernel(sustained) : sustained, costs), strategy);
    const double hostMicros = gathers ? costs.gatherHostMicros : costs.scatterHostMicros;
    // Another kernel's tiles may suit the shape better, but overlap cannot take credit for that.
    micros = std::max({microsUnder(costs, serial, overlapped), times.gemmMicros,
                       method == Method::Tpo ? overlapped.hostMicros : hostMicros});
    if (const double worst = costs.worstScatterRatio * times.unoverlappedMicros;
        !gathers && worst > *micros)
      times.worstMicros[index] = worst;
  }
  return times;
}

} // namespace tpo::advisor
