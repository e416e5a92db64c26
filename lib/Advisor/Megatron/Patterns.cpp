#include "Patterns.h"

#include "llvm/ADT/StringExtras.h"

#include <vector>

namespace tpo::advisor {

std::optional<std::string> expandPattern(llvm::StringRef text) {
  constexpr size_t maxLetters = 1 << 14;
  std::string letters;
  std::vector<size_t> openGroups;
  // Where the letter or group that a `*` would repeat begins.
  size_t lastItem = 0;
  while (!text.empty()) {
    const char next = text.front();
    text = text.drop_front();
    if (next == '(' || next == '[') {
      openGroups.push_back(letters.size());
    } else if ((next == ')' || next == ']') && !openGroups.empty()) {
      lastItem = openGroups.back();
      openGroups.pop_back();
    } else if (next == '*') {
      size_t times = 0;
      text = text.ltrim();
      if (text.consumeInteger(10, times) || times > maxLetters || lastItem > letters.size() ||
          (!openGroups.empty() && openGroups.back() > lastItem))
        return std::nullopt;
      const std::string item = letters.substr(lastItem);
      letters.resize(lastItem);
      for (; times > 0 && letters.size() <= maxLetters; --times)
        letters += item;
    } else if (llvm::isAlnum(next) || next == '|') {
      lastItem = letters.size();
      letters += next;
    } else if (!llvm::StringRef("+, '\"").contains(next)) {
      return std::nullopt;
    }
    if (letters.size() > maxLetters)
      return std::nullopt;
  }
  return openGroups.empty() ? std::optional(letters) : std::nullopt;
}

} // namespace tpo::advisor
