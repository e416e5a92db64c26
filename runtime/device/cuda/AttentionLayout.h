#pragma once

#include "device/cuda/CudaSupport.h"
#include "plan/Enums.h"

#include <cstdlib>
#include <cudnn.h>

namespace tpo::runtime::cuda {

enum class AttentionLayout {
  /// cuDNN reads the packed sequences where they are.
  Packed,
  /// The same with the kernels that cuDNN has for other GPUs than Hopper and Blackwell, from 9.18.1
  /// on. Whatever it refuses to run that way is staged.
  Portable,
  /// Each sequence is copied out, padded to a power of two, and run alone.
  Staged,
};
constexpr auto namesOf(AttentionLayout /*tag*/) {
  return std::array{"packed", "portable", "staged"};
}

/// For the current device, unless TPO_ATTENTION_LAYOUT names one.
inline AttentionLayout bestAttentionLayout() {
  constexpr size_t firstCudnnWithPortablePacking = 91801;
  if (const char *name = std::getenv("TPO_ATTENTION_LAYOUT"); name != nullptr && *name != '\0') {
    if (const auto layout = plan::fromString<AttentionLayout>(name))
      return *layout;
    throw Error(ErrorKind::InvalidArgument, "TPO_ATTENTION_LAYOUT is '", name,
                "'; use packed, portable or staged, or unset it");
  }
  const int major = currentDeviceAttribute(cudaDevAttrComputeCapabilityMajor);
  if (major == 9 || major == 10)
    return AttentionLayout::Packed;
  return cudnnGetVersion() >= firstCudnnWithPortablePacking ? AttentionLayout::Portable
                                                            : AttentionLayout::Staged;
}

} // namespace tpo::runtime::cuda
