#pragma once

#include <cstdint>
#include <ranges>

namespace tpo {

/// FNV-1a over whole numbers. Unlike `std::hash`, it is the same in every build.
class Digest {
public:
  Digest &add(uint64_t number) {
    state = (state ^ number) * 0x100000001B3U;
    return *this;
  }

  template <std::ranges::sized_range Numbers>
  Digest &add(const Numbers &numbers) {
    for (const auto number : numbers)
      add(static_cast<uint64_t>(number));
    return add(std::ranges::size(numbers));
  }

  [[nodiscard]] uint64_t value() const { return state; }

private:
  uint64_t state = 0xCBF29CE484222325U;
};

} // namespace tpo
