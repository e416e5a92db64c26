#include "harness/Reference.h"

#include "cpu/Blocks.h"
#include "plan/Error.h"
#include "plan/Rotary.h"

namespace tpo::harness {
namespace {

using plan::GraphNode;
using Kind = GraphNode::Kind;
using runtime::cpu::forEachBlock;

constexpr int64_t floatBytes = sizeof(float);
/// Attention takes as many queries at a time as keep its scores near this size.
constexpr int64_t scoreBytes = int64_t{256} << 20;
constexpr int64_t maxQueryRows = 256;
/// Keeps each BLAS call well below 2^31 elements at any real width.
constexpr int64_t maxLinearRows = 8192;

/// For each node, the last node that needs it. Results are needed to the end.
std::vector<size_t> lastUses(const plan::Graph &graph) {
  std::vector<size_t> last(graph.nodes.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    last[index] = index;
    for (const int operand : graph.nodes[index].operands)
      last[operand] = index;
  }
  for (const int result : graph.results)
    last[result] = graph.nodes.size();
  return last;
}

class Interpreter {
public:
  Interpreter(Backend &backend, const plan::Graph &graph, plan::DType dtype, const Seeds &seeds,
              const Batch &batch)
      : backend(backend), graph(graph), dtype(dtype), seeds(seeds), batchNumber(batch.number),
        tokens(batch.tokens()), values(graph.nodes.size()) {
    for (const int64_t length : batch.lengths)
      for (int32_t position = 0; position < length; ++position)
        hostPositions.push_back(position);
    positions = upload(hostPositions);
  }

  std::vector<HostMatrix> run() {
    const std::vector<size_t> last = lastUses(graph);
    for (size_t index = 0; index < graph.nodes.size(); ++index) {
      const GraphNode &node = graph.nodes[index];
      if (node.kind == Kind::Parameter)
        continue;
      valueOf(static_cast<int>(index));
      // A parameter is made again for each use, so only one op's weights exist at a time.
      for (const int operand : node.operands)
        if (last[operand] == index || graph.nodes[operand].kind == Kind::Parameter)
          values[operand].reset();
      if (last[index] == index)
        values[index].reset();
    }

    std::vector<HostMatrix> results;
    for (const int result : graph.results) {
      const int64_t columns = graph.nodes[result].columns;
      results.push_back({tokens, columns, std::vector<float>(tokens * columns)});
      backend.copy(results.back().values.data(), valueOf(result), tokens * columns * floatBytes);
    }
    return results;
  }

private:
  template <typename Item>
  Buffer upload(const std::vector<Item> &items) {
    const auto bytes = static_cast<int64_t>(items.size() * sizeof(Item));
    Buffer buffer = backend.allocate(bytes);
    backend.copy(buffer.get(), items.data(), bytes);
    return buffer;
  }

  [[nodiscard]] int64_t elementsOf(const GraphNode &node) const {
    return (node.kind == Kind::Parameter ? node.rows : tokens) * node.columns;
  }
  [[nodiscard]] const GraphNode &operandOf(const GraphNode &node, size_t index) const {
    return graph.nodes[node.operands[index]];
  }
  [[nodiscard]] const int32_t *devicePositions() const {
    return static_cast<const int32_t *>(positions.get());
  }

  const float *valueOf(int index) {
    if (!values[index]) {
      const GraphNode &node = graph.nodes[index];
      std::vector<const float *> operands;
      operands.reserve(node.operands.size());
      for (const int operand : node.operands)
        operands.push_back(valueOf(operand));
      values[index] = backend.allocate(elementsOf(node) * floatBytes);
      compute(node, operands, static_cast<float *>(values[index].get()));
    }
    return static_cast<const float *>(values[index].get());
  }

  void compute(const GraphNode &node, std::span<const float *const> operands, float *output) {
    const int64_t elements = elementsOf(node);
    switch (node.kind) {
    case Kind::Input:
      fill(node, seeds.input(node.name, batchNumber), output);
      break;
    case Kind::Parameter:
      fill(node, seeds.parameter(node.name, node.columns), output);
      break;
    case Kind::Linear:
      linear(node, operands[0], operands[1], output);
      break;
    case Kind::Bias:
    case Kind::Add:
      backend.forEach(elements,
                      AddTask{operands[0], operands[1], elementsOf(operandOf(node, 1)), output});
      break;
    case Kind::RmsNorm: {
      const int64_t length = elementsOf(operandOf(node, 1));
      backend.forEach(elements / length,
                      RmsNormTask{operands[0], operands[1], length, node.epsilon, output});
      break;
    }
    case Kind::Activate:
      backend.forEach(elements, ActivateTask{node.function, operands[0],
                                             operands.size() > 1 ? operands[1] : nullptr, output});
      break;
    case Kind::Rotary: {
      const Buffer frequencies = upload(plan::rotaryFrequencies(node.rotaryBase, node.headDim));
      backend.forEach(elements / 2, RotaryTask{operands[0], node.columns, node.headDim,
                                               static_cast<const float *>(frequencies.get()),
                                               devicePositions(), output});
      break;
    }
    case Kind::Attention:
      attention(node, operands, output);
      break;
    default:
      throw Error(ErrorKind::Unsupported, "the reference cannot evaluate this model");
    }
  }

