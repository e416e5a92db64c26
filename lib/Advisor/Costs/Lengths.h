// What the lengths of a job's documents mean for its attention and its throughput.
#pragma once

#include "tpo/Advisor/Job.h"

namespace tpo::advisor {

struct LengthShare {
  int64_t length = 0;
  /// Of all the tokens that the GPUs compute.
  double share = 0;
};

/// The lengths over which attention runs, in a few dozen classes.
std::vector<LengthShare> attentionLengths(const Job &job);

/// The share of computed tokens that belong to documents, and not to padding.
double realTokenShare(const Job &job);

} // namespace tpo::advisor
