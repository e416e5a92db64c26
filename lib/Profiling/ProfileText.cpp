#include "tpo/Profiling/ProfileText.h"

#include "plan/Plan.h"

#include <cmath>
#include <iomanip>
#include <sstream>

namespace tpo::profile {
namespace {

struct Entry {
  const char *key;
  double value;
};

void writeSection(std::ostream &out, const char *name, const char *source,
                  std::initializer_list<Entry> entries) {
  out << "\n# " << source << '\n' << name << ":\n";
  for (const auto &[key, value] : entries)
    out << "  " << key << ": " << std::round(value * 1e3) / 1e3 << '\n';
}

void writeAlgorithms(std::ostream &out, const std::vector<TimedGemmChoice> &choices) {
  if (choices.empty())
    return;
  out << "  # [kind, input columns, output columns, least rows, most rows, algorithm, "
         "share of the\n"
         "  # time that cuBLASLt's first choice takes]\n"
         "  algorithms:\n";
  for (const auto &[choice, timeShare] : choices)
    out << "    - [" << plan::toString(choice.kind) << ", " << choice.inputColumns << ", "
        << choice.outputColumns << ", " << choice.leastRows << ", " << choice.mostRows << ", "
        << choice.algorithm << ", " << std::round(timeShare * 1e3) / 1e3 << "]\n";
}

} // namespace

std::string profileText(const Cluster &base, const Cluster &fitted, const Measurements &measured) {
  const SyncCosts &sync = fitted.sync;
  const HostCosts &host = fitted.host;
  std::ostringstream out;
  out << "# " << measured.gpu.name << ", by tpo-profile. What is not here comes from the base.\n"
      << "version: 1\nbase: " << base.name << '\n';
  writeSection(out, "gpu", "As the driver reports them",
               {{"sms", static_cast<double>(fitted.multiprocessors)},
                {"memory_gib", static_cast<double>(fitted.memoryBytes) / (1 << 30)},
                {"memory_gb_per_s", fitted.memoryGigabytesPerSecond}});
  writeSection(out, "gemm", "Fitted, under sustained load",
               {{"tflops", fitted.gemm.teraflops},
                {"launch_us", fitted.gemm.launchMicros},
                {"wave_us", fitted.gemm.waveMicros}});
  writeAlgorithms(out, fitted.gemm.choices);
  if (fitted.fused.isAvailable)
    writeSection(out, "fused", "Fitted, under sustained load",
                 {{"tflops", fitted.fused.teraflops},
                  {"chain_tflops", fitted.fused.multiGemmTeraflops},
                  {"host_us", fitted.fused.hostMicros}});
  else if (base.fused.isAvailable)
    out << "\n# Unlike the base's, this GPU is not a Hopper.\nfused: {available: false}\n";
  writeSection(out, "kernel", "Fitted, under sustained load",
               {{"memory_efficiency", fitted.kernel.memoryEfficiency},
                {"launch_us", fitted.kernel.launchMicros}});
  writeSection(out, "sync", "Measured within one GPU",
               {{"event_us", sync.eventMicros},
                {"signal_us", sync.signalMicros},
                {"signal_per_peer_us", sync.signalPerPeerMicros},
                {"wait_us", sync.waitMicros},
                {"wait_per_peer_us", sync.waitPerPeerMicros}});
  writeSection(out, "host", "Measured",
               {{"gemm_us", host.gemmMicros},
                {"kernel_us", host.kernelMicros},
                {"event_record_us", host.eventRecordMicros},
                {"event_wait_us", host.eventWaitMicros},
                {"send_us", host.sendMicros},
                {"per_copy_us", host.perCopyMicros},
                {"signal_us", host.signalMicros},
                {"wait_us", host.waitMicros},
                {"collective_us", host.collectiveMicros}});
  if (!measured.peerCopies.empty())
    writeSection(out, "peer_copy", "Measured between two GPUs",
                 {{"gb_per_s", fitted.peerCopy.gigabytesPerSecond},
                  {"latency_us", fitted.peerCopy.latencyMicros}});
  if (fitted.topology.curves.empty() && !base.topology.curves.empty())
    out << "\n# The base's curves are for another link, so collectives follow peer_copy.\n"
           "collectives: {}\n";
  return out.str();
}

} // namespace tpo::profile
