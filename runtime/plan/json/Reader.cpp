#include "plan/Limits.h"
#include "plan/Plan.h"
#include "plan/check/Checker.h"
#include "plan/json/Migration.h"
#include "plan/json/PlanJson.h"
#include "plan/json/Schema.h"
#include "plan/json/Syntax.h"
#include "plan/validate/Validate.h"
#include "support/Error.h"
#include "support/Files.h"

#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

namespace tpo::plan {
namespace {

using Json = nlohmann::json;

/// A JSON value and the way to it from the root. The path is spelled out only for a message.
struct Node {
  const Json &json;
  const Node *parent = nullptr;
  /// Null for an element of a list.
  const char *key = nullptr;
  size_t index = 0;

  [[nodiscard]] std::string path() const {
    if (parent == nullptr)
      return "plan";
    return key != nullptr ? concat(parent->path(), ".", key)
                          : concat(parent->path(), "[", index, "]");
  }

  [[noreturn]] void refuse(const std::string &cause) const {
    throw Error(ErrorKind::InvalidPlan, path(), ": ", cause,
                "; correct it, or write the plan again with tpo compile");
  }

  [[noreturn]] void refuseAsNot(std::string_view expected) const {
    refuse(concat("expected ", expected, ", found ", excerpt(json)));
  }

  static std::string excerpt(const Json &json) {
    if (json.is_structured())
      return json.is_array() ? "a list" : "an object";
    constexpr size_t longest = 40;
    const std::string text = json.dump(-1, ' ', /*ensure_ascii=*/true);
    return text.size() > longest ? text.substr(0, longest) + "..." : text;
  }
};

size_t indexOfName(const Node &node, std::span<const char *const> names) {
  for (size_t index = 0; index < names.size(); ++index)
    if (node.json.is_string() && node.json.get_ref<const std::string &>() == names[index])
      return index;
  std::string choices;
  for (const char *name : names)
    choices += concat(choices.empty() ? "one of " : ", ", '"', name, '"');
  node.refuseAsNot(choices);
}

Operation operationNamed(const Node &node) {
  std::vector<const char *> names(messageNames.begin(), messageNames.end());
  for (const Kernel *kernel : allKernels())
    names.push_back(kernel->name.c_str());
  const size_t index = indexOfName(node, names);
  if (index >= messageNames.size())
    return Launch(*allKernels()[index - messageNames.size()]);
  return std::array<Operation, messageNames.size()>{Send(), Signal(), Wait(), Collective()}[index];
}

/// Reads one object's members, and refuses any that the schema did not ask for.
class ObjectReader {
public:
  explicit ObjectReader(const Node &node) : node(node) {
    if (!node.json.is_object())
      node.refuseAsNot("an object");
  }

  void required(const char *key, auto &value) {
    const std::optional<Node> member = take(key);
    if (!member)
      node.refuse(concat("the key \"", key, "\" is missing"));
    decode(*member, value);
  }

  template <typename T>
  void optional(const char *key, T &value, const T &fallback = {}) {
    if (const std::optional<Node> member = take(key))
      decode(*member, value);
    else
      value = fallback;
  }

  void table(const char *key, auto &rows) { required(key, rows); }
  void optionalTable(const char *key, auto &rows) { optional(key, rows); }

  void refuseUnknownKeys() const {
    for (auto member = node.json.begin(); member != node.json.end(); ++member)
      if (std::ranges::find(knownKeys, member.key()) == knownKeys.end())
        node.refuse(concat("the key ", Node::excerpt(member.key()), " is unknown"));
  }

private:
  std::optional<Node> take(const char *key) {
    knownKeys.emplace_back(key);
    const auto member = node.json.find(key);
    if (member == node.json.end())
      return std::nullopt;
    return Node{*member, &node, key};
  }

  static void decodeObject(const Node &node, auto &value) {
    ObjectReader object(node);
    schema::fields(object, value);
    object.refuseUnknownKeys();
  }

  /// No integer in the format is negative.
  static int64_t decodeInteger(const Node &node, int64_t largest) {
    if (!node.json.is_number())
      node.refuseAsNot("an integer");
    if (!node.json.is_number_unsigned() || std::cmp_greater(node.json.get<uint64_t>(), largest))
      node.refuseAsNot(concat("an integer from 0 to ", largest));
    return node.json.get<int64_t>();
  }

