#include "ShellWords.h"

#include "llvm/ADT/StringExtras.h"

#include <array>

using llvm::StringRef;

namespace tpo::advisor {
namespace {

/// Undoes what chat programs, word processors and Windows do to a command.
std::string straighten(StringRef text) {
  static constexpr auto replacements = std::to_array<std::pair<StringRef, StringRef>>({
      {"\r\n", "\n"},
      {"\r", "\n"},
      {"\u00a0", " "},
      {"\u200b", ""},
      {"\u2013-", "--"},
      {"\u2013", "--"},
      {"\u2014", "--"},
      {"\u2018", "'"},
      {"\u2019", "'"},
      {"\u201c", "\""},
      {"\u201d", "\""},
  });
  std::string plain;
  while (!text.empty()) {
    const auto *match = llvm::find_if(
        replacements, [&](const auto &entry) { return text.starts_with(entry.first); });
    const bool isPlain = match == replacements.end();
    plain += isPlain ? text.take_front() : match->second;
    text = text.drop_front(isPlain ? 1 : match->first.size());
  }
  return plain;
}

bool isQuote(char letter) { return letter == '"' || letter == '\''; }

class Splitter {
public:
  explicit Splitter(StringRef text) : rest(text) {}

  std::vector<Word> run() && {
    while (!rest.empty()) {
      if (skipContinuation())
        continue;
      const char next = rest.front();
      if (next == '#') {
        rest = rest.drop_until([](char letter) { return letter == '\n'; });
      } else if (next == '\n' || next == ';') {
        startsStatement = true;
        take(1);
      } else if (llvm::isSpace(next) || opensList()) {
        take(1);
      } else {
        words.push_back({.line = line, .startsStatement = std::exchange(startsStatement, false)});
        words.back().text = next == ')' ? take(1).str() : readWord();
      }
    }
    return std::move(words);
  }

private:
  StringRef take(size_t count) {
    const StringRef taken = rest.take_front(count);
    rest = rest.drop_front(taken.size());
    line += static_cast<int64_t>(taken.count('\n'));
    return taken;
  }

  /// Spaces after the backslash are an error in a shell, but common in pasted text.
  bool skipContinuation() {
    if (!rest.starts_with("\\") || !rest.drop_front().ltrim(" \t").starts_with("\n"))
      return false;
    take(rest.find('\n') + 1);
    return true;
  }

  [[nodiscard]] bool opensList() const {
    return rest.starts_with("[\"--") || rest.starts_with("['--");
  }

  std::string readWord() {
    std::string text;
    int64_t openParentheses = 0;
    while (!rest.empty() && !llvm::isSpace(rest.front()) && rest.front() != ';' &&
           !skipContinuation()) {
      const char next = rest.front();
      if (next == ')' && openParentheses == 0)
        break;
      if (next == '(' && text.ends_with('=') && !text.starts_with("--"))
        return text + take(1).str();
      // An apostrophe between letters belongs to a sentence around the command.
      const bool isApostrophe = next == '\'' && !text.empty() && llvm::isAlpha(text.back());
      if (isQuote(next) && !isApostrophe) {
        text += readQuoted();
        if (rest.starts_with(",") || rest.starts_with("]")) {
          rest = rest.ltrim(",]");
          break;
        }
        continue;
      }
      openParentheses += (next == '(' ? 1 : 0) - (next == ')' ? 1 : 0);
      text += readLetter();
    }
    return text;
  }

  std::string readQuoted() {
    const int64_t firstLine = line;
    const StringRef quote = take(1);
    std::string text;
    while (!rest.consume_front(quote)) {
      if (rest.empty())
        throw errorAtLine(firstLine, "this ", quote.str(),
                          " is never closed; close it, or check that the text is not cut off");
      text += skipContinuation() ? StringRef("\n") : readLetter();
    }
    return text;
  }

  StringRef readLetter() {
    if (rest.consume_front("\\"))
      return take(1);
    return take(std::max<size_t>(measureSubstitution(rest), 1));
  }

  StringRef rest;
  int64_t line = 1;
  bool startsStatement = true;
  std::vector<Word> words;
};

} // namespace

size_t measureSubstitution(StringRef text) {
  constexpr size_t longest = 4096;
  if (!text.starts_with("${") && !text.starts_with("$("))
    return 0;
  int64_t depth = 0;
  for (size_t index = 1; index < std::min(text.size(), longest) && text[index] != '\n'; ++index) {
    if (text[index] == '{' || text[index] == '(')
      ++depth;
    else if ((text[index] == '}' || text[index] == ')') && --depth == 0)
      return index + 1;
  }
  return 0;
}

std::vector<Word> splitWords(StringRef text) {
  const std::string plain = straighten(text);
  return Splitter(plain).run();
}

} // namespace tpo::advisor
