#pragma once

#include "runtime/SkipWithoutGpu.h"
#include "runtime/transport/Engine.h"

namespace tpo::test {

/// A test whose parameter is a tuple that starts with a link.
template <typename... More>
class TransportTest : public testing::TestWithParam<std::tuple<Link, More...>> {
protected:
  void SetUp() override {
    if (deviceOf(link) == TPO_DEVICE_CUDA && !hasGpu())
      skipWithoutGpu("there is no usable GPU");
  }

  const Link link = std::get<0>(this->GetParam());
};

inline const auto everyLink = testing::Values(Link::SharedMemory, Link::CudaIpc, Link::Nccl);
inline const auto gpuLinks = testing::Values(Link::CudaIpc, Link::Nccl);

/// Before the process first uses CUDA.
inline void limitConnections(int count) {
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", std::to_string(count).c_str(), 1);
}

/// Such as "cuda_ipc_4_32".
inline const auto nameOfCase = [](const auto &info) {
  return std::apply(
      [](Link link, const auto &...more) {
        return (nameOf(link) + ... + ("_" + testing::PrintToString(more)));
      },
      info.param);
};

} // namespace tpo::test
