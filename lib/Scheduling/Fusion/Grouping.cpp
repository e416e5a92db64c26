#include "Grouping.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

#include <numeric>

namespace tpo {
namespace {

using StepTest = bool (*)(const plan::Operation &);

/// A GEMM, or what stands between two.
bool isOnGemmPath(const plan::Operation &operation) {
  return isGemm(operation) || traitsOf(operation).isElementWise;
}

/// Steps from `first` to `last`, both included.
struct Run {
  int first = 0;
  int last = 0;

  [[nodiscard]] int size() const { return last - first + 1; }
  [[nodiscard]] bool contains(int step) const { return step >= first && step <= last; }
  [[nodiscard]] auto steps() const { return llvm::seq_inclusive(first, last); }
};

class Grouper {
public:
  Grouper(const plan::Function &function, plan::Variant &variant, int tp, int spareSms)
      : function(function), variant(variant), steps(variant.steps), tp(tp), spareSms(spareSms) {}

  void run(const Grouping &grouping) {
    for (Run gemm; gemm.first < std::ssize(steps); gemm.first = ++gemm.last) {
      if (!isGemm(steps[gemm.first].operation))
        continue;
      while (gemm.last + 1 < std::ssize(steps) && isSameGemm(gemm.first, gemm.last + 1))
        ++gemm.last;
      if (isCutByBlock(gemm))
        joinRuns(gemm, grouping[roleOf(gemm)]);
      else if (isCutByRank(gemm) && tp <= plan::Gemm::maxGroupSize)
        join(gemm);
    }
  }

private:
  [[nodiscard]] plan::Launch &launchAt(int step) const {
    return std::get<plan::Launch>(steps[step].operation);
  }

  [[nodiscard]] bool isSameGemm(int first, int other) const {
    return steps[other].operation == steps[first].operation;
  }

  [[nodiscard]] bool worksInBlockOrder(Run run) const {
    const plan::Gemm gemm = gemmOf(steps[run.first].operation);
    return llvm::all_of(std::array{gemm.input, gemm.output}, [&](plan::View view) {
      const auto local = view.buffer - std::ssize(function.arguments);
      return (local < 0 ? function.arguments[view.buffer].shape : variant.buffers[local].shape)
                 .space == plan::RowSpace::Blocks;
    });
  }

  [[nodiscard]] bool isCutByBlock(Run gemm) const {
    return worksInBlockOrder(gemm) && llvm::all_of(gemm.steps(), [&](int step) {
             return steps[step].rows == plan::Rows{step - gemm.first};
           });
  }

  [[nodiscard]] bool isCutByRank(Run gemm) const {
    return variant.blocks.size() == 1 && gemm.size() == tp;
  }

  [[nodiscard]] bool follows(Run run, StepTest test) const {
    return llvm::any_of(run.steps(), [&](int step) {
      return llvm::any_of(steps[step].after,
                          [&](int earlier) { return test(steps[earlier].operation); });
    });
  }

  [[nodiscard]] bool feeds(Run run, StepTest test) const {
    return llvm::any_of(llvm::drop_begin(steps, run.last + 1), [&](const plan::Step &step) {
      return test(step.operation) &&
             llvm::any_of(step.after, [&](int earlier) { return run.contains(earlier); });
    });
  }

  [[nodiscard]] GemmRole roleOf(Run gemm) const {
    if (follows(gemm, isOnGemmPath) || feeds(gemm, isOnGemmPath))
      return GemmRole::Inner;
    return feeds(gemm, plan::isAnyOf<plan::Send>) ? GemmRole::Leading : GemmRole::Trailing;
  }

  void joinRuns(Run gemm, const Cuts &cuts) {
    Run run{gemm.first, gemm.first};
    for (; run.last <= gemm.last; ++run.last)
      if (run.last == gemm.last || run.size() == plan::Gemm::maxGroupSize ||
          llvm::is_contained(cuts, run.last + 1 - gemm.first)) {
        join(run);
        run.first = run.last + 1;
      }
  }

  void join(Run group) {
    if (group.size() == 1)
      return;
    const bool hasInKernelWaits = follows(group, plan::isAnyOf<plan::Wait>);
    if (hasInKernelWaits)
      launchAt(group.first).spareSms = spareSms;
    else
      hoistEdges(group);
    if (hasInKernelWaits || !feeds(group, plan::isAnyOf<plan::Send>))
      sinkEdges(group);
    for (const int member : llvm::drop_begin(group.steps()))
      launchAt(member).joinsPrevious = true;
  }

  void hoistEdges(Run group) {
    std::vector<int> &hoisted = steps[group.first].after;
    for (const int member : llvm::drop_begin(group.steps()))
      for (const int earlier : std::exchange(steps[member].after, {}))
        if (!group.contains(earlier) && !llvm::is_contained(hoisted, earlier))
          hoisted.push_back(earlier);
  }

  void sinkEdges(Run group) {
    for (plan::Step &step : llvm::drop_begin(steps, group.last + 1))
      if (std::erase_if(step.after, [&](int earlier) { return group.contains(earlier); }) > 0)
        step.after.push_back(group.last);
  }

  const plan::Function &function;
  const plan::Variant &variant;
  std::vector<plan::Step> &steps;
  int tp;
  int spareSms;
};

/// The block boundary nearest to this share of the rows.
int boundaryNear(const std::vector<int64_t> &blocks, double share) {
  std::vector<int64_t> ends(blocks.size());
  std::partial_sum(blocks.begin(), blocks.end(), ends.begin());
  const auto distance = [&](int64_t end) { return std::abs(end - (share * ends.back())); };
  return 1 + static_cast<int>(std::ranges::min_element(ends.begin(), ends.end() - 1, {}, distance) -
                              ends.begin());
}

} // namespace

llvm::SmallVector<Cuts> proposeCuts(const plan::Variant &variant, GemmRole role) {
  const int blocks = static_cast<int>(variant.blocks.size());
  llvm::SmallVector<Cuts> proposals;
  if (blocks == 1)
    return proposals;
  const auto propose = [&](Cuts cuts) {
    llvm::sort(cuts);
    cuts.erase(llvm::unique(cuts), cuts.end());
    if (!llvm::is_contained(proposals, cuts))
      proposals.push_back(std::move(cuts));
  };
  const auto near = [&](double share) { return boundaryNear(variant.blocks, share); };
  propose({near(0.5)});
  switch (role) {
  case GemmRole::Inner:
    propose({near(0.33), near(0.67)});
    propose({near(0.25), near(0.5), near(0.75)});
    propose(llvm::to_vector<4>(llvm::seq(1, blocks)));
    break;
  case GemmRole::Leading:
    // The first block need not wait for the others' inputs.
    propose({1});
    break;
  case GemmRole::Trailing:
    // What follows the other blocks can run while the last one travels.
    propose({blocks - 1});
    break;
  }
  return proposals;
}

plan::Variant formGroups(const plan::Function &function, plan::Variant variant,
                         const Grouping &grouping, int tp, int spareSms) {
  Grouper(function, variant, tp, spareSms).run(grouping);
  return variant;
}

} // namespace tpo
