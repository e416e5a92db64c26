#pragma once

#include <cstdlib>
#include <gtest/gtest.h>
#include <string_view>

namespace tpo {

/// Skips the test, or fails it under TPO_REQUIRE_GPU=1. The caller must return afterwards.
inline void skipWithoutGpu(std::string_view reason) {
  const char *required = std::getenv("TPO_REQUIRE_GPU");
  ASSERT_FALSE(required && std::string_view(required) == "1") << reason;
  GTEST_SKIP() << reason;
}

} // namespace tpo
