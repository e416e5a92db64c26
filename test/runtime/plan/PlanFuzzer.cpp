// Any text is either refused, or gives a plan that stays in its buffers and survives being written.
#include "plan/json/PlanJson.h"
#include "runtime/plan/Bounds.h"
#include "support/Error.h"

#include <cstdlib>
#include <random>

using namespace tpo::plan;

// NOLINTBEGIN(readability-identifier-naming): libFuzzer chooses the names.
extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t maxSize);

/// Random bytes seldom get past the JSON parser, so most mutations replace one number or one word
/// with another from the same text.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t maxSize,
                                          unsigned seed) {
  std::minstd_rand random(seed);
  if (size == 0 || random() % 8 == 0)
    return LLVMFuzzerMutate(data, size, maxSize);
  std::string text(data, data + size);
  const char *letters = random() % 4 == 0 ? "abcdefghijklmnopqrstuvwxyz_" : "0123456789";
  const auto pickValue = [&] {
    const size_t colon = text.find_first_of(":[,", random() % size);
    const size_t begin = std::min(text.find_first_of(letters, colon), size);
    return std::pair(begin, std::min(text.find_first_not_of(letters, begin), size) - begin);
  };
  const auto [from, fromLength] = pickValue();
  const auto [to, toLength] = pickValue();
  text.replace(to, toLength,
               random() % 16 == 0
                   ? std::to_string((uint64_t{1} << (random() % 64)) - (random() % 2))
                   : text.substr(from, fromLength));
  return text.copy(reinterpret_cast<char *>(data), maxSize);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Plan plan;
  try {
    plan = parsePlan(std::string(data, data + size));
  } catch (const tpo::Error &) {
    return 0;
  }
  if (!staysInBuffers(plan) || parsePlan(toJson(plan)) != plan)
    std::abort();
  return 0;
}
// NOLINTEND(readability-identifier-naming)
