#include "ConfigObject.h"

#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace llvm;

namespace tpo {
namespace {

/// Real configs nest about 4 deep. LLVM's parser recurses, so this is checked before it runs.
constexpr int maxNesting = 32;
constexpr size_t maxQuotedBytes = 60;

/// Makes the text fit for LLVM's parser, and returns how many brackets are still open at its end.
int prepareJson(std::string &text) {
  // Python writes it, as in Mamba-2's time_step_limit. The padding keeps the columns in errors.
  constexpr StringRef infinity = "Infinity";
  constexpr StringRef overflow = "1e999   ";
  int depth = 0;
  bool inString = false;
  for (size_t index = 0; index < text.size(); ++index) {
    const char next = text[index];
    if (inString && next == '\\')
      ++index;
    else if (next == '"')
      inString = !inString;
    else if (!inString && (next == '{' || next == '['))
      ++depth;
    else if (!inString && (next == '}' || next == ']'))
      --depth;
    else if (!inString && StringRef(text).substr(index).starts_with(infinity))
      text.replace(index, infinity.size(), overflow);
    if (depth > maxNesting)
      throw badConfig("it nests deeper than the limit of ", maxNesting,
                      " levels; check that it is the right file");
  }
  return depth;
}

} // namespace

ConfigObject ConfigObject::parse(StringRef text) {
  if (text.trim().empty())
    throw badConfig("the input is empty; download it again, or check the command that wrote it");
  std::string prepared = text.rtrim().str();
  const int openBrackets = prepareJson(prepared);
  Expected<json::Value> value = json::parse(prepared);
  if (!value) {
    const std::string cause = toString(value.takeError());
    if (openBrackets > 0)
      throw badConfig("the JSON is cut off or lacks a closing bracket: ", cause,
                      "; download it again");
    throw badConfig("it is not valid JSON: ", cause, "; give a model's config.json");
  }
  json::Object *object = value->getAsObject();
  if (object == nullptr)
    throw badConfig("it is not a JSON object; give a model's config.json");
  return {std::move(*object), ""};
}

void ConfigObject::addDefaults(StringRef defaults) {
  ConfigObject parsed = parse(defaults);
  for (auto &[key, value] : parsed.object)
    object.try_emplace(key, std::move(value));
}

StringRef ConfigObject::pickKey(ArrayRef<StringRef> names) const {
  for (const StringRef name : names)
    if (object.get(name) != nullptr)
      return name;
  return names.back();
}

const json::Value *ConfigObject::find(StringRef key) const {
  const json::Value *value = object.get(key);
  return value != nullptr && value->kind() != json::Value::Null ? value : nullptr;
}

std::vector<std::string> ConfigObject::keys() const {
  std::vector<std::string> names;
  for (const auto &entry : object)
    if (has(entry.first))
      names.push_back(entry.first.str());
  llvm::sort(names);
  return names;
}

std::string ConfigObject::describe(StringRef key) const {
  const json::Value &value = *object.get(key);
  const std::optional<double> number = value.getAsInteger() ? std::nullopt : value.getAsNumber();
  // LLVM prints 17 digits, which turns the file's 0.4 into 0.40000000000000002.
  std::string text = number ? concat(*number) : formatv("{0}", value).str();
  if (text.size() > maxQuotedBytes)
    text = text.substr(0, maxQuotedBytes) + "...";
  return concat('"', prefix, key.str(), "\" is ", text);
}

std::optional<int64_t> ConfigObject::integer(StringRef key, int64_t least, int64_t most) const {
  const json::Value *value = find(key);
  if (value == nullptr)
    return std::nullopt;
  const std::optional<int64_t> number = value->getAsInteger();
  if (!number || *number < least || *number > most)
    throw badConfig(describe(key), "; use a whole number from ", least, " to ", most);
  return number;
}

int64_t ConfigObject::requiredSize(StringRef key, int64_t most) const {
  if (const std::optional<int64_t> size = integer(key, 1, most))
    return *size;
  throw badConfig('"', prefix, key.str(), "\" is missing; add it from the model's own config.json");
}

std::optional<double> ConfigObject::positiveNumber(StringRef key) const {
  const json::Value *value = find(key);
  if (value == nullptr)
    return std::nullopt;
  const std::optional<double> number = value->getAsNumber();
  if (!number || !std::isfinite(*number) || *number <= 0)
    throw badConfig(describe(key), "; use a positive number");
  return number;
}

double ConfigObject::probability(StringRef key) const {
  const json::Value *value = find(key);
  if (value == nullptr)
    return 0;
  const std::optional<double> number = value->getAsNumber();
  if (!number || *number < 0 || *number > 1)
    throw badConfig(describe(key), "; use a number from 0 to 1");
  return *number;
}

std::optional<bool> ConfigObject::boolean(StringRef key) const {
  const json::Value *value = find(key);
  if (value == nullptr)
    return std::nullopt;
  if (const std::optional<bool> flag = value->getAsBoolean())
    return flag;
  throw badConfig(describe(key), "; use true or false");
}

std::optional<std::string> ConfigObject::string(StringRef key) const {
  const json::Value *value = find(key);
  if (value == nullptr)
    return std::nullopt;
  if (const std::optional<StringRef> text = value->getAsString())
    return text->str();
  throw badConfig(describe(key), "; use a string");
}

std::optional<std::vector<std::string>> ConfigObject::strings(StringRef key) const {
  const json::Value *value = find(key);
  if (value == nullptr)
    return std::nullopt;
  std::vector<std::string> texts;
  json::Path::Root unreported;
  if (!json::fromJSON(*value, texts, unreported))
    throw badConfig(describe(key), "; use a list of strings");
  return texts;
}

std::optional<std::vector<int64_t>> ConfigObject::integers(StringRef key) const {
  const json::Value *value = find(key);
  if (value == nullptr)
    return std::nullopt;
  std::vector<int64_t> numbers;
  json::Path::Root unreported;
  if (!json::fromJSON(*value, numbers, unreported))
    throw badConfig(describe(key), "; use a list of whole numbers");
  return numbers;
}

std::optional<ConfigObject> ConfigObject::child(StringRef key) const {
  const json::Value *value = find(key);
  if (value == nullptr)
    return std::nullopt;
  if (const json::Object *nested = value->getAsObject())
    return ConfigObject(*nested, concat(prefix, key.str(), '.'));
  throw badConfig(describe(key), "; use an object or null");
}

} // namespace tpo
