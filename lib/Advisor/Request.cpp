#include "tpo/Advisor/Request.h"

#include "harness/files/Lengths.h"
#include "support/Error.h"
#include "support/Files.h"
#include "tpo/Advisor/Advice.h"

#include "llvm/Support/FormatVariadic.h"

namespace tpo::advisor {
namespace {

void noteModelLimits(JobRequest &request) {
  const Job &job = request.job;
  const ModelSpec &model = job.model;
  // Each packed document counts its positions from 0.
  const int64_t longest = job.lengths.empty()
                              ? job.sequenceTokens
                              : std::min(job.sequenceTokens, *llvm::max_element(job.lengths));
  if (longest <= model.maxPositions || model.maxPositions <= 1)
    return;
  request.notes.push_back(concat(
      "A sequence of ", llvm::formatv("{0:N}", longest).str(),
      " tokens is longer than the model's ", llvm::formatv("{0:N}", model.maxPositions).str(),
      model.positions == PositionKind::Learned
          ? " learned positions; it runs only with a larger table of them."
          : " positions; it runs, but the model was not made for it."));
}

} // namespace

void placeOnLinks(Job &job, const network::Topology &links, std::optional<int64_t> hostGpus,
                  std::optional<int64_t> nodeGpus) {
  // The link scale stays apart, since the simulator applies it to peer copies too.
  const network::Topology whole = links.scaled(1 / job.cluster.linkScale);
  int64_t usualGpus = hostGpus.value_or(whole.gpusPerNode);
  if (whole.hostsPerNode() > 1) {
    const int64_t hosts = llvm::divideCeilSigned(job.gpus, whole.hostGpus());
    const int64_t racks = whole.joinHosts({job.gpus, hosts}).nodes;
    usualGpus = racks == 1 ? whole.gpusPerNode : hosts / racks * whole.hostGpus();
    if (hosts > 1 && !nodeGpus)
      job.assumptions.push_back(concat("NVLink joins ", std::min(usualGpus, job.gpus),
                                       " of the GPUs in each rack (--gpus-per-node sets it)"));
  }
  job.cluster.topology = whole.withNodesOf(nodeGpus.value_or(usualGpus));
}

void loadLengths(JobRequest &request, const std::string &path, const std::string &column) {
  Job &job = request.job;
  const harness::LengthsFile file =
      harness::parseLengths(readTextFile(path, harness::maxLengthsFileBytes, "lengths file"), path,
                            {column, "--lengths-column"});
  for (const harness::LengthsFile::Entry &entry : file.entries)
    if (entry.length > 0)
      job.lengths.push_back(entry.length);
  if (job.lengths.empty())
    throw Error(ErrorKind::InvalidArgument, "every length in ", file.title,
                " is 0; give the documents' token counts");
  if (const auto cut =
          llvm::count_if(job.lengths, [&](int64_t length) { return length > job.sequenceTokens; }))
    request.notes.push_back(concat(cut, " of the ", job.lengths.size(),
                                   " documents are longer than --seq, and were cut to it."));
}

void prepareAdvice(JobRequest &request) {
  noteModelLimits(request);
  Recipe &recipe = request.job.recipe;
  if (const std::optional<Unsupported> unsupported = whyUnsupported(request.job, recipe))
    throw Error(ErrorKind::InvalidArgument, unsupported->message);
  // Frameworks go on without it, and say nothing.
  if (const std::string reason = whyNoOverlap(request.job, recipe, recipe.overlap);
      !reason.empty()) {
    request.notes.push_back(
        concat("Overlap by ", toString(recipe.overlap), " stays off: ", reason, "."));
    recipe.overlap = Overlap::Off;
  }
  addModelAssumptions(request.job);
}

void prepareSearch(JobRequest &request) {
  noteModelLimits(request);
  Job &job = request.job;
  addModelAssumptions(job);
  if (const std::string caveat = findTpoCaveat(job, job.recipe);
      job.recipe.overlap == Overlap::Tpo && !caveat.empty())
    request.notes.push_back("Layouts are ranked without tpo's gain, since " + caveat + ".");
}

} // namespace tpo::advisor
