#include "plan/json/Syntax.h"

#include "plan/Limits.h"
#include "support/Error.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

namespace tpo::plan {
namespace {

using Json = nlohmann::json;

template <typename... Pieces>
[[noreturn]] void refuse(const Pieces &...pieces) {
  throw Error(ErrorKind::InvalidPlan, pieces..., "; write the plan again with tpo compile");
}

/// Reads the text once without keeping it, so that a bad file is refused before it takes memory.
class Screen final : public nlohmann::json_sax<Json> {
public:
  explicit Screen(std::string_view text) : text(text) {}

  bool null() override { return countValue(); }
  bool boolean(bool /*value*/) override { return countValue(); }
  bool number_integer(number_integer_t /*value*/) override { return countValue(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return countValue(); }
  bool number_float(number_float_t /*value*/, const string_t & /*text*/) override {
    return countValue();
  }
  bool string(string_t & /*value*/) override { return countValue(); }
  bool binary(binary_t & /*value*/) override { return countValue(); }
  bool start_object(size_t /*size*/) override { return open(); }
  bool start_array(size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t &key) override {
    if (!keysByLevel.back().insert(key).second)
      refuse("the key ", Json(key).dump(), " appears twice in one object");
    return true;
  }

  bool parse_error(size_t bytesRead, const std::string & /*token*/,
                   const Json::exception & /*error*/) override {
    if (values == 0)
      refuse("not a tpo plan: it is ",
             text.find_first_not_of(" \t\r\n") == std::string_view::npos ? "empty" : "not JSON");
    if (bytesRead > text.size())
      refuse("the JSON is cut off after ", text.size(), " bytes");
    const std::string_view before = text.substr(0, bytesRead - 1);
    const size_t lineStart = before.rfind('\n') + 1;
    refuse("invalid JSON at line ", std::ranges::count(before, '\n') + 1, ", column ",
           bytesRead - lineStart);
  }

private:
  bool countValue() {
    if (++values > limits::jsonValues)
      refuse("the JSON holds more than the limit of ", limits::jsonValues, " values");
    return true;
  }

  bool open() {
    if (keysByLevel.size() == limits::nesting)
      refuse("the JSON nests deeper than the limit of ", limits::nesting, " levels");
    keysByLevel.emplace_back();
    return countValue();
  }

  bool close() {
    keysByLevel.pop_back();
    return true;
  }

  std::string_view text;
  std::vector<std::set<std::string>> keysByLevel;
  int64_t values = 0;
};

} // namespace

Json parseStrictJson(std::string_view text) {
  if (std::cmp_greater(text.size(), limits::fileBytes))
    refuse("the plan is larger than the limit of ", limits::fileBytes, " bytes");
  Screen screen(text);
  Json::sax_parse(text, &screen);
  return Json::parse(text);
}

} // namespace tpo::plan
