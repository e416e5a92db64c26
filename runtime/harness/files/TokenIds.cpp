#include "harness/files/TokenIds.h"

#include "harness/files/Text.h"
#include "support/Error.h"

#include <charconv>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>
#include <utility>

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

/// One line of JSON, as transformers and TRL write a sample.
class Record {
public:
  Record(std::string_view line, const std::string &place)
      : object(Json::parse(line, nullptr, /*allow_exceptions=*/false)), place(place) {
    if (!has("input_ids") || !object["input_ids"].is_array())
      throw failure("this is not a JSON object with an \"input_ids\" list; write each sequence on "
                    "one line, such as {\"input_ids\": [464, 2068, 7586]}");
    count = object["input_ids"].size();
    refuseUnreadKeys();
    for (const bool isToken : readMask("attention_mask"))
      if (!isToken)
        throw failure("its \"attention_mask\" marks padding; tokenize without padding, since "
                      "sequences are packed");
    for (const bool isSecond : readMask("token_type_ids"))
      if (isSecond)
        throw failure("its \"token_type_ids\" mark a second segment, which the model cannot tell "
                      "apart; remove the key to run the ids alone");
  }

  [[nodiscard]] Tokens tokens(int64_t vocabulary) const {
    Tokens tokens{IdList(place, vocabulary, /*areLabels=*/false).fromJson(object["input_ids"])};
    tokens.labels = has("labels")
                        ? IdList(place, vocabulary, /*areLabels=*/true).fromJson(object["labels"])
                        : tokens.ids;
    if (tokens.labels.size() != count)
      throw failure("there are ", count, " ids and ", tokens.labels.size(),
                    " labels; give one label for each id");
    for (const char *key : {"completion_mask", "assistant_masks"}) {
      const std::vector<bool> counts = readMask(key);
      for (size_t index = 0; index < counts.size(); ++index)
        if (!counts[index])
          tokens.labels[index] = plan::ignoredLabel;
    }
    return tokens;
  }

  /// Of the sequences that are packed in it.
  [[nodiscard]] std::vector<int64_t> lengths() const {
    const std::vector<int64_t> fromPositions = readPositions();
    if (!has("seq_lengths"))
      return fromPositions.empty() ? std::vector{static_cast<int64_t>(count)} : fromPositions;
    const Json &list = object["seq_lengths"];
    const auto isLength = [&](const Json &item) {
      return item.is_number_unsigned() && item > 0 && item <= count;
    };
    std::vector<int64_t> listed;
    if (list.is_array() && std::ranges::all_of(list, isLength))
      list.get_to(listed);
    if (listed.empty() || std::cmp_not_equal(std::reduce(listed.begin(), listed.end()), count))
      throw failure("its \"seq_lengths\" do not fit its ", count,
                    " ids; give positive lengths that add up to that");
    if (!fromPositions.empty() && listed != fromPositions)
      throw failure(R"(its "seq_lengths" and "position_ids" disagree; keep one of them)");
    return listed;
  }

private:
  /// Text and single numbers describe a sample, but a list of numbers could be an input.
  void refuseUnreadKeys() const {
    static const std::set<std::string_view> known{
        "input_ids", "labels", "attention_mask", "token_type_ids", "completion_mask",
        "assistant_masks", "position_ids", "seq_lengths",
        // A tokenizer's notes, which no model takes.
        "length", "offset_mapping", "special_tokens_mask", "overflow_to_sample_mapping"};
    for (const auto &[key, value] : object.items()) {
      if (known.contains(key) || !isListOfNumbers(value))
        continue;
      if (key == "loss_mask")
        throw failure("some tools shift \"loss_mask\" by one token, and others do not; mark the "
                      "tokens to predict in \"completion_mask\", or give the others the label ",
                      plan::ignoredLabel);
      throw failure("the key ", quote(key),
                    " could change the result, and is not read; remove it, or use labels, "
                    "completion_mask, position_ids or seq_lengths");
    }
  }

  static bool isListOfNumbers(const Json &value) {
    const Json *first = &value;
    while (first->is_array() && !first->empty())
      first = &first->front();
    return value.is_array() && (first->is_number() || first->is_boolean());
  }

  /// A table that is saved as JSON has null where a row lacks a column.
  [[nodiscard]] bool has(const char *key) const {
    return object.contains(key) && !object[key].is_null();
  }

  /// Empty if the key is absent.
  [[nodiscard]] std::span<const Json> readForEachId(const char *key) const {
    if (!has(key))
      return {};
    if (!object[key].is_array() || object[key].size() != count)
      throw failure("its \"", key, "\" does not fit its ", count,
                    " ids; give a list with one entry for each id");
    return object[key].get_ref<const Json::array_t &>();
  }

  [[nodiscard]] std::vector<bool> readMask(const char *key) const {
    std::vector<bool> mask;
    for (const Json &item : readForEachId(key)) {
      const bool isSet = item == 1 || item == true;
      if (!isSet && item != 0 && item != false)
        throw failure("its \"", key, "\" has neither 0 nor 1 at position ", mask.size(),
                      "; give only those, and \"position_ids\" for packed sequences");
      mask.push_back(isSet);
    }
    return mask;
  }

  /// The length of each run that counts up from 0.
  [[nodiscard]] std::vector<int64_t> readPositions() const {
    std::vector<int64_t> runs;
    size_t index = 0;
    for (const Json &position : readForEachId("position_ids")) {
      if (position == 0)
        runs.push_back(0);
      if (runs.empty() || position != runs.back())
        throw failure("its \"position_ids\" jump at position ", index,
                      "; count each sequence up from 0, as in [0, 1, 2, 0, 1]");
      ++runs.back();
      ++index;
    }
    return runs;
  }

  template <typename... Pieces>
  [[nodiscard]] Error failure(const Pieces &...cause) const {
    return Error(ErrorKind::InvalidArgument, place, ": ", cause...);
  }

  const Json object;
  const std::string &place;
  size_t count = 0;
};

void addSequences(TokenIdsFile &file, const Tokens &tokens, const std::vector<int64_t> &lengths,
                  int64_t line) {
  int64_t first = 0;
  for (const int64_t length : lengths) {
    const auto cut = [&](const std::vector<int32_t> &all) {
      return std::vector(all.begin() + first, all.begin() + first + length);
    };
    file.sequences.push_back({cut(tokens.ids), cut(tokens.labels)});
    file.lengths.entries.push_back({length, line});
    first += length;
  }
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
    if (!cells.starts_with('{')) {
      const std::vector<int32_t> ids = parseIds(cells, place, vocabulary);
      addSequences(file, {ids, ids}, {std::ssize(ids)}, line);
      continue;
    }
    const Record record(cells, place);
    const Tokens tokens = record.tokens(vocabulary);
    addSequences(file, tokens, record.lengths(), line);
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
