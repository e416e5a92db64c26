#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace tpo {

/// Joins anything printable into one string.
template <typename... Pieces>
std::string concat(const Pieces &...pieces) {
  std::ostringstream text;
  (text << ... << pieces);
  return text.str();
}

enum class ErrorKind {
  InvalidArgument,
  InvalidPlan,
  Unsupported,
  OutOfMemory,
  Timeout,
  Device,
  Mismatch
};

/// A failure whose message is fit to show a user. It never crosses the C API or an MLIR frame.
class Error : public std::runtime_error {
public:
  template <typename... Pieces>
  explicit Error(ErrorKind kind, const Pieces &...pieces)
      : std::runtime_error(concat(pieces...)), errorKind(kind) {}

  [[nodiscard]] ErrorKind kind() const { return errorKind; }

private:
  ErrorKind errorKind;
};

} // namespace tpo
