#include "JobFiles.h"
#include "tpo/Reports/Output.h"
#include "tpo/Reports/SearchReport.h"

namespace cl = llvm::cl;

namespace tpo {

cl::SubCommand searchCommand("search", "Rank the layouts that fit a job");

namespace {

using namespace advisor;

const cl::sub inCommand(searchCommand);

JobOptions jobOptions(searchCommand);
MegatronOutputs megatronOutputs(searchCommand);
TextOption top("top", inCommand, cl::value_desc("N"),
               cl::desc("How many layouts to list (default 10, and in JSON 100)"));
cl::opt<bool> json("json", inCommand, cl::desc("Print one JSON object"));

} // namespace

void runSearch() {
  const int64_t usualLimit = json ? 100 : 10;
  const int64_t limit = isGiven(top) ? parseSize(top, 1, 1 << 20) : usualLimit;
  JobRequest request = jobOptions.read(/*isSearch=*/true);
  prepareSearch(request);

  Estimator estimator(request.job);
  const SearchResult result = search(estimator, jobOptions.searchSpace(), limit);
  if (megatronOutputs.isWanted()) {
    if (result.layouts.empty())
      refuse("no layout fits, so there is none to write; use more GPUs or a shorter sequence");
    JobFiles files(jobOptions);
    megatronOutputs.addTo(files, request, result.layouts.front().recipe);
    files.write();
  }
  if (json)
    printJsonObject(llvm::outs(), searchToJson(request, result));
  else
    printSearch(llvm::outs(), request, result);
}

} // namespace tpo