  void fill(const GraphNode &node, RandomTensor source, void *output) {
    backend.forEach(elementsOf(node), FillTask{.source = source,
                                               .columns = node.columns,
                                               .dtype = dtype,
                                               .widen = true,
                                               .data = output,
                                               .pitch = node.columns});
  }

  void linear(const GraphNode &node, const float *input, const float *weight, float *output) {
    const int64_t depth = operandOf(node, 0).columns;
    forEachBlock({0, tokens}, maxLinearRows, [&](plan::Range rows) {
      backend.sgemm({.rows = rows.count,
                     .columns = node.columns,
                     .depth = depth,
                     .left = input + (rows.begin * depth),
                     .leftPitch = depth,
                     .right = weight,
                     .rightPitch = depth,
                     .transposeRight = true,
                     .output = output + (rows.begin * node.columns),
                     .outputPitch = node.columns});
    });
  }

  /// Blocks of queries ignore sequence boundaries, and the mask restores them. Thousands of short
  /// sequences thus cost no more launches than one long one.
  void attention(const GraphNode &node, std::span<const float *const> operands, float *output) {
    const int64_t headDim = node.headDim;
    const int64_t heads = node.columns / headDim;
    const int64_t keyPitch = operandOf(node, 1).columns;
    const int64_t headsPerKey = node.columns / keyPitch;
    const int64_t lastPosition = std::ranges::max(hostPositions);
    const int64_t reach = node.window == 0 ? lastPosition : std::min(node.window - 1, lastPosition);
    const int64_t bytesPerQuery = heads * (reach + maxQueryRows) * floatBytes;
    const int64_t blockRows = std::clamp<int64_t>(scoreBytes / bytesPerQuery, 1, maxQueryRows);
    const Buffer buffer = backend.allocate(blockRows * bytesPerQuery);
    auto *scores = static_cast<float *>(buffer.get());

    forEachBlock({0, tokens}, blockRows, [&](plan::Range queries) {
      const int64_t earlier = std::min<int64_t>(hostPositions[queries.begin], reach);
      const plan::Range keys{queries.begin - earlier, queries.count + earlier};
      const auto queryAt = [&](int64_t head) {
        return (queries.begin * node.columns) + (head * headDim);
      };
      const auto keyAt = [&](int64_t head) {
        return (keys.begin * keyPitch) + (head / headsPerKey * headDim);
      };
      for (int64_t head = 0; head < heads; ++head)
        backend.sgemm({.rows = queries.count,
                       .columns = keys.count,
                       .depth = headDim,
                       .left = operands[0] + queryAt(head),
                       .leftPitch = node.columns,
                       .right = operands[1] + keyAt(head),
                       .rightPitch = keyPitch,
                       .transposeRight = true,
                       .output = scores + (head * queries.count * keys.count),
                       .outputPitch = keys.count});
      backend.forEach(heads * queries.count,
                      SoftmaxTask{scores, queries, keys, devicePositions(), reach,
                                  1 / std::sqrt(static_cast<float>(headDim))});
      for (int64_t head = 0; head < heads; ++head)
        backend.sgemm({.rows = queries.count,
                       .columns = headDim,
                       .depth = keys.count,
                       .left = scores + (head * queries.count * keys.count),
                       .leftPitch = keys.count,
                       .right = operands[2] + keyAt(head),
                       .rightPitch = keyPitch,
                       .output = output + queryAt(head),
                       .outputPitch = node.columns});
    });
  }

  Backend &backend;
  const plan::Graph &graph;
  plan::DType dtype;
  const Seeds &seeds;
  int64_t batchNumber;
  int64_t tokens;
  std::vector<int32_t> hostPositions;
  Buffer positions;
  /// Null until a node is computed, and again once nothing needs it.
  std::vector<Buffer> values;
};

} // namespace

const plan::Graph &referenceOf(const plan::Plan &plan) {
  if (!plan.reference)
    throw Error(ErrorKind::InvalidPlan, "the plan has no reference model to check against; "
                                        "compile it again with tpo compile");
  return *plan.reference;
}

std::vector<HostMatrix> runReference(Backend &backend, const plan::Graph &graph, plan::DType dtype,
                                     const Seeds &seeds, const Batch &batch) {
  if (batch.tokens() > 0)
    return Interpreter(backend, graph, dtype, seeds, batch).run();
  std::vector<HostMatrix> empty;
  empty.reserve(graph.results.size());
  for (const int result : graph.results)
    empty.push_back({0, graph.nodes[result].columns, {}});
  return empty;
}

ReferenceMemory referenceMemory(const plan::Graph &graph) {
  const std::vector<size_t> last = lastUses(graph);
  std::vector<int64_t> columnsFreedAfter(graph.nodes.size() + 1);
  int64_t largestParameter = 0;
  int64_t liveColumns = 0;
  int64_t peakColumns = 0;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const GraphNode &node = graph.nodes[index];
    if (node.kind == Kind::Parameter) {
      largestParameter = std::max(largestParameter, node.rows * node.columns);
      continue;
    }
    liveColumns += node.columns;
    columnsFreedAfter[last[index]] += node.columns;
    peakColumns = std::max(peakColumns, liveColumns);
    liveColumns -= columnsFreedAfter[index];
  }
  return {scoreBytes + (largestParameter * floatBytes), peakColumns * floatBytes};
}

} // namespace tpo::harness
