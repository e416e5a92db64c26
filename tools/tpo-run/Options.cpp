#include "Options.h"

#include "harness/Lengths.h"
#include "plan/Error.h"
#include "plan/Files.h"

#include <CLI/CLI.hpp>
#include <charconv>

namespace tpo::run {
namespace {

/// CLI11's own conversion reads "010" as octal, and wraps "-1" around.
template <typename Integer>
void addInteger(CLI::App &app, const std::string &flag, Integer &value, Integer minimum,
                const std::string &help) {
  const auto parse = [&value, flag, minimum](const std::string &text) {
    const char *end = text.data() + text.size();
    const auto result = std::from_chars(text.data(), end, value);
    if (result.ec != std::errc() || result.ptr != end || value < minimum)
      throw Error(ErrorKind::InvalidArgument, flag, " cannot be '", text,
                  "'; give a whole number from ", minimum);
  };
  app.add_option_function<std::string>(flag, parse, help)->type_name("N");
}

void addFlags(CLI::App &app, Options &options) {
  app.add_option("PLAN", options.planPath, "A plan from tpo compile")->required()->type_name("");
  const auto setDevice = [&options](const std::string &name) {
    if (name != "cpu" && name != "cuda")
      throw Error(ErrorKind::InvalidArgument, "there is no device '", name, "'; use cpu or cuda");
    options.device = name == "cuda" ? TPO_DEVICE_CUDA : TPO_DEVICE_CPU;
  };
  app.add_option_function<std::string>("--device", setDevice,
                                       "Where all ranks run; the default is cpu")
      ->type_name("cpu|cuda");
  app.add_option("--lengths", options.lengths, "One packed batch; repeat the flag for more")
      ->type_name("7,300,41")
      ->allow_extra_args(false);
  app.add_option("--lengths-file", options.lengthsFile,
                 concat("One length a line, packed in order into batches; at most ",
                        harness::maxLengthsFileBytes >> 20, " MiB"))
      ->type_name("FILE");
  app.add_option("--shards", options.shards,
                 "Each rank's rows, once for all batches or once for each; the default is even")
      ->type_name("0,48,300,0")
      ->allow_extra_args(false);
  addInteger<int64_t>(app, "--batches", options.maxBatches, 1, "Stop after this many batches");
  app.add_flag("--truncate", options.truncate, "Cut sequences that are longer than the capacity");
  app.add_flag("--check", options.check,
               "Compare with the unsharded model and with a second run; exit 1 on a mismatch");
  app.add_flag("--json", options.json, "Print one JSON object");
  addInteger<uint64_t>(app, "--seed", options.seed, 0, "Of the random weights and inputs");
  addInteger<int64_t>(app, "--deadline-ms", options.deadlineMillis, 1,
                      "How long a rank waits for a peer; the default is ten minutes");
  app.add_option("--dump", options.dumpFolder,
                 "Write the last batch's weights, inputs and outputs as f32 .npy files")
      ->type_name("FOLDER");
  const auto refuseWeights = [](const std::string & /*folder*/) {
    throw Error(ErrorKind::Unsupported,
                "--weights is not supported yet; leave it out to run on seeded random weights");
  };
  app.add_option_function<std::string>("--weights", refuseWeights, "Not supported yet")
      ->type_name("FOLDER");
}

std::vector<harness::Batch> listedBatches(const Options &options, int64_t capacity) {
  std::vector<harness::Batch> batches;
  for (const std::string &text : options.lengths) {
    batches.push_back({harness::parseCounts(text, "--lengths")});
    if (options.truncate)
      for (int64_t &length : batches.back().lengths)
        length = std::min(length, capacity);
  }
  batches.resize(std::min(std::ssize(batches), options.maxBatches));
  return batches;
}

std::vector<harness::Batch> packedBatches(const Options &options, int64_t capacity) {
  const std::string text =
      plan::readTextFile(options.lengthsFile, harness::maxLengthsFileBytes, "lengths file");
  return harness::packLengths(harness::parseLengths(text, options.lengthsFile), capacity,
                              options.maxBatches, options.truncate);
}

} // namespace

std::optional<Options> parseOptions(int argc, char **argv) {
  Options options;
  CLI::App app("Runs every rank of a plan in this process, on seeded random weights.", "tpo-run");
  addFlags(app, options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success &request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError &error) {
    throw Error(ErrorKind::InvalidArgument, error.what(), "; see tpo-run --help");
  }
  if ((app.count("--lengths") > 0) == (app.count("--lengths-file") > 0))
    throw Error(ErrorKind::InvalidArgument, "the batches need exactly one source; give either "
                                            "--lengths 7,300,41 or --lengths-file FILE");
  if (options.dumpFolder == "-")
    throw Error(ErrorKind::InvalidArgument, "--dump cannot be '-'; give a folder's path");
  return options;
}

std::vector<harness::Batch> batchesOf(const Options &options, const plan::Plan &plan) {
  std::vector<harness::Batch> batches = options.lengths.empty()
                                            ? packedBatches(options, plan.maxTokens)
                                            : listedBatches(options, plan.maxTokens);
  const size_t shardLists = options.shards.size();
  if (shardLists > 1 && shardLists != std::max(batches.size(), options.lengths.size()))
    throw Error(ErrorKind::InvalidArgument, "--shards is given ", shardLists,
                " times, but the batch count is ", batches.size(),
                "; give it once, or once for each batch");

  for (size_t index = 0; index < batches.size(); ++index) {
    harness::Batch &batch = batches[index];
    batch.number = static_cast<int64_t>(index);
    if (shardLists > 0)
      batch.shardRows = harness::parseCounts(options.shards[index % shardLists], "--shards");
    try {
      batch.requireValidFor(plan);
    } catch (const Error &error) {
      if (batches.size() == 1)
        throw;
      throw Error(error.kind(), "batch ", index + 1, ": ", error.what());
    }
  }
  return batches;
}

} // namespace tpo::run
