// What the readers of users' files share.
#pragma once

#include <string>
#include <string_view>

namespace tpo::harness {

std::string_view trim(std::string_view text, std::string_view padding = " \t");

/// In quotes, on one line and safe to print, whatever the file held.
std::string quote(std::string_view text, size_t maxBytes = 40);

/// Takes the first line off `text`. Lines may end in LF, CRLF or CR.
std::string_view takeLine(std::string_view &text);

/// Blank, or starts with "# ". The space tells a comment from a spreadsheet's #N/A, which stands
/// for a missing number.
bool isBlankOrComment(std::string_view trimmedLine);

} // namespace tpo::harness
