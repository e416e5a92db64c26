// Spells a recipe as the flags of `tpo advise`.
#include "tpo/Advisor/Job.h"

#include "support/Error.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

namespace tpo::advisor {
namespace {

class Difference {
public:
  Difference(const Recipe &from, const Recipe &to) : from(from), to(to) {
    addLayout();
    addRecompute();
    addArithmetic();
    addOverlap();
    addTuning();
  }

  std::vector<std::string> flags;

private:
  static constexpr auto byName = [](auto value) { return toString(value); };
  static constexpr auto asSwitch = [](bool isOn) { return isOn ? "on" : "off"; };

  template <typename Spell = std::identity>
  void compare(const char *flag, auto member, Spell spell = {}) {
    if (from.*member != to.*member)
      flags.push_back(concat(flag, " ", spell(to.*member)));
  }

  void compareGiven(const char *flag, std::optional<int64_t> Recipe::*member) {
    if (const std::optional<int64_t> value = to.*member; value && value != from.*member)
      flags.push_back(concat(flag, " ", *value));
  }

  void addLayout() {
    compare("--tp", &Recipe::tp);
    compare("--pp", &Recipe::pp);
    compare("--vpp", &Recipe::vpp);
    compare("--cp", &Recipe::cp);
    compare("--ep", &Recipe::ep);
    compareGiven("--expert-tp", &Recipe::expertTp);
    compareGiven("--first-stage-layers", &Recipe::firstStageLayers);
    compareGiven("--last-stage-layers", &Recipe::lastStageLayers);
    compareGiven("--micro-batch-group", &Recipe::microBatchGroup);
    if (!to.chunkLayers.empty())
      compare("--chunk-layers", &Recipe::chunkLayers, [](llvm::ArrayRef<int64_t> counts) {
        return llvm::join(llvm::map_range(counts, llvm::itostr), ",");
      });
    compare("--mbs", &Recipe::microBatch);
    compare("--gbs", &Recipe::globalBatch);
    compare("--sharding", &Recipe::sharding, byName);
    compare("--sequence-parallel", &Recipe::isSequenceParallel, asSwitch);
    compare("--cp-exchange", &Recipe::contextExchange,
            [](ContextExchange kind) { return contextExchangeNames[static_cast<int>(kind)]; });
  }

  void addRecompute() {
    // That flag also forgets how many layers are recomputed.
    const bool isNamed =
        from.recompute != to.recompute || (from.recomputedLayers && !to.recomputedLayers);
    if (isNamed)
      flags.push_back(concat("--recompute ", toString(to.recompute)));
    if (to.recompute == Recompute::Full && to.recomputedLayers &&
        (isNamed || from.recomputedLayers != to.recomputedLayers))
      flags.push_back(concat("--recompute-layers ", *to.recomputedLayers));
    if (to.recompute == Recompute::Selective)
      compare("--recompute-modules", &Recipe::recomputedModules, listModules);
  }

  void addArithmetic() {
    compare("--precision", &Recipe::precision, byName);
    if (to.precision == Precision::Fp8)
      compare("--fp8-recipe", &Recipe::fp8Recipe, byName);
    if (to.hasNarrowGemms())
      compare("--fp8-parameters", &Recipe::hasFp8Parameters, asSwitch);
    const auto asType = [](bool isF32) { return isF32 ? "f32" : "bf16"; };
    compare("--gradients", &Recipe::hasF32Gradients, asType);
    compare("--moments", &Recipe::hasF32Moments, asType);
    compare("--attention", &Recipe::hasUnfusedAttention,
            [](bool isUnfused) { return isUnfused ? "unfused" : "fused"; });
  }

  void addOverlap() {
    compare("--overlap", &Recipe::overlap, byName);
    compare("--dp-overlap", &Recipe::overlapsDataParallel, asSwitch);
    compare("--pp-overlap", &Recipe::overlapsPipeline, asSwitch);
    // A second --overlap takes the place of an earlier `--overlap ep`.
    if (from.overlapsExperts != to.overlapsExperts ||
        (to.overlapsExperts && from.overlap != to.overlap))
      flags.push_back(concat("--ep-overlap ", asSwitch(to.overlapsExperts)));
    compare("--cuda-graphs", &Recipe::usesCudaGraphs, asSwitch);
  }

  void addTuning() {
    compare("--mtp-layers", &Recipe::predictionLayers);
    compare("--offload-layers", &Recipe::offloadedLayers);
    compare("--offload-modules", &Recipe::offloadedModules, [](const OffloadedModules &modules) {
      return modules == OffloadedModules() ? "none" : listOffloaded(modules);
    });
    if (from.optimizerOffload != to.optimizerOffload)
      flags.push_back(concat("--optimizer-offload=", to.optimizerOffload));
    if (from.lora == to.lora)
      return;
    const Lora lora = to.lora.value_or(Lora());
    flags.push_back(concat("--lora-rank ", lora.rank));
    if (lora.adaptsAttention != lora.adaptsMlp)
      flags.emplace_back(lora.adaptsMlp ? "--lora-targets mlp" : "--lora-targets attention");
  }

  const Recipe &from;
  const Recipe &to;
};

std::string joinListed(const auto &modules, const auto &table, const char *separator) {
  std::vector<llvm::StringRef> names;
  for (const auto &[name, isListed] : table)
    if (modules.*isListed)
      names.emplace_back(name);
  return llvm::join(names, separator);
}

} // namespace

std::string listModules(const RecomputedModules &modules) {
  return joinListed(modules, recomputedModuleNames, ",");
}

std::string listOffloaded(const OffloadedModules &modules, const char *separator) {
  return joinListed(modules, offloadedModuleNames, separator);
}

std::string flagsBetween(const Recipe &from, const Recipe &to) {
  return llvm::join(Difference(from, to).flags, " ");
}

} // namespace tpo::advisor
