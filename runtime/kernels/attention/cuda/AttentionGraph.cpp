#include "kernels/attention/cuda/AttentionGraph.h"

#include <cudnn_frontend.h>
#include <functional>
#include <map>
#include <mutex>

namespace tpo::runtime::cuda {
namespace {

namespace fe = cudnn_frontend;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;
using Subgraph = std::shared_ptr<fe::graph::Graph>;
namespace modifiers = fe::graph::attn::score_modifiers;

constexpr int64_t firstTensorUid = 1;
constexpr int64_t firstOffsetUid = 11;
constexpr int64_t queryLengthsUid = 21;
constexpr int64_t keyLengthsUid = 22;

/// A query sees the keys that are fewer than `left` positions before it, and at most `right` after.
struct Band {
  explicit Band(const AttentionGraph::Shape &shape) {
    const int64_t window = shape.scores.window;
    if (window > 0 && window < shape.length)
      left = window;
    if (shape.scores.isCausal)
      right = 0;
    else if (left)
      right = window - 1;
  }

  std::optional<int64_t> left;
  std::optional<int64_t> right;
};

class FrontendGraph final : public AttentionGraph {
public:
  FrontendGraph(cudnnHandle_t handle, const Shape &shape) : shape(shape) {
    graph
        .set_io_data_type(shape.dtype == plan::DType::F16 ? fe::DataType_t::HALF
                                                          : fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    if (shape.readsLengths()) {
      queryLengths = indices(queryLengthsUid, shape.sequences, fe::DataType_t::INT32);
      keyLengths = indices(keyLengthsUid, shape.sequences, fe::DataType_t::INT32);
    }
    if (shape.scores.softCap != 0)
      cap = std::make_shared<fe::graph::Tensor_attributes>(shape.scores.softCap);

    shape.isBackward() ? addBackward() : addForward();
    if (fe::error_t status = graph.build(handle, {fe::HeurMode_t::A}); status.is_bad())
      throw Error(ErrorKind::Unsupported, "cuDNN cannot ",
                  shape.isBackward() ? "differentiate" : "run", " attention with ",
                  shape.queryHeads, " heads of size ", shape.headDim,
                  shape.scores.softCap != 0 ? " and a soft cap" : "",
                  shape.scores.isCausal ? "" : " and no causal mask",
                  shape.pass == Pass::DeterministicBackward ? " deterministically" : "",
                  " on this GPU (", status.get_message(), "); run this plan on the CPU");
  }

  [[nodiscard]] int64_t workspaceBytes() const override { return graph.get_workspace_size(); }

  void launch(cudnnHandle_t handle, const Operands &operands, void *workspace) override {
    std::unordered_map<int64_t, void *> pointers;
    for (int operand = 0; operand < shape.operandCount(); ++operand) {
      pointers[firstTensorUid + operand] = operands.tensors[operand];
      if (shape.hasOffsets(operand))
        pointers[firstOffsetUid + operand] = operands.offsets[operand];
    }
    if (shape.readsLengths()) {
      pointers[queryLengthsUid] = operands.queryLengths;
      pointers[keyLengthsUid] = operands.keyLengths;
    }
    // cuDNN does not promise that two threads can execute one plan at once.
    const std::scoped_lock lock(mutex);
    if (fe::error_t status = graph.execute(handle, pointers, workspace); status.is_bad())
      throw Error(ErrorKind::Device, "cuDNN could not run attention: ", status.get_message());
  }

private:
  Tensor indices(int64_t uid, int64_t count, fe::DataType_t type) {
    return graph.tensor(fe::graph::Tensor_attributes()
                            .set_uid(uid)
                            .set_dim({count, 1, 1, 1})
                            .set_stride({1, 1, 1, 1})
                            .set_data_type(type));
  }

  void describe(fe::graph::Tensor_attributes &tensor, Operand operand) {
    const int64_t heads = isByKey(operand) ? shape.keyHeads : shape.queryHeads;
    const int64_t width = operand == Stats ? 1 : shape.headDim;
    const int64_t pitch = shape.pitches[operand];
    tensor.set_uid(firstTensorUid + operand)
        .set_dim({shape.sequences, heads, shape.length, width})
        .set_stride({shape.length * pitch, width, pitch, 1});
    if (operand == Stats)
      tensor.set_data_type(fe::DataType_t::FLOAT);
    if (operand == Stats && !shape.hasOffsets(Stats))
      tensor.set_stride({heads * shape.length, shape.length, 1, 1});
    if (shape.hasOffsets(operand))
      tensor.set_ragged_offset(
          indices(firstOffsetUid + operand, shape.sequences + 1, fe::DataType_t::INT64));
  }

  Tensor input(Operand operand) {
    fe::graph::Tensor_attributes tensor;
    describe(tensor, operand);
    return graph.tensor(tensor);
  }

  void output(const Tensor &tensor, Operand operand) {
    describe(tensor->set_output(true), operand);
  }

  [[nodiscard]] fe::DiagonalAlignment_t alignment() const {
    return shape.isBottomRight ? fe::DiagonalAlignment_t::BOTTOM_RIGHT
                               : fe::DiagonalAlignment_t::TOP_LEFT;
  }

  /// The frontend takes no mask of its own beside a score modifier, so this one applies them, with
  /// the nodes that the frontend would have added.
  Tensor capAndMask(const Subgraph &subgraph, Tensor scores) {
    scores = capping.forward(subgraph, scores, cap);
    if (shape.readsLengths())
      scores = modifiers::padding_mask(subgraph, scores, keyLengths, queryLengths);
    const Band band(shape);
    return modifiers::sliding_window_mask(subgraph, scores, alignment(), band.left, band.right,
                                          shape.length, shape.length, queryLengths, keyLengths);
  }

  template <typename Options>
  Options commonOptions() {
    Options options;
    options.set_attn_scale(shape.scores.scale);
    if (shape.readsLengths())
      options.set_seq_len_q(queryLengths).set_seq_len_kv(keyLengths);
    if (cap)
      return options.set_score_mod(std::bind_front(&FrontendGraph::capAndMask, this));

    options.set_padding_mask(shape.readsLengths()).set_diagonal_alignment(alignment());
    const Band band(shape);
    if (band.left)
      options.set_diagonal_band_left_bound(static_cast<int>(*band.left));
    if (band.right)
      options.set_diagonal_band_right_bound(static_cast<int>(*band.right));
    return options;
  }

  void addForward() {
    const bool hasStats = shape.pass == Pass::ForwardWithStats;
    auto options = commonOptions<fe::graph::SDPA_attributes>();
    options.set_generate_stats(hasStats);
    const auto [attended, stats] = graph.sdpa(input(Query), input(Key), input(Value), options);
    output(attended, Output);
    if (hasStats)
      output(stats, Stats);
  }

  void addBackward() {
    auto options = commonOptions<fe::graph::SDPA_backward_attributes>();
    options.set_deterministic_algorithm(shape.pass == Pass::DeterministicBackward);
    if (cap)
      options.set_score_mod_bprop([this](Subgraph subgraph, Tensor scoreGrads) {
        return capping.backward(std::move(subgraph), std::move(scoreGrads), cap);
      });
    // The workspace then follows the tokens, and not sequences x length. The frontend sizes it
    // rightly only for statistics that lie token by token, as these do.
    if (shape.hasOffsets(Stats))
      options.set_max_total_seq_len_q(shape.tokens).set_max_total_seq_len_kv(shape.tokens);
    const auto [queryGrad, keyGrad, valueGrad] =
        graph.sdpa_backward(input(Query), input(Key), input(Value), input(Output),
                            input(OutputGrad), input(Stats), options);
    output(queryGrad, QueryGrad);
    output(keyGrad, KeyGrad);
    output(valueGrad, ValueGrad);
  }

  Shape shape;
  fe::graph::Graph graph;
  /// Null where the shape has no use for them.
  Tensor queryLengths;
  Tensor keyLengths;
  Tensor cap;
  modifiers::Softcap capping;
  std::mutex mutex;
};

} // namespace

std::shared_ptr<AttentionGraph> AttentionGraph::get(cudnnHandle_t handle, const Shape &shape) {
  struct Entry {
    /// Held while the graph is built, which other shapes need not wait for.
    std::mutex mutex;
    std::weak_ptr<AttentionGraph> graph;
  };
  static std::mutex mutex;
  static std::map<Shape, Entry> entries;
  Entry &entry = [&]() -> Entry & {
    const std::scoped_lock lock(mutex);
    return entries[shape];
  }();
  const std::scoped_lock lock(entry.mutex);
  std::shared_ptr<AttentionGraph> graph = entry.graph.lock();
  if (!graph)
    entry.graph = graph = std::make_shared<FrontendGraph>(handle, shape);
  return graph;
}

} // namespace tpo::runtime::cuda
