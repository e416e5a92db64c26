#pragma once

#include "tpo/Import/ModelSpec.h"

#include "llvm/ADT/StringRef.h"

namespace tpo {

/// `name` may differ in case and separators, and be spelled as on the Hugging Face Hub, as in
/// "meta-llama/Meta-Llama-3-8B-Instruct".
std::optional<ModelSpec> findBuiltinModel(llvm::StringRef name);

} // namespace tpo
