// Tells the forms apart, and reduces what they give to one job.
#include "Settings.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Regex.h"

#include <array>

using llvm::StringRef;

namespace tpo::advisor {
namespace {

constexpr size_t maxScriptBytes = 1 << 20;
constexpr size_t maxQuotedBytes = 80;

using SettingsByName = llvm::MapVector<std::string, Setting, llvm::StringMap<unsigned>>;

/// Ends lines in LF, and drops what is common in pasted commands but breaks them in a shell:
/// Markdown fences, and spaces after a backslash.
std::string cleanLines(StringRef text) {
  // A flag with one of these would pass for some other word, and be left out in silence.
  static const llvm::Regex typeset("(^|[ \t\"'(])(\u2013|\u2014)-?[a-z]|(\u2018|\u201c)--|"
                                   "(\u00a0|\u200b).*--|--.*(\u00a0|\u200b)");
  std::string lines;
  int64_t number = 0;
  for (const StringRef line : llvm::split(text, text.contains('\n') ? '\n' : '\r')) {
    ++number;
    if (typeset.match(line.split('#').first))
      throw errorAtLine(number, "a flag has a typographic dash or quote, or a no-break or "
                                "zero-width space; retype it in ASCII");
    if (!line.ltrim().starts_with("```"))
      lines += line.rtrim().ends_with('\\') ? line.rtrim() : line.rtrim('\r');
    lines += '\n';
  }
  // The YAML scanner takes only UTF-8, even in a comment.
  return llvm::json::isUTF8(lines) ? lines : llvm::json::fixUTF8(lines);
}

Alternatives readAnyForm(StringRef text, StringRef given) {
  const bool isLog = text.size() > maxScriptBytes;
  const std::string plain = isLog ? "" : cleanLines(text);
  if (Alternatives tables = readArgumentTable(isLog ? text : plain); !tables.empty())
    return tables;
  if (isLog)
    throw Error(ErrorKind::InvalidArgument,
                "it holds no argument table, and is larger than a script's limit of ",
                maxScriptBytes, " bytes; check that it is the right file");
  if (Alternatives documents = readYaml(plain, given); !documents.empty())
    return documents;
  return readScript(plain, given);
}

/// Words that could be any flags put the main ones in doubt, unless those come later.
SettingsByName indexByName(Settings &settings) {
  SettingsByName byName;
  for (Setting &setting : settings.list) {
    if (!setting.name.empty()) {
      byName[setting.name] = setting;
      continue;
    }
    const std::string words = setting.spell();
    settings.unmodelled.push_back(mayChangeAnything(words + " (it may hold any flag)"));
    for (const char *name : {"tensor-model-parallel-size", "pipeline-model-parallel-size",
                             "seq-length", "micro-batch-size", "global-batch-size"})
      byName[name] = {name, {}, setting.line, concat("may be set by ", words, setting.doubt)};
  }
  return byName;
}

void markDifferences(SettingsByName &first, const SettingsByName &second,
                     const std::string &doubt) {
  for (auto &[name, setting] : first) {
    const auto *other = second.find(name);
    if (!setting.doubt.empty())
      continue;
    if (other != second.end() && !other->second.doubt.empty())
      setting = other->second;
    else if (other == second.end() || other->second.values != setting.values)
      setting.doubt = doubt;
  }
  for (const auto &[name, setting] : second)
    if (const auto [added, isNew] = first.try_emplace(name, setting);
        isNew && setting.doubt.empty())
      added->second.doubt = doubt;
}

} // namespace

std::string withDashes(StringRef name) {
  std::string dashed = name.str();
  llvm::replace(dashed, '_', '-');
  return dashed;
}

std::string Setting::spell() const {
  std::string text = name.empty() ? "" : "--" + name;
  for (const std::string &value : values)
    text += (text.empty() ? "" : " ") + value;
  if (text.size() > maxQuotedBytes)
    text = text.substr(0, maxQuotedBytes) + "...";
  llvm::erase_if(text, [](unsigned char letter) { return letter < ' '; });
  return text;
}

bool Setting::isOff() const {
  return values.size() == 1 &&
         llvm::is_contained<StringRef>({"false", "no", "off", "0", "0.0", "none", "[]"},
                                       StringRef(values.front()).lower());
}

Settings readSettings(StringRef text, StringRef given) {
  Alternatives alternatives = readAnyForm(text, given);
  if (alternatives.empty())
    throw Error(ErrorKind::InvalidArgument,
                "it holds no flags that a training command gets; give Megatron's arguments, as in "
                "--tensor-model-parallel-size 8");
  Settings result;
  SettingsByName agreed;
  for (auto [index, settings] : llvm::enumerate(alternatives)) {
    translate(settings);
    const SettingsByName byName = indexByName(settings);
    if (index == 0)
      agreed = byName;
    else
      markDifferences(
          agreed, byName,
          "depends on a branch of the script, which is not run, or differs between its jobs");
    result.dialect = settings.dialect;
    result.lacksArguments = settings.lacksArguments;
    result.hasShorterSamples |= settings.hasShorterSamples;
    for (const std::string &assumption : settings.assumptions)
      if (!llvm::is_contained(result.assumptions, assumption))
        result.assumptions.push_back(assumption);
    for (const Unmodelled &each : settings.unmodelled)
      if (std::ranges::count(result.unmodelled, each.setting, &Unmodelled::setting) == 0)
        result.unmodelled.push_back(each);
  }
  llvm::append_range(result.list, llvm::make_second_range(agreed));
  return result;
}

} // namespace tpo::advisor
