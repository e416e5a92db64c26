#pragma once

#include <functional>
#include <map>
#include <memory>
#include <typeindex>
#include <vector>

namespace tpo::runtime {

/// What the launches of one plan share, such as a library's handle and its workspace.
class SharedResources {
public:
  /// The one object of this type. The first caller's arguments make it.
  template <typename Resource, typename... Settings>
  Resource &get(const Settings &...settings) {
    std::shared_ptr<void> &slot = resources[typeid(Resource)];
    if (!slot) {
      const auto made = std::make_shared<Resource>(settings...);
      slot = made;
      if constexpr (requires { made->allocatedBytes(); })
        sizes.emplace_back([made] { return made->allocatedBytes(); });
    }
    return *static_cast<Resource *>(slot.get());
  }

  [[nodiscard]] int64_t allocatedBytes() const {
    int64_t bytes = 0;
    for (const auto &size : sizes)
      bytes += size();
    return bytes;
  }

private:
  std::map<std::type_index, std::shared_ptr<void>> resources;
  std::vector<std::function<int64_t()>> sizes;
};

} // namespace tpo::runtime
