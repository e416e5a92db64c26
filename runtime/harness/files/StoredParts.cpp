#include "harness/files/StoredParts.h"

#include "support/Error.h"

namespace tpo::harness {
namespace {

struct ExpertNames {
  /// The layer's module that holds the router and the experts.
  std::string_view module;
  std::string_view gate;
  std::string_view up;
  std::string_view down;
};

constexpr ExpertNames qwenNames{"mlp", "gate_proj", "up_proj", "down_proj"};
constexpr ExpertNames mixtralNames{"block_sparse_moe", "w1", "w3", "w2"};

/// What comes before `ending`, if the name has that.
std::optional<std::string_view> before(std::string_view name, std::string_view ending) {
  return name.ends_with(ending) ? std::optional(name.substr(0, name.size() - ending.size()))
                                : std::nullopt;
}

StoredParts matricesOf(const Parameter &parameter, std::string_view layer, const ExpertNames &names,
                       bool isGateUp) {
  const std::vector matrices =
      isGateUp ? std::vector{names.gate, names.up} : std::vector{names.down};
  StoredParts parts;
  for (int64_t expert = 0; expert < parameter.rows.size / parameter.rows.unit; ++expert)
    for (const std::string_view matrix : matrices)
      parts.push_back({concat(layer, names.module, ".experts.", expert, ".", matrix, ".weight"),
                       {parameter.rows.unit / std::ssize(matrices), parameter.columns.size}});
  return parts;
}

} // namespace

std::vector<StoredParts> waysToStore(const Parameter &parameter) {
  const std::string &name = parameter.source.tensor;
  const plan::Extent rows = parameter.rows;
  std::vector<StoredParts> ways{{StoredPart{name, parameter.storedShape()}}};
  if (parameter.source != plan::WeightSource{name, 0, rows.size})
    return ways;
  if (const auto layer = before(name, "mlp.gate.weight"))
    ways.push_back(
        {StoredPart{concat(*layer, mixtralNames.module, ".gate.weight"), parameter.storedShape()}});

  const auto ofGateUp = before(name, "mlp.experts.gate_up_proj");
  const auto layer = ofGateUp ? ofGateUp : before(name, "mlp.experts.down_proj");
  if (!layer || !rows.isSplit() || (ofGateUp && rows.unit % 2 != 0))
    return ways;
  ways.front().front().shape = {rows.size / rows.unit, rows.unit, parameter.columns.size};
  for (const ExpertNames &names : {qwenNames, mixtralNames})
    ways.push_back(matricesOf(parameter, *layer, names, ofGateUp.has_value()));
  return ways;
}

} // namespace tpo::harness
