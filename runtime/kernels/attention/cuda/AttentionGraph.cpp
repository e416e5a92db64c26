#include "kernels/attention/cuda/AttentionGraph.h"

#include <cmath>
#include <cudnn_frontend.h>
#include <map>
#include <mutex>

namespace tpo::runtime::cuda {
namespace {

namespace fe = cudnn_frontend;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

constexpr int64_t firstTensorUid = 1;
constexpr int64_t firstOffsetUid = 11;
constexpr int64_t queryLengthsUid = 21;
constexpr int64_t keyLengthsUid = 22;

class FrontendGraph final : public AttentionGraph {
public:
  FrontendGraph(cudnnHandle_t handle, const Shape &shape) : shape(shape) {
    graph
        .set_io_data_type(shape.dtype == plan::DType::F16 ? fe::DataType_t::HALF
                                                          : fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);

    shape.isBackward() ? addBackward() : addForward();
    if (fe::error_t status = graph.build(handle, {fe::HeurMode_t::A}); status.is_bad())
      throw Error(ErrorKind::Unsupported, "cuDNN cannot ",
                  shape.isBackward() ? "differentiate" : "run", " attention with ",
                  shape.queryHeads, " heads of size ", shape.headDim,
                  shape.pass == Pass::DeterministicBackward ? " deterministically" : "",
                  " on this GPU (", status.get_message(), "); run this plan on the CPU");
  }

  [[nodiscard]] int64_t workspaceBytes() const override { return graph.get_workspace_size(); }

  void launch(cudnnHandle_t handle, const Operands &operands, void *workspace) override {
    std::unordered_map<int64_t, void *> pointers;
    for (int operand = 0; operand < shape.operandCount(); ++operand) {
      pointers[firstTensorUid + operand] = operands.tensors[operand];
      if (shape.isRagged)
        pointers[firstOffsetUid + operand] = operands.offsets[operand];
    }
    if (shape.isRagged)
      pointers[queryLengthsUid] = pointers[keyLengthsUid] = operands.lengths;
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
    const bool isKeyOrValue =
        operand == Key || operand == Value || operand == KeyGrad || operand == ValueGrad;
    const int64_t heads = isKeyOrValue ? shape.keyHeads : shape.queryHeads;
    const int64_t width = operand == Stats ? 1 : shape.headDim;
    const int64_t pitch = shape.pitches[operand];
    tensor.set_uid(firstTensorUid + operand)
        .set_dim({shape.sequences, heads, shape.length, width})
        .set_stride({shape.length * pitch, width, pitch, 1});
    if (operand == Stats)
      tensor.set_data_type(fe::DataType_t::FLOAT);
    if (operand == Stats && !shape.isRagged)
      tensor.set_stride({heads * shape.length, shape.length, 1, 1});
    if (shape.isRagged)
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

  template <typename Options>
  Options commonOptions() {
    Options options;
    options.set_attn_scale(1.0F / std::sqrt(static_cast<float>(shape.headDim)))
        .set_causal_mask(true);
    if (shape.window > 0 && shape.window < shape.length)
      options.set_diagonal_band_left_bound(static_cast<int>(shape.window));
    if (shape.isRagged)
      options.set_padding_mask(true)
          .set_seq_len_q(indices(queryLengthsUid, shape.sequences, fe::DataType_t::INT32))
          .set_seq_len_kv(indices(keyLengthsUid, shape.sequences, fe::DataType_t::INT32));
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
    // The workspace then follows the tokens, and not sequences x length. The frontend sizes it
    // rightly only for statistics that lie token by token, as these do.
    if (shape.isRagged)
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
  std::mutex mutex;
};

} // namespace

std::shared_ptr<AttentionGraph> AttentionGraph::get(cudnnHandle_t handle, const Shape &shape) {
  static std::mutex mutex;
  static std::map<Shape, std::weak_ptr<AttentionGraph>> graphs;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<AttentionGraph> graph = graphs[shape].lock();
  if (!graph)
    graphs[shape] = graph = std::make_shared<FrontendGraph>(handle, shape);
  return graph;
}

} // namespace tpo::runtime::cuda
