#include "CompiledModel.h"

#include "Compiler.h"
#include "tpo/Import/HfConfig.h"

namespace tpo::advisor {
namespace {

using Piece = CompiledModel::Piece;

/// Two layers make the calls region, attention, region, attention, region, in either direction. The
/// one in the middle is what every further layer adds.
constexpr size_t middleCall = 2;
/// A fixed strategy orders its steps much alike at any size, so one schedule serves for all.
constexpr int64_t usualTokens = 8192;

llvm::ArrayRef<plan::Call> callsOf(const plan::Plan &plan, Piece piece, bool isBackward) {
  const llvm::ArrayRef<plan::Call> calls = isBackward ? plan.backwardCalls : plan.calls;
  return piece == Piece::Layer && !calls.empty() ? calls.slice(middleCall, 1) : calls;
}

} // namespace

struct CompiledModel::Graphs {
  const Graph &get(const Job &job, Piece piece, int64_t tp) {
    Graph &graph = prepared[{piece, tp}];
    if (graph)
      return graph;
    ModelSpec spec = makeStandIn(job.model);
    spec.layers.assign(2, {});
    // Only then does a graph with one end hold that end's whole table.
    spec.tiesEmbeddings = false;
    ImportOptions options;
    options.range = LayerRange{0, piece == Piece::Layer ? 2 : 0};
    options.ends =
        piece == Piece::Layer ? Ends::None : (piece == Piece::Head ? Ends::Head : Ends::Embedding);
    options.isTraining = job.mode == Mode::Train;
    options.ignoresDropout = true;
    graph = compiler.prepare(buildModel(spec, options, &compiler.context), tp, options.isTraining);
    return graph;
  }

  Compiler compiler;
  std::map<std::pair<Piece, int64_t>, Graph> prepared;
};

CompiledModel::CompiledModel(const Job &job) : job(job), graphs(std::make_unique<Graphs>()) {}

CompiledModel::~CompiledModel() = default;

llvm::ArrayRef<LayerOp> CompiledModel::workOf(const LayerSpec &layer, const Recipe &recipe) {
  const LayerSplit split{recipe.tp, layer.hasExperts ? expertTpOf(job, recipe) : 1,
                         recipe.isSequenceParallel || recipe.tp == 1};
  std::vector<LayerOp> &work = works[{layer, split.tp, split.expertTp, split.isSequenceParallel}];
  if (work.empty())
    work = describeLayer(job.model, layer, split, graphs->compiler.context);
  return work;
}

const Cluster &CompiledModel::ratesOf(const Kernels &kernels) {
  const auto [entry, isNew] = rates.try_emplace(kernels);
  if (isNew)
    entry->second = clusterUnder(job, kernels);
  return entry->second;
}

Cluster CompiledModel::ratesOf(const Request &request) {
  const Cluster &plain = ratesOf(request.kernels);
  return request.overlap == Overlap::Off
             ? plain
             : clusterUnder(plain, job.stack.costsOf(methodOf(request.overlap)));
}

const plan::Plan &CompiledModel::planOf(const Request &request) {
  Request key = request;
  if (request.overlap != Overlap::Tpo) {
    key.tokens = usualTokens;
    key.kernels = {.tp = key.kernels.tp};
  }
  if (request.overlap == Overlap::AsyncTp)
    key.overlap = Overlap::Userbuffers;
  if (const auto found = plans.find(key); found != plans.end())
    return found->second;

  const std::optional<std::string> strategy =
      key.overlap == Overlap::Off ? plan::strategies::serial
                                  : strategyOf(methodOf(key.overlap), /*gathers=*/true);
  const Cluster usual = onLinkRung(job, ratesOf(key.kernels), key.kernels.tp, key.linkRung);
  return plans[key] = graphs->compiler.schedule(graphs->get(job, key.piece, key.kernels.tp), usual,
                                                key.tokens, strategy, middleCall);
}

const PassTimes &CompiledModel::timesOf(const Request &request) {
  if (const auto found = times.find(request); found != times.end())
    return found->second;
  const plan::Plan &plan = planOf(request);
  const Cluster cluster = ratesOf(request);
  const auto time = [&](bool isBackward) {
    return timeCalls(cluster, plan, callsOf(plan, request.piece, isBackward), request.tokens);
  };
  return times[request] = {time(false), time(true)};
}

void CompiledModel::trace(const Request &request, bool isBackward, LayerTimeline &timeline) {
  const plan::Plan &plan = planOf(request);
  traceCalls(ratesOf(request), plan, callsOf(plan, request.piece, isBackward), request.tokens,
             isBackward, timeline);
}

} // namespace tpo::advisor
