#include "tpo/Reports/SearchReport.h"

#include "JobSummary.h"
#include "support/Error.h"
#include "tpo/Reports/AdviceReport.h"
#include "tpo/Reports/Output.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace tpo {
namespace {

using namespace advisor;

/// Whatever a layout leaves at its default, `tpo advise` needs no flag for.
std::string flagsOf(const JobRequest &request, const Recipe &recipe) {
  // A script has defaults of its own, which the flags must override.
  if (request.isFromScript) {
    const std::string flags = flagsFor(request, recipe);
    return flags.empty() ? concat("--tp ", recipe.tp) : flags;
  }
  return flagsBetween({.microBatch = 0, .globalBatch = recipe.globalBatch}, recipe);
}

/// Either way of moving the memory could change which layouts fit.
Doubts doubtsOf(const Job &job) {
  Doubts doubts = findDoubts(job, /*fits=*/true);
  for (std::string &setting : findDoubts(job, /*fits=*/false).ofFitting)
    if (!llvm::is_contained(doubts.ofFitting, setting))
      doubts.ofFitting.push_back(std::move(setting));
  return doubts;
}

void printLayouts(llvm::raw_ostream &out, const JobRequest &request, const SearchResult &result) {
  const Job &job = request.job;
  const bool hasExperts = job.model.experts.has_value();
  const bool isTraining = job.mode == Mode::Train;
  std::optional<Table> table;
  for (const auto &[recipe, estimate] : result.layouts) {
    std::vector<Table::Column> columns;
    std::vector<std::string> cells;
    const auto add = [&](bool isShown, Table::Column column, std::string cell) {
      if (!isShown)
        return;
      columns.push_back(std::move(column));
      cells.push_back(std::move(cell));
    };
    add(true, {"tp"}, formatCount(recipe.tp));
    add(true, {"pp"}, formatCount(recipe.pp));
    add(isTraining, {"vpp"}, formatCount(recipe.vpp));
    add(true, {"cp"}, formatCount(recipe.cp));
    add(hasExperts, {"ep"}, formatCount(recipe.ep));
    add(hasExperts, {"expert tp"}, formatCount(expertTpOf(job, recipe)));
    add(true, {"dp"}, formatCount(dataParallelRanks(job, recipe)));
    add(true, {"mbs"}, formatCount(recipe.microBatch));
    add(isTraining, {"sharding", Table::Align::Left}, toString(recipe.sharding));
    add(isTraining, {"recompute", Table::Align::Left}, toString(recipe.recompute));
    add(true, {"overlap", Table::Align::Left}, toString(recipe.overlap));
    add(true, {"step"}, formatLongTime(estimate.stepMicros()));
    add(true, {"tokens/s a GPU"}, formatPace(job, estimate));
    add(true, {"memory"}, formatGibibytes(estimate.memory.totalBytes()));
    add(request.totalTokens.has_value(), {"days"}, formatDays(request, estimate));
    if (!table)
      table.emplace(std::move(columns));
    table->addRow(std::move(cells));
  }
  if (table)
    table->print(out << "\n");
}

} // namespace

llvm::json::Object searchToJson(const JobRequest &request, const SearchResult &result) {
  llvm::json::Array layouts;
  for (const auto &[recipe, estimate] : result.layouts) {
    llvm::json::Object layout = layoutToJson(request, recipe, estimate);
    layout["flags"] = flagsOf(request, recipe);
    layouts.push_back(std::move(layout));
  }
  llvm::json::Array dropped;
  for (const Dropped &group : result.dropped)
    dropped.push_back(llvm::json::Object{
        {"reason", group.reason}, {"count", group.count}, {"example", jsonText(group.example)}});
  llvm::json::Object object{{"parameters", countParameters(request.job.model)},
                            {"candidates", result.candidates},
                            {"layouts", std::move(layouts)},
                            {"dropped", std::move(dropped)},
                            {"notes", llvm::json::Array(llvm::map_range(request.notes, jsonText))}};
  addCaveats(object, request.job, doubtsOf(request.job));
  return object;
}

void printSearch(llvm::raw_ostream &out, const JobRequest &request, const SearchResult &result) {
  out << llvm::join(summarizeJob(request.job, SummaryOf::Search), "\n") << "\n\n";
  const Doubts doubts = doubtsOf(request.job);
  if (!doubts.ofFitting.empty())
    out << "Cannot tell which layouts fit: " << describeDoubt(doubts.ofFitting) << ".\n";
  if (!doubts.ofTime.empty())
    out << "Cannot tell which layout is fastest: " << describeDoubt(doubts.ofTime) << ".\n";
  if (!doubts.ofFitting.empty() || !doubts.ofTime.empty())
    out << "What follows is without that.\n";
  if (result.layouts.empty()) {
    out << "No layout fits " << formatCount(request.job.gpus) << " x " << request.job.cluster.name
        << ". Use more GPUs, a shorter sequence or another global batch.\n";
  } else {
    const auto &[recipe, estimate] = result.layouts.front();
    out << "The fastest layout is " << flagsOf(request, recipe) << ": "
        << formatLongTime(estimate.stepMicros()) << " a step"
        << (request.totalTokens ? ", and " + formatDays(request, estimate) + " days in all" : "")
        << " (simulated).\n";
  }
  for (const std::string &note : request.notes)
    out << note << "\n";
  printLayouts(out, request, result);

  if (!result.dropped.empty())
    out << "\nOf " << formatCount(result.candidates) << " layouts, these were dropped:\n";
  for (const Dropped &group : result.dropped)
    out << llvm::formatv("  {0,7}  {1}{2}\n", formatCount(group.count), group.reason,
                         group.example.empty() ? "" : " (" + group.example + ")");
}

} // namespace tpo
