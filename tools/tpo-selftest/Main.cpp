// Checks and times every strategy on the GPUs of a job, with a process for each.
#include "Command.h"
#include "plan/Limits.h"
#include "support/Files.h"
#include "tpo/SelfTest/SelfTest.h"

#include <filesystem>
#include <unistd.h>

namespace cl = llvm::cl;

namespace tpo::selftest {
namespace {

cl::OptionCategory category("Options");
const cl::cat listed(category);

TextOption model("model", listed, cl::value_desc("MODEL"),
                 cl::desc("As for tpo compile (default qwen3-32b, or a small one on the CPU)"));
TextOption tokens("tokens", listed, cl::value_desc("N,..."),
                  cl::desc("The batches (default 2048,8192, or 64,256 on the CPU)"));
TextOption device("device", listed, cl::value_desc("D"), cl::init("cuda"),
                  cl::desc("cuda (default) or cpu"));
TextOption transport("transport", listed, cl::value_desc("T"), cl::init("auto"),
                     cl::desc("auto (default), peer or nccl"));
TextOption clusterName("cluster", listed, cl::value_desc("C"),
                       cl::desc("A built-in profile or a YAML file (default by the GPU's name)"));
TextOption rounds("rounds", listed, cl::value_desc("N"), cl::init("9"),
                  cl::desc("Timings of which each figure is the median (default 9)"));
TextOption deadline("deadline", listed, cl::value_desc("SECONDS"), cl::init("60"),
                    cl::desc("How long a rank waits for another's rows (default 60)"));
TextOption address("address", listed, cl::value_desc("HOST:PORT"),
                   cl::desc("On several hosts: where rank 0 listens"));
TextOption output("o", listed, cl::value_desc("NAME"),
                  cl::desc("Write the report to NAME.json and a profile to NAME.yaml (default "
                           "tpo-selftest on GPUs, and no files on the CPU)"));
cl::opt<bool> json("json", listed, cl::desc("Print one JSON object"));

void checkOutput() {
  if (!std::filesystem::path(output.getValue()).has_filename())
    refuse("-o cannot be the folder '", output.getValue(), "'; add a name, as in ",
           output.getValue(), "report");
  const std::filesystem::path folder = std::filesystem::absolute(output.getValue()).parent_path();
  if (access((folder / ".").c_str(), W_OK) != 0)
    refuse("cannot write to '", folder.string(), "'; give -o a name in a writable folder");
}

Options readOptions(const Job &job) {
  Options options{.model = model,
                  .cluster = clusterName,
                  .device = parseChoice<tpo_device_t>(device, {"cpu", "cuda"}),
                  .transport = parseChoice<tpo_transport_t>(transport, {"auto", "peer", "nccl"})};
  const bool isGpu = options.device == TPO_DEVICE_CUDA;
  if (!isGiven(tokens))
    tokens = isGpu ? "2048,8192" : "64,256";
  constexpr int defaultModelsHeads = 64;
  if (model.empty() && isGpu && defaultModelsHeads % job.size == 0)
    options.model = "qwen3-32b";
  if (!isGiven(output) && isGpu)
    output = "tpo-selftest";
  if (job.rank == 0 && !output.empty())
    checkOutput();
  options.tokenCounts = parseCounts(tokens, job.size, plan::limits::tokens);
  options.rounds = static_cast<int>(parseCount(rounds, 1, 1000));
  options.deadlineSeconds = parseCount(deadline, 1, 86400);
  return options;
}

void writeJson(const Report &report) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  report.printJson(stream);
  writeFileAtomically(output + ".json", text);
}

/// Rank 0's file is current at every stage, since a launcher may end it at any moment.
Report runStages(Job &job, const Options &options) {
  const bool writes = job.rank == 0 && !output.empty();
  Report report{
      .setting = {{"--tokens", tokens}, {"--rounds", rounds}, {"--transport", transport}}};
  std::string stage = "starting";
  try {
    testJob(job, options, report, [&](const std::string &next) {
      stage = next;
      report.error = "it was ended while " + stage;
      if (writes)
        writeJson(report);
      if (job.rank == 0 && !json)
        llvm::errs() << concat("tpo-selftest: ", stage, "\n");
    });
  } catch (const std::exception &error) {
    const std::string cause =
        job.hasLostRank()
            ? concat("rank ", job.rank, " has lost another rank; see that one's message")
            : error.what();
    report.error = concat("while ", stage, ": ", cause);
    if (writes)
      writeJson(report);
    refuse(cause, writes ? concat("; ", output.getValue(), ".json has what was found so far") : "");
  }
  report.error.clear();
  return report;
}

void run(Job &job) {
  const Report report = runStages(job, readOptions(job));
  // A launcher ends all ranks once one has failed, so only the one that prints may.
  if (job.rank != 0)
    return;
  json ? report.printJson(llvm::outs()) : report.printText(llvm::outs());
  llvm::outs().flush();
  if (!output.empty()) {
    writeJson(report);
    writeFileAtomically(output + ".yaml", report.profile);
  }
  if (!output.empty() && !json)
    llvm::outs() << "\nWrote " << output << ".json, which is what to send with a question, and "
                 << output << ".yaml, a profile for --cluster.\n";
  llvm::outs().flush();
  constexpr const char *remedy =
      " tokens; do not use this transport here, and try another --transport";
  if (const PlanRow *wrong = report.firstWrong())
    refuse(wrong->strategy, " has a relative error of ", wrong->relativeError, " at ",
           wrong->tokens, remedy);
  if (report.isTrialWrong)
    refuse("in its trial, auto differs from serial at some count of", remedy);
}

} // namespace
} // namespace tpo::selftest

int main(int argc, char **argv) {
  std::optional<tpo::selftest::Job> job;
  try {
    if (!tpo::parseCommandLine(argc, argv,
                               "Checks and times every strategy. Start it with torchrun "
                               "--no-python, mpirun or srun, with a process for each GPU.",
                               "tpo-selftest --help", &tpo::selftest::category))
      return 1;
    tpo::selftest::run(job.emplace(tpo::selftest::address));
    return 0;
  } catch (const std::exception &error) {
    // In one write, since all ranks share the stream.
    llvm::errs() << tpo::concat("error: ", error.what(), "\n");
    if (job)
      job->leave();
    return 1;
  }
}
