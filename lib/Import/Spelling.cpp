#include "tpo/Import/Spelling.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

using llvm::StringRef;

namespace tpo {
namespace {

/// Two edits turn a shorter key into an unrelated one, as with mlp_bias and lm_bias.
constexpr size_t longKeyLetters = 10;

/// The key's words in lower case and in one spelling each, with nothing between them.
std::string normalize(StringRef key) {
  const std::string snakeCase = llvm::convertToSnakeFromCamelCase(key);
  llvm::SmallVector<StringRef> words;
  llvm::SplitString(snakeCase, words, "_-. ");
  std::string letters;
  for (const StringRef word : words)
    letters += llvm::StringSwitch<StringRef>(word)
                   .Cases({"n", "num"}, "")
                   .Case("kv", "keyvalue")
                   .Case("attn", "attention")
                   .Case("epsilon", "eps")
                   .Case("params", "parameters")
                   .Default(word);
  return letters;
}

bool isNear(StringRef written, StringRef key) {
  const unsigned edits = written.edit_distance(key, /*AllowReplacements=*/true, 2);
  // Swapping two letters counts as two edits.
  return edits <= 1 || (edits == 2 && (key.size() >= longKeyLetters ||
                                       std::ranges::is_permutation(written, key)));
}

} // namespace

bool isMisspellingOf(StringRef written, StringRef key) {
  // Each is one letter from another key, and has a meaning of its own.
  if (llvm::is_contained({"type", "head_dim", "v_head_dim", "qk_nope_head_dim", "qk_rope_head_dim"},
                         written))
    return false;
  return written.edit_distance(key, /*AllowReplacements=*/true, 1) == 1 ||
         isNear(normalize(written), normalize(key));
}

} // namespace tpo
