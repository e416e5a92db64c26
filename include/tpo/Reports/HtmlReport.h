#pragma once

#include "tpo/Reports/AdviceReport.h"

namespace tpo::html {

/// One page that needs no other file and no network: the verdict, a layer's timeline with and
/// without overlap, gain against tokens, and time and memory by kind.
std::string writeReport(const AdviceReport &report, advisor::Estimator &estimator);

} // namespace tpo::html
