#include "tpo/Reports/AdviceReport.h"

#include "JobSummary.h"
#include "support/Error.h"
#include "tpo/Advisor/Megatron.h"
#include "tpo/Advisor/Search.h"
#include "tpo/Network/Units.h"
#include "tpo/Reports/Output.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

namespace tpo {
namespace {

using namespace advisor;
using network::formatFigure;

constexpr Table::Align left = Table::Align::Left;
/// The words for a gain below each of these.
constexpr std::pair<double, const char *> gainWords[] = {
    {0.005, "nothing here"}, {0.1, "little"}, {0.2, "some"}, {HUGE_VAL, "much"}};

/// Of the time in TP collectives.
constexpr double notableShare = 0.02;

class Printer {
public:
  Printer(const AdviceReport &report, llvm::raw_ostream &out)
      : report(report), job(report.request.job), advice(report.advice), estimate(advice.estimate),
        doubts(findDoubts(job, estimate.fits)), out(out) {}

  void printVerdict() const {
    printStep();
    printOverlapVerdict();
    printBestChange();
    if (report.measuredMicros)
      printMeasured(*report.measuredMicros);
    for (const std::string &note : report.request.notes)
      out << note << "\n";
  }

  void print() const {
    out << llvm::join(summarizeJob(job, SummaryOf::Advice), "\n") << "\n\n";
    printVerdict();
    if (job.recipe.tp > 1)
      printMethods();
    printChanges();
    printParts("time", estimate.time.parts(), estimate.stepMicros(), formatLongTime);
    printParts("memory", estimate.memory.parts(), estimate.memory.totalBytes(), formatGibibytes);
    // In a short pipeline, more micro-batches would also be more in flight.
    if (job.mode == Mode::Train &&
        (job.recipe.pp == 1 || microBatchCount(job, job.recipe) >= 2 * job.recipe.pp))
      out << "  Memory follows the micro-batch. A larger global batch takes no more.\n";
    printTraffic();
    printSweep();
    out << "\nEvery figure is simulated.\n";
  }

private:
  void printMemoryCheck(const std::string &capacity) const {
    const bool isPeakWithin = estimate.memory.totalBytes() + estimate.memory.outsideBytes <=
                              static_cast<double>(job.cluster.memoryBytes);
    if (!doubts.ofFitting.empty())
      out << "Cannot tell whether the job fits: " << describeDoubt(doubts.ofFitting)
          << ", and could " << (estimate.fits ? "add" : "save") << " much memory. Without that, ";
    else
      out << (isPeakWithin ? "The job leaves too little room: " : "The job does not fit: ");
    out << "it needs " << describeNeed(job, estimate.memory) << ", and a GPU has " << capacity
        << ".\n";
  }

  void printStep() const {
    const std::string peak = formatGibibytes(estimate.memory.totalBytes());
    const std::string capacity = formatGibibytes(static_cast<double>(job.cluster.memoryBytes));
    const bool surelyFits = estimate.fits && doubts.ofFitting.empty();
    if (!surelyFits)
      printMemoryCheck(capacity);
    const bool isSure = surelyFits && doubts.ofTime.empty() && !countsPromise();
    if (!doubts.ofTime.empty())
      out << "Cannot tell how long a step takes: " << describeDoubt(doubts.ofTime)
          << ", and could change it much. Every time below is without that.\n";
    if (isSure)
      out << "A step takes ";
    else if (!surelyFits)
      out << (doubts.ofFitting.empty() ? "If it fitted, a step would take "
                                       : "If it fits, a step would take ");
    else
      out << (countsPromise() ? "If tpo could run this job, a step would take "
                              : "A step would take ");
    out << formatLongTime(estimate.stepMicros()) << " (" << formatPace(job, estimate)
        << " tokens/s a GPU)";
    if (surelyFits)
      out << (isSure ? ", and fits in " : ", and fit in ") << peak << " of " << capacity;
    out << ".\n";
    if (countsPromise())
      out << "That counts tpo's gain, but " << advice.tpoCaveat
          << ". With overlap off a step takes " << formatLongTime(advice.off.totalMicros())
          << ", and changes are compared with that.\n";
    if (advice.range)
      out << "A mixture of experts depends on the framework's release: expect "
          << formatLongTime(advice.range->leastMicros) << " to "
          << formatLongTime(advice.range->mostMicros) << ".\n";
    if (report.request.totalTokens)
      out << "All the tokens take " << formatDays(report.request, estimate) << " days"
          << (countsPromise() ? ", if tpo could run the job" : "") << ".\n";

    out << "Most of the step goes to ";
    llvm::interleave(
        llvm::ArrayRef(ranked(estimate.time.parts())).take_front(2), out,
        [&](const Part &part) {
          out << part.label << " (" << formatShare(part.value / estimate.stepMicros()) << ")";
        },
        " and ");
    out << ".\n";
  }

