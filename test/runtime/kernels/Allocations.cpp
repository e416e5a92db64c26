#include "runtime/kernels/Allocations.h"

#include <cstdlib>
#include <new>

static thread_local int64_t allocations = 0;

int64_t tpo::test::allocationCount() { return allocations; }

void *operator new(size_t bytes) {
  ++allocations;
  if (void *memory = std::malloc(bytes == 0 ? 1 : bytes))
    return memory;
  throw std::bad_alloc();
}
void operator delete(void *memory) noexcept { std::free(memory); }
void operator delete(void *memory, size_t /*bytes*/) noexcept { std::free(memory); }
