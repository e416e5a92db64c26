#include "harness/TokenIds.h"

#include "harness/Text.h"
#include "plan/Error.h"

#include <charconv>
#include <nlohmann/json.hpp>

namespace tpo::harness {
namespace {

using Json = nlohmann::json;

/// Collects ids or labels, and refuses the first that is neither.
class IdList {
public:
  IdList(const std::string &place, int64_t vocabulary, bool areLabels)
      : place(place), vocabulary(vocabulary), areLabels(areLabels) {}

  std::vector<int32_t> fromText(std::string_view text) && {
    if (text = trim(text); text.starts_with('[') && text.ends_with(']'))
      text = trim(text.substr(1, text.size() - 2));
    while (!text.empty()) {
      const std::string_view word = text.substr(0, text.find_first_of(",; \t"));
      add(word);
      text = trim(text.substr(word.size()));
      // Two commas in a row stand for a missing id, and skipping it would shift all later ones.
      if (text.starts_with(',') || text.starts_with(';'))
        text = trim(text.substr(1));
    }
    return std::move(ids);
  }

  std::vector<int32_t> fromJson(const Json &array) && {
    for (const Json &item : array)
      add(item.is_primitive() ? item.dump() : "[...]");
    return std::move(ids);
  }

private:
  void add(std::string_view word) {
    int64_t id = 0;
    const auto [end, status] = std::from_chars(word.begin(), word.end(), id);
    if (status != std::errc() || end != word.end())
      throw failure(quote(word), " is not a whole number; give ids such as 464,2068,7586");
    if ((id < 0 || id >= vocabulary) && !(areLabels && id == plan::ignoredLabel))
      throw failure(areLabels ? "label " : "token id ", id, " is outside the vocabulary of ",
                    vocabulary, "; use the model's own tokenizer",
                    areLabels ? concat(", and ", plan::ignoredLabel, " to ignore a label") : "");
    ids.push_back(static_cast<int32_t>(id));
  }

  template <typename... Pieces>
  [[nodiscard]] Error failure(const Pieces &...cause) const {
    return Error(ErrorKind::InvalidArgument, place, ", position ", ids.size(), ": ", cause...);
  }

  const std::string &place;
  int64_t vocabulary;
  bool areLabels;
  std::vector<int32_t> ids;
};

Tokens parseObject(std::string_view line, const std::string &place, int64_t vocabulary) {
  const auto failure = [&](const auto &...cause) {
    return Error(ErrorKind::InvalidArgument, place, ": ", cause...);
  };
  const Json object = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!object.contains("input_ids") || !object["input_ids"].is_array())
    throw failure("this is not a JSON object with an \"input_ids\" list; write each sequence on "
                  "one line, such as {\"input_ids\": [464, 2068, 7586]}");
  if (object.contains("attention_mask"))
    for (const Json &isToken : object["attention_mask"])
      if (isToken != 1 && isToken != true)
        throw failure("its \"attention_mask\" marks padding; tokenize without padding, since "
                      "sequences are packed");

  Tokens tokens{IdList(place, vocabulary, /*areLabels=*/false).fromJson(object["input_ids"])};
  tokens.labels = object.contains("labels")
                      ? IdList(place, vocabulary, /*areLabels=*/true).fromJson(object["labels"])
                      : tokens.ids;
  if (tokens.labels.size() != tokens.ids.size())
    throw failure("there are ", tokens.ids.size(), " ids and ", tokens.labels.size(),
                  " labels; give one label for each id");
  return tokens;
}

} // namespace

std::vector<int32_t> parseIds(std::string_view text, const std::string &place, int64_t vocabulary) {
  return IdList(place, vocabulary, /*areLabels=*/false).fromText(text);
}

std::vector<int32_t> parseLabels(std::string_view text, const std::string &place,
                                 int64_t vocabulary) {
  return IdList(place, vocabulary, /*areLabels=*/true).fromText(text);
}

TokenIdsFile parseTokenIdsFile(std::string_view text, const std::string &path, int64_t vocabulary) {
  TokenIdsFile file{{concat("token ids file '", path, "'"), {}}, {}};
  for (int64_t line = 1; !text.empty(); ++line) {
    // Spreadsheets pad short rows with empty cells.
    std::string_view cells = trim(takeLine(text));
    cells = trim(cells.substr(0, cells.find_last_not_of(",; \t") + 1), "\"");
    if (isBlankOrComment(cells))
      continue;
    const std::string place = concat(file.lengths.title, ", line ", line);
    Tokens &tokens = file.sequences.emplace_back();
    if (cells.starts_with('{'))
      tokens = parseObject(cells, place, vocabulary);
    else
      tokens.labels = tokens.ids = parseIds(cells, place, vocabulary);
    file.lengths.entries.push_back({std::ssize(tokens.ids), line});
  }
  if (file.sequences.empty())
    throw Error(ErrorKind::InvalidArgument, file.lengths.title,
                " holds no sequences; write one on each line, such as 464,2068,7586");
  return file;
}

void appendSequence(Batch &batch, const Tokens &tokens, plan::Range rows) {
  for (int64_t row = rows.begin; row < rows.end(); ++row) {
    batch.tokenIds.push_back(tokens.ids[row]);
    batch.labels.push_back(row + 1 < rows.end() ? tokens.labels[row + 1] : plan::ignoredLabel);
  }
}

} // namespace tpo::harness