  void printOverlapVerdict() const {
    if (job.recipe.tp == 1) {
      out << "At tp=1 there is no TP communication, so there is nothing to overlap.\n";
      return;
    }
    printBestMethod();
    for (const OverlapOutcome &outcome : advice.outcomes)
      if (!outcome.lossReason.empty())
        out << "tpo loses " << formatShare(-outcome.gain) << ": " << outcome.lossReason << ".\n";
    out << (job.recipe.overlap == Overlap::Off ? "" : "With overlap off, ")
        << "TP communication takes " << formatShare(advice.tpCommShare()) << " of the step"
        << (job.recipe.pp > 1 ? ", with its part of the pipeline's bubble" : "")
        << ". Hiding all of it would gain " << formatGain(advice.gainLimit());
    // What the collectives take, and the step does not get back.
    const double keptMicros =
        advice.withFreeTp.totalMicros() - advice.off.totalMicros() + advice.off.tensorCommMicros;
    const double hostMicros = advice.withFreeTp.hostMicros - advice.off.hostMicros;
    if (keptMicros > notableShare * advice.off.tensorCommMicros)
      out << ", and no more, since the GPU would then wait longer for "
          << (hostMicros > keptMicros / 2 ? "the host" : "other transfers");
    out << ".\n";
    if (hostMicros > advice.off.tensorCommMicros / 2)
      out << "The host sets the pace here, not the link. More tokens in a micro-batch, or CUDA "
             "graphs, would keep the GPU busy.\n";
    else
      printBalance();
  }

  void printBalance() const {
    const network::Transfer large{network::Op::AllGather, job.cluster.topology.pack(job.recipe.tp),
                                  1 << 28};
    const double busRate = network::rateOf(large.bytes * network::busFactor(large.op, large.group),
                                           network::estimate(job.cluster.topology, large).micros);
    out << "That share follows the GPU's arithmetic over its link: "
        << formatFigure(job.cluster.gemm.teraflops) << " TFLOP/s beside a bus bandwidth of "
        << formatFigure(busRate * job.cluster.linkScale) << " GB/s.\n";
  }

  void printBestMethod() const {
    const OverlapOutcome *best = nullptr;
    std::optional<int64_t> paysFrom;
    for (const OverlapOutcome &outcome : advice.outcomes) {
      if (!outcome.whyUnavailable.empty() || isOnlyPromised(outcome))
        continue;
      if (best == nullptr || outcome.gain > best->gain)
        best = &outcome;
      if (outcome.breakEvenTokens && (!paysFrom || outcome.breakEvenTokens < paysFrom))
        paysFrom = outcome.breakEvenTokens;
    }
    if (best == nullptr) {
      out << "No method of overlap can run this job today; the table says why.\n";
      return;
    }
    const auto *words =
        llvm::find_if(gainWords, [&](const auto &entry) { return best->gain < entry.first; });
    out << "Overlap can gain " << words->second;
    if (words != gainWords)
      out << ": " << formatGain(best->gain) << " with " << toString(best->method);
    else if (paysFrom > microBatchTokens(job, job.recipe))
      out << ": it pays from " << formatCount(paysFrom.value_or(0)) << " tokens in a micro-batch";
    out << ".\n";
  }

  /// Whether the job's own step has a gain that the runtime cannot deliver.
  [[nodiscard]] bool countsPromise() const {
    return job.recipe.overlap == Overlap::Tpo && !advice.tpoCaveat.empty();
  }

