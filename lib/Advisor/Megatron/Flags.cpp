#include "Flags.h"

#include "llvm/ADT/StringExtras.h"

#include <cmath>

using llvm::StringRef;

namespace tpo::advisor {
namespace {

constexpr size_t maxQuotedBytes = 80;

bool isFalse(const std::vector<std::string> &values) {
  return !values.empty() && StringRef(values.front()).equals_insensitive("false");
}

} // namespace

std::string Flags::Flag::spell() const {
  std::string text = "--" + name;
  for (const std::string &value : values)
    text += ' ' + value;
  if (text.size() > maxQuotedBytes)
    text = text.substr(0, maxQuotedBytes) + "...";
  llvm::erase_if(text, [](unsigned char letter) { return letter < ' '; });
  return text;
}

Flags::Flags(const Command &command) {
  llvm::ArrayRef<Word> rest = command.words;
  while (!rest.empty()) {
    const Word &word = rest.consume_front();
    if (!word.isFlag() || !llvm::isAlpha(word.text[2]))
      continue;
    // torchrun spells its flags with underscores, and YAML ends them with a colon.
    const StringRef spelled = StringRef(word.text).drop_front(2);
    const StringRef name = spelled.take_until([](char next) { return next == '=' || next == ':'; });
    Flag flag = {.name = name.str(), .line = word.line, .isUncertain = word.isUncertain};
    llvm::replace(flag.name, '_', '-');
    if (spelled.size() > name.size() + 1)
      flag.values.push_back(spelled.drop_front(name.size() + 1).str());
    // A list with one word on each line has a flag's value on the next.
    while (!rest.empty() && !rest.front().isFlag()) {
      const bool isBullet = rest.front().text == "-";
      if (isBullet && flag.values.empty() && rest.size() > 1 && !rest[1].isFlag())
        rest.consume_front();
      else if (isBullet || (rest.front().startsStatement && !flag.values.empty()))
        break;
      flag.isUncertain |=
          flag.values.empty() && rest.front().isUncertain && !rest.front().startsStatement;
      flag.values.push_back(rest.consume_front().text);
    }
    add(std::move(flag));
  }
}

void Flags::add(Flag flag) {
  const auto [entry, isNew] = indices.try_emplace(flag.name, flags.size());
  if (isNew) {
    flags.push_back(std::move(flag));
    return;
  }
  // A branch does not matter if it gives the value that the flag has anyway, or in the other
  // branch.
  Flag &earlier = flags[entry->second];
  if (earlier.values == flag.values && !(flag.values.empty() && earlier.isUncertain))
    flag.isUncertain = false;
  earlier = std::move(flag);
}

const Flags::Flag *Flags::find(StringRef name) const {
  const auto entry = indices.find(name);
  return entry == indices.end() ? nullptr : &flags[entry->second];
}

Error Flags::error(StringRef name, const std::string &complaint) const {
  const Flag &flag = flags[indices.at(name)];
  return errorAtLine(flag.line, flag.spell(), ' ', complaint);
}

const Flags::Flag *Flags::use(StringRef name) {
  const Flag *flag = find(name);
  if (flag == nullptr)
    return nullptr;
  flags[indices.at(name)].isAskedFor = true;
  if (flag->isUncertain)
    throw error(name, "depends on a branch of the script, which is not run; paste the expanded "
                      "arguments");
  return flag;
}

bool Flags::isKnown(StringRef name) const {
  const Flag *flag = find(name);
  return flag != nullptr && !flag->isUncertain && !flag->values.empty() &&
         flag->values.front().find_first_of("$`") == std::string::npos;
}

bool Flags::isOn(StringRef name) {
  const Flag *flag = use(name);
  return flag != nullptr && !isFalse(flag->values);
}

std::optional<std::string> Flags::word(StringRef name) {
  const Flag *flag = use(name);
  if (flag == nullptr)
    return std::nullopt;
  if (flag->values.empty())
    throw error(name, "has no value; add one, or check that the text is not cut off");
  if (!isKnown(name))
    throw error(name, "has a value that only running the script would give; write the value in");
  return flag->values.front();
}

std::optional<std::string> Flags::words(StringRef name) {
  if (!word(name))
    return std::nullopt;
  return llvm::join(find(name)->values, " ");
}

std::optional<std::string> Flags::choice(StringRef name, llvm::ArrayRef<StringRef> choices) {
  std::optional<std::string> value = word(name);
  if (value && !llvm::is_contained(choices, *value))
    throw error(name, "is not a choice of Megatron's; use one of " + llvm::join(choices, ", "));
  return value;
}

std::optional<int64_t> Flags::integer(StringRef name, int64_t least, int64_t most) {
  const std::optional<std::string> text = word(name);
  if (!text)
    return std::nullopt;
  const std::vector<std::string> &values = find(name)->values;
  const bool isSpaced = values.size() > 1 && llvm::all_of(values[1], llvm::isDigit);
  int64_t number = 0;
  if (isSpaced || StringRef(*text).getAsInteger(10, number) || number < least || number > most)
    throw error(name, concat("is not valid; use one whole number from ", least, " to ", most));
  return number;
}

std::optional<double> Flags::share(StringRef name) {
  const std::optional<std::string> text = word(name);
  if (!text)
    return std::nullopt;
  double number = 0;
  if (StringRef(*text).getAsDouble(number) || std::isnan(number) || number < 0 || number > 1)
    throw error(name, "is not valid; use a number from 0 to 1");
  return number;
}

void Flags::reject(StringRef name, std::string instead) {
  if (const auto entry = indices.find(name); entry != indices.end())
    flags[entry->second].rejection = std::move(instead);
}

std::vector<std::string> Flags::listNotModelled() const {
  std::vector<std::string> list;
  for (const Flag &flag : flags) {
    if (flag.rejection && !flag.rejection->empty())
      list.push_back(flag.spell() + " (" + *flag.rejection + ")");
    else if (flag.rejection || !(flag.isAskedFor || isFalse(flag.values) || isHarmless(flag.name)))
      list.push_back(flag.spell());
  }
  return list;
}

} // namespace tpo::advisor
