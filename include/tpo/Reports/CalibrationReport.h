// What `tpo calibrate` says: the tests beside what the base and the fitted profile predict.
#pragma once

#include "tpo/Profiling/LinkFit.h"

#include "llvm/Support/JSON.h"

namespace tpo {

/// `profilePath` is empty if the profile was not written.
void printCalibration(llvm::raw_ostream &out, const profile::LinkFit &fit,
                      const std::string &profilePath);
llvm::json::Object calibrationToJson(const profile::LinkFit &fit);

} // namespace tpo
