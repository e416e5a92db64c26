// Ownership and error checks for the operating system's objects.
#pragma once

#include "support/Error.h"

#include <cerrno>
#include <cstdint>
#include <sys/random.h>
#include <system_error>
#include <unistd.h>
#include <utility>

namespace tpo {

/// Passes on what a system call returned, unless that is a failure.
template <typename Result>
Result checkSystem(Result result, std::string_view action) {
  if (const int code = errno; result < 0)
    throw Error(code == ENOMEM ? ErrorKind::OutOfMemory : ErrorKind::Device, "could not ", action,
                ": ", std::system_category().message(code));
  return result;
}

class Descriptor {
public:
  explicit Descriptor(int number = -1) : number(number) {}
  Descriptor(Descriptor &&other) noexcept : number(std::exchange(other.number, -1)) {}
  Descriptor &operator=(Descriptor &&other) noexcept {
    std::swap(number, other.number);
    return *this;
  }
  ~Descriptor() {
    if (*this)
      close(number);
  }

  [[nodiscard]] int get() const { return number; }
  explicit operator bool() const { return number >= 0; }

private:
  int number;
};

/// A number that nobody else can guess.
inline uint64_t randomToken() {
  uint64_t token = 0;
  checkSystem(getrandom(&token, sizeof(token), 0), "draw a random number");
  return token;
}

} // namespace tpo
