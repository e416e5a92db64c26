// One layer of a deep model, attention included, on the paced link as profiled and on the harsh
// one.
#include "bench/PlainRegion.h"
#include "bench/ranks/PacedLink.h"
#include "kernels/gemm/AdaptedGemm.h"
#include "plan/Window.h"
#include "plan/flow/Flow.h"
#include "tpo/Simulator/Simulator.h"

namespace tpo::bench {
namespace {

constexpr int layersPerLaunch = 4;
constexpr std::array<const char *, 2> linkNames{"nominal", "harsh"};

Timing predict(const Cluster &cluster, const plan::Plan &layer, std::span<const int64_t> lengths,
               int64_t tokens) {
  std::vector<int32_t> starts{0};
  for (const int64_t length : lengths)
    starts.push_back(starts.back() + static_cast<int32_t>(length));
  const plan::Plan &program = programFor(layer, tokens);
  Timing total;
  for (const plan::Function &function : program.functions) {
    const Timing each =
        simulateFunction(cluster, program, function, plan::evenShards(tokens, layer.tp), starts);
    total.deviceMicros += each.deviceMicros;
    total.hostMicros += each.hostMicros;
    total.computeMicros += each.computeMicros;
    total.transferMicros += each.transferMicros;
  }
  total.micros = std::max(total.deviceMicros, total.hostMicros);
  return total;
}

class LayerBench {
public:
  explicit LayerBench(const Request &request)
      : request(request), backend(harness::createBackend(TPO_DEVICE_CUDA)),
        link(*backend, request.cluster) {
    for (const auto &[name, path] : request.plans) {
      regions[name] = link.connect(loadRegion(path, layersPerLaunch, Span::Layer));
      if (std::optional<plan::Plan> flow = loadFlowingLayer(path, layersPerLaunch))
        flows[name] = link.connect(std::move(*flow));
    }
    computeOnly = createComputeOnlyRank(*backend, regions.at("serial")->region);
    attention =
        createComputeOnlyRank(*backend, std::make_shared<const plan::Plan>(loadRegion(
                                            request.plans.at("serial"), 1, Span::Attention)));
  }

  void addRows(int64_t tokens, Json &rows) {
    const std::vector<int64_t> lengths = lengthsFor(request, tokens);
    const auto ranks = ranksFor(tokens);
    Stopwatch stopwatch(static_cast<cudaStream_t>(backend->stream()));
    for (const auto &[name, rank] : ranks) {
      rank->prepare(lengths);
      for (const bool isHarsh : {false, true})
        if (!isHarsh || name != "serial")
          stopwatch.add(
              trialOf(name, isHarsh),
              [this, isHarsh, &rank = *rank] {
                link.setHarsh(isHarsh);
                rank.launch();
              },
              layersPerLaunch);
    }
    computeOnly->prepare(lengths);
    attention->prepare(lengths);
    stopwatch.add("compute", [&] { computeOnly->launch(); }, layersPerLaunch);
    std::optional<PlainRegion> plain;
    if (PlainRegion::isDecoder(*computeOnly->region)) {
      plain.emplace(*backend, *computeOnly->region, tokens);
      stopwatch.add(
          "plain",
          [&] {
            for (int layer = 0; layer < layersPerLaunch; ++layer) {
              plain->enqueue();
              attention->launch();
            }
          },
          layersPerLaunch);
    }

    const auto times = link.run(stopwatch, request.rounds);
    for (const auto &[name, rank] : ranks)
      if (name == "auto")
        rank->requireFiniteOutputs();
    // The baseline runs adapters inside their GEMMs too, so an epilogue saves no more beside them.
    if (plain && !launchesOf(kernels::adaptedGemm, computeOnly->region->functions[0]).empty())
      plain.emplace(*backend, *computeOnly->region, tokens, /*keepsAdapters=*/false);
    const double epilogueMicros = plain ? plain->timeEpilogueSaving(request.rounds) : 0;
    for (const bool isHarsh : {false, true}) {
      Json row = rowOf(times, isHarsh, lengths, tokens);
      if (plain)
        row.update(
            {{"plain_compute_us", times.at("plain").micros}, {"epilogue_us", epilogueMicros}});
      row.update(link.rates());
      rows.push_back(row);
    }
  }

private:
  /// The program of each plan that the executor would pick.
  [[nodiscard]] std::map<std::string, MirroredRank *> ranksFor(int64_t tokens) const {
    std::map<std::string, MirroredRank *> ranks;
    for (const auto &[name, rank] : regions)
      ranks[name] = rank.get();
    for (const auto &[name, rank] : flows)
      if (programFor(*rank->region, tokens).isFlowing)
        ranks[name] = rank.get();
    return ranks;
  }

  /// The harsh link leaves NCCL's times as they are.
  static std::string trialOf(const std::string &name, bool isHarsh) {
    return concat(name, " on ", linkNames[isHarsh && name != "serial" ? 1 : 0]);
  }

  [[nodiscard]] Json rowOf(const std::map<std::string, Measurement> &times, bool isHarsh,
                           const std::vector<int64_t> &lengths, int64_t tokens) const {
    const Cluster cluster = isHarsh ? request.cluster.withHarshLink() : request.cluster;
    Json row = {{"tokens", tokens},
                {"link", linkNames[isHarsh ? 1 : 0]},
                {"lengths", lengths},
                {"compute_us", times.at("compute").micros}};
    for (const auto &[name, rank] : ranksFor(tokens)) {
      const Measurement measured = times.at(trialOf(name, isHarsh));
      const Timing predicted = predict(cluster, *rank->region, lengths, tokens);
      row["measured_us"][name] = measured.micros;
      row["predicted_us"][name] = predicted.micros;
      row["schedule"][name] = describeSchedule(*rank->region, tokens);
      if (name == "auto") {
        row["host_us"] = measured.hostMicros;
        row["predicted_host_us"] = predicted.hostMicros;
      } else if (name == "serial") {
        row["predicted_compute_us"] = predicted.computeMicros;
        row["transfer_us"] = predicted.transferMicros;
      }
    }
    return row;
  }

  const Request &request;
  const std::unique_ptr<harness::Backend> backend;
  PacedLink link;
  MirroredRanks regions;
  MirroredRanks flows;
  std::unique_ptr<MirroredRank> computeOnly;
  /// Bare cuDNN calls.
  std::unique_ptr<MirroredRank> attention;
};

} // namespace

Json timeWholeLayers(const Request &request) {
  LayerBench bench(request);
  Json rows = Json::array();
  for (const int64_t tokens : request.tokens)
    bench.addRows(tokens, rows);
  return rows;
}

} // namespace tpo::bench
