#include "tpo/Import/Spelling.h"

#include <gtest/gtest.h>

namespace tpo {
namespace {

std::optional<std::string> suggest(llvm::StringRef written) {
  const std::vector<std::string> names = {"llama-3-8b", "llama-3-70b", "mixtral-8x7b"};
  return findClosestName(written, names);
}

TEST(ClosestName, ForgivesSlipsCaseAndSeparators) {
  EXPECT_EQ(suggest("lama-3-70b"), "llama-3-70b");
  EXPECT_EQ(suggest("LLAMA3_7OB"), "llama-3-70b");
}

TEST(ClosestName, CompletesAShortenedName) { EXPECT_EQ(suggest("mix"), "mixtral-8x7b"); }

TEST(ClosestName, OffersNothingUnrelated) {
  EXPECT_EQ(suggest("bert-base"), std::nullopt);
  EXPECT_EQ(suggest(""), std::nullopt);
}

} // namespace
} // namespace tpo
