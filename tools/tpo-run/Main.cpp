// Runs every rank of a plan in one process, and can check the results.
#include "harness/files/Lengths.h"
#include "harness/run/RunPlan.h"
#include "support/Error.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <csignal>
#include <filesystem>
#include <iostream>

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
  app.add_option("--token-ids", options.tokenIds,
                 "One batch's ids, which --lengths cuts into sequences; the default is seeded ids")
      ->type_name("464,2068,7586")
      ->allow_extra_args(false);
  app.add_option("--labels", options.labels,
                 "One for each id, not shifted, as transformers takes them; the default is the ids")
      ->type_name("-100,2068,7586")
      ->allow_extra_args(false);
  app.add_option("--token-ids-file", options.tokenIdsFile,
                 "One sequence a line, as ids or as JSON with input_ids and labels")
      ->type_name("FILE");
  app.add_option("--shards", options.shards,
                 "Each rank's rows, once for all batches or once for each; the default is even")
      ->type_name("0,48,300,0")
      ->allow_extra_args(false);
  addInteger<int64_t>(app, "--batches", options.maxBatches, 1, "Stop after this many batches");
  app.add_flag("--truncate", options.truncate, "Cut sequences that are longer than the plan takes");
  app.add_flag("--check", options.check,
               "Compare with the unsharded model and with a second run; exit 1 on a mismatch");
  app.add_flag("--json", options.json, "Print one JSON object");
  addInteger<uint64_t>(app, "--seed", options.seed, 0, "Of the random weights and inputs");
  addInteger<int64_t>(app, "--deadline-ms", options.deadlineMillis, 1,
                      "How long a rank waits for a peer; the default is ten minutes");
  app.add_option("--dump", options.dumpFolder,
                 "Write the last batch's weights, inputs and outputs as f32 .npy files")
      ->type_name("FOLDER");
  app.add_option("--weights", options.weightsPath,
                 "A Hugging Face checkpoint in safetensors; the default is seeded weights")
      ->type_name("FOLDER");
  app.add_option("--targets", options.targetsPath,
                 "A shared library with the functions of the plan's custom calls")
      ->type_name("FILE");
  app.add_option("-o,--output", options.outputFolder,
                 "Write outputs.safetensors and, in training, gradients.safetensors")
      ->type_name("FOLDER");
  app.add_option("--trace", options.tracePath,
                 "Run the last batch once more, and write its steps' times as a Chrome trace")
      ->type_name("FILE");
}

void requireOneSource(const CLI::App &app) {
  const bool isListed = app.count("--lengths") + app.count("--token-ids") > 0;
  if ((isListed ? 1 : 0) + app.count("--lengths-file") + app.count("--token-ids-file") != 1)
    throw Error(ErrorKind::InvalidArgument,
                "the batches need exactly one source; give --lengths 7,300,41, --lengths-file "
                "FILE, --token-ids 464,2068,7586 or --token-ids-file FILE");
  if (app.count("--labels") > 0 && app.count("--token-ids") == 0)
    throw Error(ErrorKind::InvalidArgument, "--labels has no ids to go with; give --token-ids too, "
                                            "or put \"labels\" in a --token-ids-file");
}

/// An unset shell variable would otherwise pass for a flag that was left out.
void requirePaths(const CLI::App &app) {
  for (const char *flag :
       {"--dump", "--weights", "--output", "--lengths-file", "--token-ids-file", "--trace"})
    for (const std::string &path : app[flag]->results())
      if (const std::string_view name = flag;
          path.empty() || (path == "-" && !name.ends_with("-file")))
        throw Error(ErrorKind::InvalidArgument, flag, " cannot be '", path, "'; give a ",
                    name.ends_with("-file") || name == "--trace" ? "file" : "folder", "'s path");
}

void protectInputs(const Options &options) {
  std::error_code absent;
  for (const std::string &input : {options.planPath, options.lengthsFile, options.tokenIdsFile,
                                   options.weightsPath, options.targetsPath})
    if (std::filesystem::equivalent(options.tracePath, input, absent))
      throw Error(ErrorKind::InvalidArgument, "--trace would overwrite the input '", input,
                  "'; choose another path");
}

/// Returns nothing if the command line asked only for help, which is then printed.
std::optional<Options> parseOptions(int argc, char **argv) {
  Options options;
  CLI::App app("Runs every rank of a plan in this process.", "tpo-run");
  app.set_version_flag("--version", "tpo " TPO_VERSION_TEXT);
  addFlags(app, options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success &request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError &error) {
    throw Error(ErrorKind::InvalidArgument, error.what(), "; see tpo-run --help");
  }
  requireOneSource(app);
  requirePaths(app);
  protectInputs(options);
  return options;
}

} // namespace
} // namespace tpo::run

int main(int argc, char **argv) {
  // A write past the limit on a file's size then fails like any other.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  try {
    const auto options = tpo::run::parseOptions(argc, argv);
    const auto mismatch = options ? tpo::run::runPlan(*options, std::cout) : std::nullopt;
    if (!std::cout.flush())
      throw std::runtime_error("cannot write the report; check where standard output leads");
    if (mismatch)
      throw std::runtime_error(*mismatch);
    return 0;
  } catch (const std::bad_alloc &) {
    std::cerr << "error: this machine ran out of memory; compile with a smaller --max-tokens or "
                 "fewer --layers\n";
  } catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << "\n";
  }
  return 1;
}