  [[nodiscard]] bool isOnlyPromised(const OverlapOutcome &outcome) const {
    return outcome.method == Overlap::Tpo && !advice.tpoCaveat.empty();
  }

  void printBestChange() const {
    if (advice.changes.empty())
      out << (estimate.fits ? "No single change would gain 1%" : "No single change makes it fit");
    else if (const Change &best = advice.changes.front(); estimate.fits)
      out << "The change that would help most is " << flagsFor(report.request, best.recipe) << ": "
          << formatGain(best.gain) << " tokens a second";
    else
      out << "The fastest change that makes it fit is " << flagsFor(report.request, best.recipe);
    out << "; tpo search tries every layout.\n";
  }

  void printMeasured(double micros) const {
    out << "The measured " << formatLongTime(micros) << " is "
        << formatFigure(micros / estimate.stepMicros()) << " times the prediction: ";
    if (!doubts.ofTime.empty()) {
      out << "cannot tell whether that is slow, as " << describeDoubt(doubts.ofTime) << ".\n";
      return;
    }
    switch (judgePace(job, estimate.stepMicros(), micros)) {
    case Pace::Faster:
      out << "faster than this hardware should give. Check that the flags describe the job.\n";
      break;
    case Pace::AsExpected:
      out << "about what this hardware gives.\n";
      break;
    case Pace::Slower:
      out << "slower than this hardware explains. A profile of one step would show where.\n";
      break;
    case Pace::FarSlower:
      out << "far slower than this hardware explains.\nOverlap will not close that gap. Profile "
             "one step, and look for unfused attention"
          << (job.model.experts ? " or experts" : "")
          << ", a GPU that waits for the host or for data, and links below their speed "
             "(tpo network).\n";
      break;
    }
  }

  void printMethods() const {
    Table table({{"overlap", left}, {"step"}, {"gain"}, {"pays from"}, {"", left}});
    table.addRow({"off", formatLongTime(advice.off.totalMicros()), "", "", ""});
    for (const OverlapOutcome &outcome : advice.outcomes) {
      if (!outcome.whyUnavailable.empty()) {
        table.addRow(
            {toString(outcome.method), "", "", "", "not available: " + outcome.whyUnavailable});
        continue;
      }
      table.addRow(
          {toString(outcome.method), formatLongTime(outcome.stepMicros), formatGain(outcome.gain),
           outcome.breakEvenTokens ? formatCount(*outcome.breakEvenTokens) + " tokens" : "never",
           isOnlyPromised(outcome) ? "not yet: " + advice.tpoCaveat : ""});
    }
    out << "\n";
    table.print(out);
    out << "  This job has " << formatCount(microBatchTokens(job, job.recipe))
        << " tokens in a micro-batch.\n";
  }

  void printChanges() const {
    if (advice.changes.empty())
      return;
    Table table({{"change", left}, {"step"}, {"tokens/s a GPU"}, {"gain"}, {"memory"}});
    for (const Change &change : advice.changes)
      table.addRow({flagsFor(report.request, change.recipe),
                    formatLongTime(change.estimate.stepMicros()), formatPace(job, change.estimate),
                    formatGain(change.gain), formatGibibytes(change.estimate.memory.totalBytes())});
    out << "\n";
    table.print(out);
  }

  void printParts(const char *title, std::vector<Part> parts, double total,
                  std::string (*format)(double)) const {
    Table table({{title, left}, {format(total)}, {"share"}});
    for (const Part &part : ranked(std::move(parts)))
      table.addRow({part.label, format(part.value), formatShare(part.value / total)});
    out << "\n";
    table.print(out);
  }

  void printTraffic() const {
    if (job.gpus == 1)
      return;
    const auto format = [](double bytes) {
      return bytes > 0 ? network::formatDecimalBytes(bytes) : "0";
    };
    Table table({{"bytes that a GPU sends in a step", left}, {"within a node"}, {"between nodes"}});
    for (const auto &[name, sent] : llvm::zip_equal(parallelismNames, estimate.traffic.byKind))
      if (sent.intraNodeBytes + sent.interNodeBytes > 0)
        table.addRow({llvm::StringRef(name).upper(), format(sent.intraNodeBytes),
                      format(sent.interNodeBytes)});
    out << "\n";
    table.print(out);
  }

