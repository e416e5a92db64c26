#include "bench/PlainRegion.h"
#include "bench/ranks/PacedLink.h"

namespace tpo::bench {

Json timePacedRegions(const Request &request) {
  constexpr int calls = PacedLink::callsPerLaunch;
  const auto backend = harness::createBackend(TPO_DEVICE_CUDA);
  PacedLink link(*backend, request.cluster);
  const MirroredRanks ranks = link.connect(request.plans);
  const auto serial = ranks.at("serial")->region;
  const auto computeOnly = createComputeOnlyRank(*backend, serial);

  Json rows = Json::array();
  for (const int64_t tokens : request.tokens) {
    const PlainRegion plain(*backend, *serial, tokens);
    Stopwatch stopwatch(static_cast<cudaStream_t>(backend->stream()));
    const auto add = [&](const std::string &name, MirroredRank &rank) {
      rank.prepare({tokens});
      stopwatch.add(name, [&rank] { rank.launch(); }, calls);
    };
    for (const auto &[strategy, rank] : ranks)
      add(strategy, *rank);
    add("compute", *computeOnly);
    stopwatch.add(
        "plain",
        [&] {
          for (int call = 0; call < calls; ++call)
            plain.enqueue();
        },
        calls);

    Json row = regionRow(request.cluster, ranks, tokens, link.run(stopwatch, request.rounds));
    row["epilogue_us"] = plain.timeEpilogueSaving(request.rounds);
    row.update(link.rates());
    rows.push_back(row);
  }
  return rows;
}

} // namespace tpo::bench
