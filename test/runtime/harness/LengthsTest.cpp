#include "harness/files/Lengths.h"

#include "runtime/plan/Example.h"

namespace tpo::harness {
namespace {

using plan::example::errorOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Batches = std::vector<std::vector<int64_t>>;

Batches pack(std::string_view text, int64_t capacity = 1000, int64_t maxBatches = 100,
             bool truncate = false) {
  Batches lengths;
  for (const Batch &batch : packLengths(parseLengths(text, "f"), capacity, maxBatches, truncate))
    lengths.push_back(batch.lengths);
  return lengths;
}

TEST(Lengths, ReadsUntidyFilesLikeCleanOnes) {
  for (const char *text :
       {"7\n300\n", "7\r\n300", "7\r300\r", "\n 7\t\n\n300 \n\n", "tokens\n7\n300",
        "# note\n\"p50 length\"\n\"7\",\n300.0\n,,\n", "7.000000000000000000e+00\n3e2",
        "[7,\n 300]", "[  7 300]", "[np.int64(7), np.int64(300)]", ",0\n0,7\n1,300",
        "Batch 1\n\nid\tsize\n5\t7\n6\t300"})
    EXPECT_EQ(pack(text), (Batches{{7, 300}})) << text;
}

TEST(Lengths, NamesTheLineAndTheValue) {
  const std::pair<const char *, const char *> cases[] = {
      {"7\r\n\r\n-3", "line 3: '-3' is negative"},
      {"7\nmany", "line 2: 'many' is not a whole number"},
      {"12x\n7", "line 1: '12x' is not a whole number"},
      {"7\n#N/A", "line 2: '#N/A' is not a whole number"},
      {"1,024", "line 1: '1,024' is not a whole number"},
      {"1.000", "line 1: '1.000' is not a whole number"},
      {"7\n\x1b[0m", "line 2: '?[0m' is not"},
      {"99999999999999999999", "is over the limit of 2147483648"},
      {"[7 ... 300]", "line 1: '...' is not a whole number"},
      {"[7, 300", "opens a list and never closes it"},
      {"[[7], [300]]", "line 1: '[7' is not a whole number"},
      {"id,length\n1,1,024", "line 2: it has 3 cells, but the header has 2"},
      {"id,length\na,\nb,7", "line 2: '' is not a whole number"},
      {"tokens\n\n", "holds no lengths"}};
  for (const auto &entry : cases)
    EXPECT_THAT(errorOf([&] { pack(entry.first); }), HasSubstr(entry.second));
}

TEST(Lengths, SkipsAHeaderButNotABadFirstLength) {
  for (const std::string header : {"length", "n", "col1", "Unnamed: 0", "#tokens", "nanos"})
    EXPECT_EQ(pack(header + "\n7"), (Batches{{7}})) << header;
  for (const std::string value : {"NaN", "nan", "inf", "None", "#N/A", "#REF!", "O12", "lO0", "x5"})
    EXPECT_THAT(errorOf([&] { pack(value + "\n7"); }),
                HasSubstr("line 1: '" + value + "' is not a whole number"));
}

TEST(Lengths, RefusesALoneColumnOfIds) {
  for (const std::string header : {"id", "ID", "index", "doc_id"})
    EXPECT_THAT(errorOf([&] { pack(header + "\n1\n2"); }),
                HasSubstr("has only the column '" + header + "'"));
}

TEST(Lengths, PacksInOrder) {
  EXPECT_EQ(pack("4\n6\n0\n1\n10\n3", 10), (Batches{{4, 6, 0}, {1}, {10}, {3}}));
  EXPECT_EQ(pack("4\n6\n0\n1\n10\n3", 10, 2), (Batches{{4, 6, 0}, {1}}));
}

TEST(Lengths, RefusesOrCutsALongSequenceThatIsReached) {
  EXPECT_THAT(errorOf([] { pack("4\n11", 10); }),
              HasSubstr("line 2: a sequence of 11 tokens is over the plan's capacity of 10"));
  EXPECT_EQ(pack("4\n11", 10, 2, /*truncate=*/true), (Batches{{4}, {10}}));
  EXPECT_EQ(pack("4\n11", 10, 1), (Batches{{4}}));
}

TEST(Lengths, ReadsAList) {
  EXPECT_THAT(parseCounts("7, 0,010", "--lengths"), ElementsAre(7, 0, 10));
  EXPECT_THAT(parseCounts("16k,2K", "--lengths"), ElementsAre(16384, 2048));
  EXPECT_THAT(errorOf([] { parseCounts("7,,3", "--shards"); }),
              HasSubstr("--shards: '' is not a whole number"));
}

} // namespace
} // namespace tpo::harness
