#pragma once

#include "tpo/Conversion/Choices.h"
#include "tpo/Simulator/Cluster.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/raw_ostream.h"

namespace tpo {

/// What `tpo compile` prints: the gain at full capacity, each choice, and the memory.
class CompileReport {
public:
  CompileReport(const Cluster &cluster, const plan::Plan &plan, llvm::ArrayRef<Choice> choices,
                llvm::StringRef planPath);

  void print(llvm::raw_ostream &out) const;
  void printJson(llvm::raw_ostream &out) const;

private:
  /// Time with no overlap over time as compiled, minus 1.
  [[nodiscard]] double gain() const { return (serialMicros / predictedMicros) - 1; }
  [[nodiscard]] int64_t totalBytes() const;

  const Cluster &cluster;
  const plan::Plan &plan;
  llvm::StringRef planPath;
  /// Each region's choices, by rising token count.
  std::vector<llvm::ArrayRef<Choice>> regions;
  double predictedMicros = 0;
  double serialMicros = 0;
};

} // namespace tpo