  void printSweep() const {
    if (report.sweep.empty())
      return;
    std::vector<Table::Column> columns{{"tp"}, {"tokens"}, {"TP communication"}, {"if free"}};
    for (const Overlap method : overlapMethods)
      columns.push_back({toString(method)});
    Table table(columns);
    Recipe recipe = job.recipe;
    recipe.isSequenceParallel = true;
    for (const SweepPoint &point : report.sweep) {
      std::vector<std::string> cells{formatCount(point.tp), formatCount(point.tokens),
                                     formatShare(point.commShare), formatGain(point.gainLimit)};
      recipe.tp = point.tp;
      for (const auto &[method, gain] : llvm::zip_equal(overlapMethods, point.gains))
        cells.push_back(whyNoOverlap(job, recipe, method).empty() ? formatGain(gain) : "n/a");
      table.addRow(std::move(cells));
    }
    out << "\nGain on one layer, by TP size and tokens in a micro-batch:\n";
    table.print(out);
    if (const std::string caveat = findTpoCaveat(job, recipe); !caveat.empty())
      out << "  tpo's gain cannot be had today: " << caveat << ".\n";
    if (const std::string caveat = describeHostLimit(job, report.sweep); !caveat.empty())
      out << "  " << caveat << "\n";
  }

  const AdviceReport &report;
  const Job &job;
  const Advice &advice;
  const Estimate &estimate;
  Doubts doubts;
  llvm::raw_ostream &out;
};

} // namespace

std::string flagsFor(const JobRequest &request, const Recipe &recipe) {
  Recipe given = request.asGiven;
  if (request.hasDefaultBatch)
    given.globalBatch = recipe.microBatch * dataParallelRanks(request.job, recipe);
  // No flag takes back a script's uneven stages or its experts' TP, so others must cover them.
  Recipe wanted = recipe;
  const auto stagesOf = [](const Recipe &each) {
    return std::tie(each.firstStageLayers, each.lastStageLayers, each.chunkLayers);
  };
  if (stagesOf(given) != stagesOf(recipe))
    wanted.chunkLayers = layersByChunk(request.job, recipe);
  if (given.expertTp)
    wanted.expertTp = expertTpOf(request.job, recipe);
  if (given.microBatchGroup)
    wanted.microBatchGroup = recipe.microBatchGroup.value_or(recipe.pp);
  return flagsBetween(given, wanted);
}

std::string formatGibibytes(double bytes) {
  if (gibibytes(bytes) < 0.1)
    return formatBytes(std::llround(bytes));
  return llvm::formatv("{0:F1} GiB", gibibytes(bytes));
}

std::string formatPace(const Job &job, const Estimate &estimate) {
  const double each = estimate.tokensPerSecond() / static_cast<double>(job.gpus);
  return each < 100 ? formatFigure(each) : formatCount(std::llround(each));
}

std::string describeHostLimit(const Job &job, llvm::ArrayRef<SweepPoint> points) {
  if (llvm::none_of(points, std::mem_fn(&SweepPoint::isHostBound)))
    return "";
  return "Where free transfers would gain nothing, the GPU is waiting for the host to enqueue "
         "kernels (stack " +
         job.stack.name + ").";
}

std::vector<Part> ranked(std::vector<Part> parts) {
  std::erase_if(parts, [](const Part &part) { return part.value < 1; });
  std::ranges::sort(parts, std::greater(), &Part::value);
  return parts;
}

std::string formatDays(const JobRequest &request, const Estimate &estimate) {
  const double days = estimate.daysFor(request.totalTokens.value_or(0));
  const std::optional<StepRange> range = rangeOf(request.job, estimate.stepMicros());
  if (!range)
    return formatFigure(days);
  return formatFigure(days * range->leastMicros / estimate.stepMicros()) + " to " +
         formatFigure(days * range->mostMicros / estimate.stepMicros());
}

void AdviceReport::printVerdict(llvm::raw_ostream &out) const {
  Printer(*this, out).printVerdict();
}

void AdviceReport::print(llvm::raw_ostream &out) const { Printer(*this, out).print(); }

} // namespace tpo
