// Reads the token ids and labels that a user typed or saved.
#pragma once

#include "harness/files/Lengths.h"

namespace tpo::harness {

constexpr int64_t maxTokenIdsFileBytes = int64_t{1} << 30;

/// The tokens of one or more sequences, end to end.
struct Tokens {
  std::vector<int32_t> ids;
  /// As transformers takes them: beside their ids, not yet shifted.
  std::vector<int32_t> labels;
};

/// Reads "464,2068,7586", "464 2068 7586" or "[464, 2068, 7586]". Throws at an id outside the
/// vocabulary, naming `place` and its position. A label may also be `plan::ignoredLabel`.
std::vector<int32_t> parseIds(std::string_view text, const std::string &place, int64_t vocabulary);
std::vector<int32_t> parseLabels(std::string_view text, const std::string &place,
                                 int64_t vocabulary);

struct TokenIdsFile {
  LengthsFile lengths;
  /// One for each of those lengths.
  std::vector<Tokens> sequences;
};

/// Each line is a list of ids, or a JSON object with "input_ids", which may pack several sequences
/// and mask their loss. Throws at any key that could change the result and is not read. Without
/// labels, the ids are their own. Skips blank lines and lines that start with "# ".
TokenIdsFile parseTokenIdsFile(std::string_view text, const std::string &path, int64_t vocabulary);

/// Appends some of `tokens` to the batch's ids and labels, as one sequence. Each row's target is
/// the next row's label, and the last row has none.
void appendSequence(Batch &batch, const Tokens &tokens, plan::Range rows);

} // namespace tpo::harness
