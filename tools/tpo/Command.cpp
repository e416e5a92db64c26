#include "Command.h"

#include "support/Count.h"
#include "tpo/Driver/Program.h"
#include "tpo/Import/Overwrite.h"
#include "tpo/Import/Spelling.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/Regex.h"

#include <cmath>

namespace tpo {
namespace {

std::string flagOf(const TextOption &option) {
  return (option.ArgStr.size() == 1 ? "-" : "--") + option.ArgStr.str();
}

int64_t parseItem(const TextOption &option, llvm::StringRef text, int64_t least, int64_t most) {
  const std::optional<int64_t> value = readCount(text.trim());
  if (value && *value >= least && *value <= most)
    return *value;
  // `largestCount` is not the real limit, so it is quoted only to one who passed it.
  const bool isHuge = value > most || (text.size() > 1 && llvm::all_of(text, llvm::isDigit));
  refuse(flagOf(option), " cannot be '", text.str(), "'; give a whole number from ", least,
         most != largestCount || isHuge ? concat(" to ", most) : "");
}

/// Not a number if `text` is none.
double readWithSuffix(llvm::StringRef text, double thousand) {
  std::string digits = text.trim().lower();
  // Only as in "16,384", since "1,5" may mean one and a half.
  if (llvm::Regex("^[0-9]{1,3}([,_][0-9]{3})+$").match(digits))
    std::erase_if(digits, [](char letter) { return !llvm::isDigit(letter); });
  llvm::SmallVector<llvm::StringRef, 4> parts;
  double value = 0;
  if (!llvm::Regex("^([0-9.]+(e\\+?[0-9]+)?) ?([kmgbt]?)$").match(digits, &parts) ||
      !llvm::to_float(parts[1], value))
    return std::numeric_limits<double>::quiet_NaN();
  const int power = llvm::StringSwitch<int>(parts[3])
                        .Case("k", 1)
                        .Case("m", 2)
                        .Cases({"g", "b"}, 3)
                        .Case("t", 4)
                        .Default(0);
  return value * std::pow(thousand, power);
}

} // namespace

int64_t parseCount(const TextOption &option, int64_t least, int64_t most) {
  return parseItem(option, option, least, most);
}

std::vector<int64_t> parseCounts(const TextOption &option, int64_t least, int64_t most) {
  std::vector<int64_t> values;
  for (const llvm::StringRef item : llvm::split(option, ','))
    values.push_back(parseItem(option, item, least, most));
  return values;
}

void requireValues(std::initializer_list<const TextOption *> options) {
  for (const TextOption *option : options)
    if (isGiven(*option) && option->empty())
      refuse(flagOf(*option), " is empty; give it a value, or leave it out");
}

void requireOneOf(const TextOption &option, llvm::ArrayRef<const char *> values) {
  if (!llvm::is_contained(values, option.getValue()))
    refuse(flagOf(option), " cannot be '", option.getValue(), "'; use one of ",
           llvm::join(values, ", "));
}

size_t findChoice(const TextOption &option, llvm::ArrayRef<const char *> names) {
  const auto *found = llvm::find_if(
      names, [&](const char *name) { return foldName(name) == foldName(option.getValue()); });
  if (found == names.end())
    requireOneOf(option, names);
  return found - names.begin();
}

int64_t parseSize(const TextOption &option, int64_t least, int64_t most) {
  const double value = readWithSuffix(option, 1024);
  if (value >= static_cast<double>(least) && value <= static_cast<double>(most) &&
      value == std::floor(value))
    return static_cast<int64_t>(value);
  refuse(flagOf(option), " cannot be '", option.getValue(), "'; give a whole number from ", least,
         " to ", most);
}

double parseAmount(const TextOption &option, double least, double most) {
  const double value = readWithSuffix(option, 1000);
  if (value >= least && value <= most)
    return value;
  refuse(flagOf(option), " cannot be '", option.getValue(), "'; give a number from ", least, " to ",
         most);
}

void requireDistinct(const TextOption &output, llvm::StringRef input) {
  if (output == "-")
    refuse(flagOf(output), " cannot be '-'; give a file's path");
  refuseOverwrite(flagOf(output), output, input);
}

bool parseCommandLine(int argc, char **argv, const char *overview, const char *help,
                      llvm::ArrayRef<const llvm::cl::OptionCategory *> listed) {
  setUpProgram();
  llvm::cl::HideUnrelatedOptions(listed);

  std::string complaint;
  llvm::raw_string_ostream stream(complaint);
  if (llvm::cl::ParseCommandLineOptions(argc, argv, overview, &stream))
    return true;
  // The library prints what is wrong with an option's value itself, and hands over the rest.
  if (!llvm::StringRef(complaint).trim().empty()) {
    const llvm::StringRef line = llvm::StringRef(complaint).split('\n').first;
    refuse(line.split(": ").second.split("  Try").first.rtrim(".!").str(), "; see ", help);
  }
  return false;
}

} // namespace tpo
