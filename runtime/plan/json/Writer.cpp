#include "plan/Plan.h"
#include "plan/json/PlanJson.h"
#include "plan/json/Schema.h"

#include <nlohmann/json.hpp>

namespace tpo::plan {
namespace {

std::string onOneLine(char open, const std::vector<std::string> &items, char close) {
  std::string text(1, open);
  for (const std::string &item : items)
    text.append(text.size() > 1 ? ", " : "").append(item);
  return text + close;
}

std::string onePerLine(char open, const std::vector<std::string> &items, char close) {
  if (items.empty())
    return {open, close};
  std::string text(1, open);
  for (const std::string &item : items) {
    text += text.size() > 1 ? ",\n  " : "\n  ";
    for (const char character : item) {
      text += character;
      if (character == '\n')
        text += "  ";
    }
  }
  return text + '\n' + close;
}

/// Collects one object's members. An object stays on one line unless it holds a table.
class ObjectWriter {
public:
  void required(const char *key, auto &value) { add(key, encode(value)); }

  template <typename T>
  void optional(const char *key, T &value, const T &fallback = {}) {
    if (value != fallback)
      required(key, value);
  }

  void table(const char *key, auto &rows) { add(key, onePerLine('[', encodeEach(rows), ']')); }

  void optionalTable(const char *key, auto &rows) {
    if (!rows.empty())
      table(key, rows);
  }

  [[nodiscard]] std::string text() const {
    return spansLines ? onePerLine('{', members, '}') : onOneLine('{', members, '}');
  }

private:
  void add(const char *key, const std::string &value) {
    spansLines |= value.find('\n') != std::string::npos;
    members.push_back(quote(key) + ": " + value);
  }

  static std::string quote(const std::string &text) {
    // A model's name can come from a path, which need not be UTF-8.
    return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }

  static std::string encodeObject(auto &value) {
    ObjectWriter object;
    schema::fields(object, value);
    return object.text();
  }

  static std::vector<std::string> encodeEach(auto &values) {
    std::vector<std::string> items;
    items.reserve(values.size());
    for (auto &value : values)
      items.push_back(encode(value));
    return items;
  }

  template <typename T>
  static std::string encode(T &value) {
    if constexpr (std::is_arithmetic_v<T>)
      return nlohmann::json(value).dump();
    else if constexpr (NamedEnum<T>)
      return quote(toString(value));
    else
      return encodeObject(value);
  }
  template <typename T>
  static std::string encode(std::vector<T> &values) {
    return onOneLine('[', encodeEach(values), ']');
  }
  template <typename T>
  static std::string encode(std::optional<T> &value) {
    return value ? encode(*value) : "null";
  }
  static std::string encode(std::string &text) { return quote(text); }
  static std::string encode(Extent &extent) {
    return extent.isSplit() ? encodeObject(extent) : encode(extent.size);
  }
  static std::string encode(View &view) {
    return view.part == View::allParts ? encode(view.buffer) : encodeObject(view);
  }
  static std::string encode(schema::OperationName &name) { return quote(kindName(name.operation)); }
  static std::string encode(schema::BlockName &name) {
    return name.block == Rows::allBlocks ? quote(schema::BlockName::all) : encode(name.block);
  }
  static std::string encode(schema::ShardName &name) {
    if (name.shard == Rows::allShards)
      return quote(schema::ShardName::all);
    return name.shard == Rows::receiverShard ? quote(schema::ShardName::receiver)
                                             : encode(name.shard);
  }

  std::vector<std::string> members;
  bool spansLines = false;
};

} // namespace

std::string toJson(const Plan &plan) {
  std::string format = formatName;
  int version = formatVersion;
  // The schema also serves the reader, so it takes its objects as mutable.
  Plan copy = plan;
  ObjectWriter object;
  object.required("format", format);
  object.required("version", version);
  schema::fields(object, copy);
  return object.text() + '\n';
}

} // namespace tpo::plan
