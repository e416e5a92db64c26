#pragma once

#include "harness/Batch.h"
#include "harness/Targets.h"
#include "harness/backend/Backend.h"

namespace tpo::harness {

/// Has the reference round what it stores, twice as coarsely as an unsharded run in `dtype` would.
/// Rare events, such as a value that crosses the kink of a ReLU, then show in a few samples.
struct Rounding {
  plan::DType dtype = plan::DType::F32;
  /// Different samples make different errors of the same size.
  int sample = 0;
};

/// The arithmetic of a graph's nodes for one batch, forwards and backwards, in dense f32. Inputs
/// and parameters are not its business.
class Operators {
public:
  /// One for each of a node's operands. Ids and labels are i32.
  using Operands = std::span<const void *const>;

  /// The batch must have tokens.
  Operators(Backend &backend, const plan::Graph &graph, const Batch &batch,
            std::optional<Rounding> rounding, const Targets &targets);

  [[nodiscard]] int64_t rowsOf(const plan::GraphNode &node) const;
  [[nodiscard]] int64_t elementsOf(const plan::GraphNode &node) const {
    return rowsOf(node) * node.columns;
  }
  /// With room for the node's value.
  [[nodiscard]] Buffer allocate(const plan::GraphNode &node) const;

  void evaluate(const plan::GraphNode &node, Operands operands, float *output) const;
  /// What the node adds to the gradient of each operand. Null for ids and labels.
  [[nodiscard]] std::vector<Buffer> differentiate(const plan::GraphNode &node, Operands operands,
                                                  const float *output,
                                                  const float *outputGrad) const;

  /// Does nothing in an exact run.
  void round(float *data, int64_t elements) const;

  /// Attention takes as many queries at a time as keep its scores near this size.
  static constexpr int64_t scoreBytes = int64_t{256} << 20;

private:
  class Attention;

  template <typename Item>
  [[nodiscard]] Buffer upload(const std::vector<Item> &items) const {
    const auto bytes = static_cast<int64_t>(items.size() * sizeof(Item));
    Buffer buffer = backend.allocate(bytes);
    backend.copy(buffer.get(), items.data(), bytes);
    return buffer;
  }
  [[nodiscard]] const plan::GraphNode &operandOf(const plan::GraphNode &node, size_t index) const {
    return graph.nodes[node.operands[index]];
  }
  [[nodiscard]] const int32_t *devicePositions() const {
    return static_cast<const int32_t *>(positions.get());
  }

  // These leave the task's output null.
  [[nodiscard]] NormTask normOf(const plan::GraphNode &node, Operands operands) const;
  [[nodiscard]] LookUpTask lookUpOf(const plan::GraphNode &node, Operands operands) const;

  /// Multiplies every token's row by a matrix. `call` has the pointers of the first row.
  void multiplyRows(Sgemm call) const;
  void rotate(const plan::GraphNode &node, const float *input, float direction,
              float *output) const;
  void attend(const plan::GraphNode &node, Operands operands, float *output) const;

  /// Runs a kernel's reference arithmetic on the host: forwards into `output`, or if that is null,
  /// backwards from `outputGrad` into `grads`.
  void runKernel(const plan::GraphNode &node, Operands operands, float *output,
                 const float *outputGrad, std::span<float *const> grads) const;

  // These take one zeroed gradient for each operand.
  void differentiateLinear(const plan::GraphNode &node, Operands operands, const float *outputGrad,
                           std::span<float *const> grads) const;
  void differentiateNorm(const plan::GraphNode &node, Operands operands, const float *outputGrad,
                         std::span<float *const> grads) const;
  void differentiateAttention(const plan::GraphNode &node, Operands operands, const float *output,
                              const float *outputGrad, std::span<float *const> grads) const;

  Backend &backend;
  const plan::Graph &graph;
  int64_t tokens;
  std::optional<Rounding> rounding;
  const Targets &targets;
  std::vector<int32_t> hostPositions;
  Buffer positions;
};

inline const float *floats(const void *data) { return static_cast<const float *>(data); }
inline float *floats(const Buffer &buffer) { return static_cast<float *>(buffer.get()); }

} // namespace tpo::harness