  template <typename T>
  static void decode(const Node &node, T &value) {
    if constexpr (std::is_integral_v<T>)
      value = static_cast<T>(decodeInteger(node, std::numeric_limits<T>::max()));
    else if constexpr (NamedEnum<T>)
      value = static_cast<T>(indexOfName(node, namesOf(value)));
    else
      decodeObject(node, value);
  }
  template <typename T>
  static void decode(const Node &node, std::vector<T> &values) {
    if (!node.json.is_array())
      node.refuseAsNot("a list");
    if (std::cmp_greater(node.json.size(), limits::listLength))
      node.refuse(concat("the list is longer than the limit of ", limits::listLength));
    values.resize(node.json.size());
    for (size_t index = 0; index < values.size(); ++index)
      decode({node.json[index], &node, nullptr, index}, values[index]);
  }
  template <typename T>
  static void decode(const Node &node, std::optional<T> &value) {
    decode(node, value.emplace());
  }
  static void decode(const Node &node, bool &value) {
    if (!node.json.is_boolean())
      node.refuseAsNot("true or false");
    value = node.json.get<bool>();
  }
  static void decode(const Node &node, double &value) {
    if (!node.json.is_number())
      node.refuseAsNot("a number");
    value = node.json.get<double>();
  }
  static void decode(const Node &node, std::string &value) {
    if (!node.json.is_string())
      node.refuseAsNot("a string");
    value = node.json.get<std::string>();
  }
  static void decode(const Node &node, Extent &extent) {
    if (node.json.is_object())
      decodeObject(node, extent);
    else
      decode(node, extent.size);
  }
  static void decode(const Node &node, View &view) {
    if (node.json.is_object())
      decodeObject(node, view);
    else
      decode(node, view.buffer);
  }
  static void decode(const Node &node, schema::OperationName &name) {
    name.operation = operationNamed(node);
  }
  static void decode(const Node &node, schema::BlockName &name) {
    if (node.json.is_number())
      decode(node, name.block);
    else if (node.json == schema::BlockName::all)
      name.block = Rows::allBlocks;
    else
      node.refuseAsNot(R"(an integer or "all")");
  }
  static void decode(const Node &node, schema::ShardName &name) {
    if (node.json.is_number())
      decode(node, name.shard);
    else if (node.json == schema::ShardName::all)
      name.shard = Rows::allShards;
    else if (node.json == schema::ShardName::receiver)
      name.shard = Rows::receiverShard;
    else
      node.refuseAsNot(R"(a distance, "all" or "receiver")");
  }

  const Node &node;
  std::vector<std::string_view> knownKeys;
};

Plan decodePlan(Json json) {
  if (!json.contains("format") || json["format"] != formatName)
    throw Error(ErrorKind::InvalidPlan, R"(not a tpo plan: it lacks "format": ")", formatName,
                "\"; write a plan with tpo compile");
  const Node root{json};
  ObjectReader object(root);
  std::string format;
  int64_t version = 0;
  object.required("format", format);
  object.required("version", version);
  if (version > formatVersion)
    throw Error(ErrorKind::InvalidPlan, "the plan has format version ", version,
                ", and this build reads up to version ", formatVersion,
                "; use a newer tpo, or compile the model again with this one");
  if (version == 0)
    root.refuse("there is no format version 0");
  if (version < formatVersion)
    migrateToVersion4(json);
  Plan plan;
  schema::fields(object, plan);
  object.refuseUnknownKeys();
  return plan;
}

} // namespace

Plan parsePlan(std::string_view json) {
  Plan plan = decodePlan(parseStrictJson(json));
  const auto refusal = [](std::string_view cause) {
    return Error(ErrorKind::InvalidPlan, cause, "; write the plan again with tpo compile");
  };
  try {
    validate(plan);
  } catch (const Error &error) {
    throw refusal(error.what());
  }
  if (const std::optional<Fault> fault = checkPlan(plan))
    throw refusal(fault->message);
  return plan;
}

Plan loadPlan(const std::string &path) {
  const std::string text = readTextFile(path, limits::fileBytes, "plan");
  if (path.ends_with(".mlir") && !text.starts_with('{'))
    throw Error(ErrorKind::InvalidPlan, path, " is IR, not a plan; give a graph to tpo compile, ",
                "and a schedule to tpo-translate --export-plan");
  try {
    return parsePlan(text);
  } catch (const Error &error) {
    throw Error(error.kind(), path, ": ", error.what());
  }
}

} // namespace tpo::plan
