// A job's model as the compiler and the simulator see it, one piece at a time.
#pragma once

#include "CallTimes.h"
#include "Tpo/OpWork.h"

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
    int64_t tp = 1;
    int64_t tokens = 0;
    bool isFp8 = false;
    Overlap overlap = Overlap::Off;

    auto operator<=>(const Request &) const = default;
  };

  explicit CompiledModel(const Job &job);
  ~CompiledModel();

  /// The layer's forward on one rank of the recipe, op by op.
  llvm::ArrayRef<OpWork> workOf(const LayerSpec &layer, const Recipe &recipe);

  const PassTimes &timesOf(const Request &request);
  void trace(const Request &request, bool isBackward, LayerTimeline &timeline);

  /// The rates of the job's stack with no overlap.
  const Cluster &ratesOf(int64_t tp, bool isFp8);

private:
  struct Graphs;

  const plan::Plan &planOf(const Request &request);
  Cluster ratesOf(const Request &request);

  const Job &job;
  std::unique_ptr<Graphs> graphs;
  std::map<std::tuple<int64_t, bool, int64_t, int64_t, bool>, std::vector<OpWork>> works;
  std::map<std::pair<int64_t, bool>, Cluster> rates;
  std::map<Request, plan::Plan> plans;
  std::map<Request, PassTimes> times;
};

} // namespace tpo::advisor
