#include "harness/files/Text.h"

#include "support/Error.h"

#include <algorithm>
#include <cctype>

namespace tpo::harness {

std::string_view trim(std::string_view text, std::string_view padding) {
  text.remove_prefix(std::min(text.find_first_not_of(padding), text.size()));
  return text.substr(0, text.find_last_not_of(padding) + 1);
}

std::string quote(std::string_view text, size_t maxBytes) {
  std::string shown(text.substr(0, maxBytes));
  std::ranges::replace_if(shown, [](unsigned char letter) { return !std::isprint(letter); }, '?');
  return concat("'", shown, text.size() > maxBytes ? "...'" : "'");
}

std::string_view takeLine(std::string_view &text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
  return line;
}

bool isBlankOrComment(std::string_view trimmedLine) {
  return trimmedLine.empty() || trimmedLine == "#" || trimmedLine.starts_with("# ");
}

} // namespace tpo::harness
