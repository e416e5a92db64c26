#pragma once

#include <cstdint>

namespace tpo::test {

/// How often this thread has called `operator new`.
int64_t allocationCount();

} // namespace tpo::test
