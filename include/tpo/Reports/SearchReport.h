// What `tpo search` says: the layouts that fit, fastest first, and why others were dropped.
#pragma once

#include "tpo/Advisor/Request.h"
#include "tpo/Advisor/Search.h"

#include "llvm/Support/JSON.h"

namespace tpo {

void printSearch(llvm::raw_ostream &out, const advisor::JobRequest &request,
                 const advisor::SearchResult &result);
llvm::json::Object searchToJson(const advisor::JobRequest &request,
                                const advisor::SearchResult &result);

} // namespace tpo
