#pragma once

#include "support/Error.h"
#include "tpo/Simulator/ChooseCluster.h"

#include "llvm/Support/CommandLine.h"

namespace tpo {

/// Each command's file holds its options. Its `run` throws `Error` for bad input.
extern llvm::cl::SubCommand compileCommand;
void runCompile();

extern llvm::cl::SubCommand simulateCommand;
void runSimulate();

extern llvm::cl::SubCommand calibrateCommand;
void runCalibrate();

extern llvm::cl::SubCommand networkCommand;
void runNetwork();

extern llvm::cl::SubCommand adviseCommand;
void runAdvise();

extern llvm::cl::SubCommand searchCommand;
void runSearch();

extern llvm::cl::SubCommand operatorCommand;
void runOperator();

/// Returns false if the library has printed a complaint itself. Other complaints point to `help`.
/// Of the options outside subcommands, --help shows those in `listed`.
bool parseCommandLine(int argc, char **argv, const char *overview, const char *help,
                      llvm::ArrayRef<const llvm::cl::OptionCategory *> listed = {});

/// Options are read as text and checked by these, whose messages name a remedy.
using TextOption = llvm::cl::opt<std::string>;

inline bool isGiven(const llvm::cl::Option &option) { return option.getNumOccurrences() > 0; }

/// For counts whose real limit depends on the model or the plan.
constexpr int64_t largestCount = std::numeric_limits<int32_t>::max();

int64_t parseCount(const TextOption &option, int64_t least, int64_t most);
/// Reads a list such as "7,300,41".
std::vector<int64_t> parseCounts(const TextOption &option, int64_t least, int64_t most);
/// An empty value, as from an unset shell variable, must not pass for a flag that was left out.
void requireValues(std::initializer_list<const TextOption *> options);
void requireOneOf(const TextOption &option, llvm::ArrayRef<const char *> values);
size_t findChoice(const TextOption &option, llvm::ArrayRef<const char *> names);
/// The enumerator whose entry in `names` the option gives, in any case.
template <typename Enum>
Enum parseChoice(const TextOption &option, llvm::ArrayRef<const char *> names) {
  return static_cast<Enum>(findChoice(option, names));
}

/// Reads a count as people type it: "4096", "4,096", "4e3", or "16k", which is 16,384.
int64_t parseSize(const TextOption &option, int64_t least, int64_t most);
/// Reads "2.5", "25e9" or "25B". Here k, M, B and T are powers of 1,000.
double parseAmount(const TextOption &option, double least, double most);
/// Refuses to write `output` over a file that the command reads, or to "-", where the report goes.
void requireDistinct(const TextOption &output, llvm::StringRef input);

template <typename... Pieces>
[[noreturn]] void refuse(const Pieces &...pieces) {
  throw Error(ErrorKind::InvalidArgument, pieces...);
}

} // namespace tpo
