#include "transport/nccl/Settings.h"

#include "support/Digest.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <pwd.h>
#include <unistd.h>

namespace tpo::runtime {
namespace {

/// NCCL asks the user database for the home folder, and not HOME.
std::string usersNcclFile() {
  if (const char *given = std::getenv("NCCL_CONF_FILE"); given != nullptr && *given != '\0')
    return given;
  passwd entry{};
  passwd *found = nullptr;
  std::array<char, 4096> texts{};
  getpwuid_r(getuid(), &entry, texts.data(), texts.size(), &found);
  return found ? std::string(found->pw_dir) + "/.nccl.conf" : "";
}

} // namespace

std::map<std::string, std::string> readNcclSettings() {
  std::map<std::string, std::string> settings;
  // The first to give a variable wins.
  const auto add = [&](std::string_view line) {
    if (const size_t sign = line.find('=');
        line.starts_with("NCCL_") && sign != std::string_view::npos)
      settings.emplace(line.substr(0, sign), line.substr(sign + 1));
  };
  for (char **variable = environ; variable != nullptr && *variable != nullptr; ++variable)
    add(*variable);
  for (const std::string &path : {usersNcclFile(), std::string("/etc/nccl.conf")}) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);)
      add(line);
  }
  return settings;
}

std::optional<std::string> readNcclSetting(const std::string &name) {
  auto found = readNcclSettings().extract(name);
  return found ? std::optional(std::move(found.mapped())) : std::nullopt;
}

uint64_t digestNcclSettings() {
  constexpr std::array unrelated = {"DEBUG",  "DUMP",     "COMM_ID",   "CONF_FILE",
                                    "HOSTID", "PROFILER", "INSPECTOR", "_RAS_"};
  Digest digest;
  for (const auto &setting : readNcclSettings())
    if (std::ranges::none_of(unrelated, [&](const char *word) {
          return setting.first.find(word) != std::string::npos;
        }))
      digest.add(setting.first + "=" + setting.second + "\n");
  for (const char *name : {"CUDA_DEVICE_MAX_CONNECTIONS", "CUDA_LAUNCH_BLOCKING"}) {
    const char *value = std::getenv(name);
    digest.add(std::string(value ? value : "") + "\n");
  }
  return digest.value();
}

} // namespace tpo::runtime
