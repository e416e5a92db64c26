#include "Plans.h"

#include "support/Error.h"
#include "support/Files.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

namespace tpo::selftest {
namespace {

namespace sys = llvm::sys;

/// For any number of ranks. A large one gives each what it has of Qwen3-32B at tp=8.
std::string madeUpModel(int tp, bool isLarge) {
  return concat(R"({"model_type": "qwen3", "num_hidden_layers": )", layers, R"(, "hidden_size": )",
                isLarge ? 5120 : 256, R"(, "intermediate_size": )", (isLarge ? 3200 : 192) * tp,
                R"(, "num_attention_heads": )", (isLarge ? 8 : 2) * tp,
                R"(, "num_key_value_heads": )", tp, R"(, "head_dim": )", isLarge ? 128 : 32,
                R"(, "hidden_act": "silu", "rms_norm_eps": 1e-6,)", R"( "rope_theta": 1000000})");
}

std::string findCompiler() {
  llvm::SmallString<256> path(sys::fs::getMainExecutable("tpo-selftest", nullptr));
  sys::path::remove_filename(path);
  sys::path::append(path, "tpo");
  if (!sys::fs::can_execute(path))
    throw Error(ErrorKind::Unsupported, "there is no compiler at ", path.c_str(),
                "; keep tpo and tpo-selftest in one folder");
  return std::string(path);
}

std::string contentsOf(const std::string &path) {
  const auto buffer = llvm::MemoryBuffer::getFile(path);
  return buffer ? (*buffer)->getBuffer().trim().str() : "";
}

} // namespace

std::vector<std::string> compilePlans(const PlanRequest &request,
                                      const std::vector<std::string> &strategies) {
  const std::string compiler = findCompiler();
  llvm::SmallString<256> folder;
  if (const std::error_code fault = sys::fs::createUniqueDirectory("tpo-selftest", folder))
    throw Error(ErrorKind::Device, "cannot make a temporary folder: ", fault.message(),
                "; set TMPDIR to a folder that can be written");
  const llvm::scope_exit cleanUp([&] { std::ignore = sys::fs::remove_directories(folder); });
  const auto inFolder = [&](const auto &...name) { return concat(folder.c_str(), "/", name...); };

  std::string model = request.model;
  if (model.empty())
    writeFileAtomically(model = inFolder("config.json"),
                        madeUpModel(request.tp, /*isLarge=*/!request.gpu.empty()));

  std::vector<sys::ProcessInfo> compilers;
  for (const std::string &strategy : strategies) {
    std::vector<std::string> words = {compiler,
                                      "compile",
                                      model,
                                      concat("--tp=", request.tp),
                                      concat("--layers=", layers),
                                      concat("--max-tokens=", request.maxTokens),
                                      "--strategy=" + strategy,
                                      "-o=" + inFolder(strategy, ".json"),
                                      request.cluster.empty() ? "--gpu=" + request.gpu
                                                              : "--cluster=" + request.cluster};
    if (!request.links.empty())
      words.push_back("--links=" + request.links);
    const std::string log = inFolder(strategy, ".log");
    compilers.push_back(sys::ExecuteNoWait(compiler,
                                           std::vector<llvm::StringRef>(words.begin(), words.end()),
                                           std::nullopt, {"", "", llvm::StringRef(log)}));
  }
  for (sys::ProcessInfo &process : compilers)
    process.ReturnCode = process.Pid > 0 ? sys::Wait(process, std::nullopt).ReturnCode : -1;

  std::vector<std::string> plans;
  for (const auto &[strategy, process] : llvm::zip_equal(strategies, compilers)) {
    const std::string log = contentsOf(inFolder(strategy, ".log"));
    if (llvm::StringRef cause = log; process.ReturnCode != 0) {
      cause.consume_front("error: ");
      throw Error(ErrorKind::InvalidArgument, "tpo compile failed for ", strategy, ": ",
                  cause.empty() ? concat("status ", process.ReturnCode) : cause.str());
    }
    if (plans.empty() && !log.empty())
      llvm::errs() << log << '\n';
    plans.push_back(contentsOf(inFolder(strategy, ".json")));
  }
  return plans;
}

} // namespace tpo::selftest
