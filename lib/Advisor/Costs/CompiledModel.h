// A job's model as the compiler and the simulator see it, one piece at a time.
#pragma once

#include "CallTimes.h"
#include "Rates.h"
#include "tpo/Advisor/LayerWork.h"

#include <map>
#include <memory>

namespace tpo::advisor {

/// Every result is kept, since a search asks for each thousands of times.
class CompiledModel {
public:
  /// `Layer` is the region between two attentions of the model's dense stand-in.
  enum class Piece { Layer, Embedding, Head };

  struct Request {
    Piece piece = Piece::Layer;
    Kernels kernels;
    int64_t tokens = 0;
    Overlap overlap = Overlap::Off;
    /// The links for which its schedule is chosen; see `countLinkRungs`.
    int linkRung = 0;

    auto operator<=>(const Request &) const = default;
  };

  explicit CompiledModel(const Job &job);
  ~CompiledModel();

  /// The layer's forward on one rank of the recipe, op by op.
  llvm::ArrayRef<LayerOp> workOf(const LayerSpec &layer, const Recipe &recipe);

  const PassTimes &timesOf(const Request &request);
  void trace(const Request &request, bool isBackward, LayerTimeline &timeline);

  /// The rates of the job's stack with no overlap.
  const Cluster &ratesOf(const Kernels &kernels);

private:
  struct Graphs;

  const plan::Plan &planOf(const Request &request);
  Cluster ratesOf(const Request &request);

  const Job &job;
  std::unique_ptr<Graphs> graphs;
  std::map<std::tuple<LayerSpec, int64_t, int64_t, bool>, std::vector<LayerOp>> works;
  std::map<Kernels, Cluster> rates;
  std::map<Request, plan::Plan> plans;
  std::map<Request, PassTimes> times;
};

} // namespace tpo::advisor
