// The job as it was understood, with which every report opens.
#pragma once

#include "tpo/Advisor/Job.h"

#include "llvm/Support/JSON.h"

namespace tpo {

/// A search varies the layout, so its summary has none.
enum class SummaryOf { Advice, Search };

/// The model, the job, the layout, each assumption, and what is not modelled: one a line.
std::vector<std::string> summarizeJob(const advisor::Job &job, SummaryOf report);

/// "--a 1 is not modelled" or "--a 1 and --b are not modelled"
std::string describeDoubt(llvm::ArrayRef<std::string> settings);

/// Adds `assumptions`, `not_modelled` and `cannot_tell`.
void addCaveats(llvm::json::Object &object, const advisor::Job &job, const advisor::Doubts &doubts);

} // namespace tpo
