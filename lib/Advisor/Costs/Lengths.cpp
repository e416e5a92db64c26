#include "Lengths.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <map>

namespace tpo::advisor {

std::vector<LengthShare> attentionLengths(const Job &job) {
  if (job.lengths.empty() || job.packing == Packing::Padded)
    return {{job.sequenceTokens, 1}};
  constexpr double classesPerDoubling = 4;
  struct Sums {
    double tokens = 0;
    double squares = 0;
  };
  std::map<int64_t, Sums> classes;
  double allTokens = 0;
  for (const int64_t whole : job.lengths) {
    const auto length = static_cast<double>(std::min(whole, job.sequenceTokens));
    // A batch for decoding holds one token of each document, however long.
    const double tokens = job.mode == Mode::Decode ? 1 : length;
    Sums &sums = classes[std::llround(classesPerDoubling * std::log2(length))];
    sums.tokens += tokens;
    sums.squares += tokens * length;
    allTokens += tokens;
  }
  // A token's cost grows with its document's length, so this mean keeps each class's total.
  std::vector<LengthShare> lengths;
  for (const Sums &sums : llvm::make_second_range(classes))
    lengths.push_back({std::llround(sums.squares / sums.tokens), sums.tokens / allTokens});
  return lengths;
}

double realTokenShare(const Job &job) {
  if (job.lengths.empty() || job.packing == Packing::Packed || job.mode == Mode::Decode)
    return 1;
  double tokens = 0;
  for (const int64_t length : job.lengths)
    tokens += static_cast<double>(std::min(length, job.sequenceTokens));
  return tokens / static_cast<double>(job.lengths.size()) / job.sequenceTokens;
}

} // namespace tpo::advisor
