#pragma once

#include "plan/memory/Footprint.h"
#include "tpo/Driver/CompileModel.h"
#include "tpo/Scheduling/Choices.h"
#include "tpo/Simulator/Cluster.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/raw_ostream.h"

namespace tpo {

/// The simulated time of some calls at the plan's capacity.
struct PassTime {
  double predictedMicros = 0;
  /// With no overlap, and with no transfers at all.
  double serialMicros = 0;
  double computeMicros = 0;
};

/// What a plan costs at its capacity.
struct PlanCost {
  PlanCost(const Cluster &cluster, const plan::Plan &plan, llvm::ArrayRef<Choice> choices);

  [[nodiscard]] PassTime total() const;

  PassTime forward;
  PassTime backward;
  plan::Footprint memory;
};

/// One way of trading time for saved activations.
struct RecomputeAlternative {
  Recompute recompute = Recompute::None;
  bool regathers = false;
  PlanCost cost;
};

/// Compiles the model once for each.
std::vector<RecomputeAlternative>
compileAlternatives(const Cluster &cluster, const ModelSource &source, CompileOptions options);

/// What `tpo compile` prints: the gain at full capacity, the memory and, on request, each choice.
class CompileReport {
public:
  CompileReport(const Cluster &cluster, const plan::Plan &plan, const CompileOptions &options,
                llvm::ArrayRef<Choice> choices, llvm::ArrayRef<RecomputeAlternative> alternatives,
                llvm::StringRef planPath);

  void print(llvm::raw_ostream &out, bool showsRegions) const;
  void printJson(llvm::raw_ostream &out) const;

private:
  /// Time with no overlap over time as compiled, minus 1.
  [[nodiscard]] double gain() const {
    return (cost.total().serialMicros / cost.total().predictedMicros) - 1;
  }
  void printReplacement(llvm::raw_ostream &out) const;
  void printFlow(llvm::raw_ostream &out) const;
  void printMemory(llvm::raw_ostream &out) const;
  void printAlternatives(llvm::raw_ostream &out) const;

  const Cluster &cluster;
  const plan::Plan &plan;
  const CompileOptions &options;
  llvm::ArrayRef<RecomputeAlternative> alternatives;
  llvm::StringRef planPath;
  /// Each region's choices, by rising token count.
  std::vector<llvm::ArrayRef<Choice>> regions;
  std::vector<llvm::ArrayRef<Choice>> flowFunctions;
  PlanCost cost;
};

} // namespace tpo
