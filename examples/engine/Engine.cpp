// An engine's loop, with a process for each rank: it packs waiting requests into batches of any
// size, and runs them through decoder layers. What it prints does not depend on the plan's tp.
#include "Device.h"
#include "Launcher.h"

#include <cmath>
#include <deque>
#include <memory>
#include <numeric>
#include <string>
#include <tpo/tpo.h>

namespace {

void check(tpo_status_t status) {
  if (status != TPO_OK)
    throw std::runtime_error(tpo_last_error());
}

template <typename Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle *)>;

/// Stands in for a checkpoint: element (row, column) of the whole tensor `name`.
float valueOf(std::string_view name, int64_t row, int64_t column) {
  const auto phase = static_cast<double>(std::accumulate(name.begin(), name.end(), 0));
  return static_cast<float>(std::sin(phase + static_cast<double>((row + 3) * (column + 7))));
}

class Engine {
public:
  Engine(const tpo_plan_t *plan, const tpo_plan_info_t &info, ProcessGroup &processes,
         tpo_device_t kind)
      : plan(plan), info(info), processes(processes), device(kind, processes.rank, info.dtype) {
    const tpo_group_options_t options{.struct_size = sizeof(options),
                                      .rank = processes.rank,
                                      .size = processes.size,
                                      .device = kind,
                                      .cuda_ordinal = TPO_CURRENT_GPU,
                                      .shared_bytes = info.shared_bytes,
                                      .all_gather = ProcessGroup::allGather,
                                      .all_gather_context = &processes};
    tpo_group_t *joined = nullptr;
    check(tpo_group_create(&options, &joined));
    group.reset(joined);
    tpo_executable_t *prepared = nullptr;
    check(tpo_executable_create(plan, joined, &prepared));
    executable.reset(prepared);

    for (int32_t index = 0; index < info.weight_count; ++index)
      weights.push_back(loadWeight(index));
    hidden = shapeOf(TPO_INPUT, 0).columns;
    input = device.allocate(info.max_tokens * hidden * device.elementBytes);
    output = device.allocate(info.max_tokens * hidden * device.elementBytes);
    scratch = device.allocate(info.scratch_bytes);
  }

  [[nodiscard]] const char *describeTransport() const {
    tpo_group_info_t link{.struct_size = sizeof(link)};
    check(tpo_group_get_info(group.get(), &link));
    return link.report;
  }

  /// Returns the root mean square of all ranks' output.
  double step(const std::vector<int64_t> &lengths) {
    // The batch gives no shard_rows, so the first ranks take the remainder of an even split.
    const int64_t tokens = std::reduce(lengths.begin(), lengths.end());
    const int64_t rank = processes.rank;
    const int64_t first = (tokens / info.tp * rank) + std::min(rank, tokens % info.tp);
    const int64_t rows = (tokens / info.tp) + (rank < tokens % info.tp ? 1 : 0);
    std::vector<float> values(rows * hidden);
    for (int64_t element = 0; element < rows * hidden; ++element)
      values[element] = valueOf("input", first + (element / hidden), element % hidden);
    device.write(input, values);

    const tpo_batch_t batch{.struct_size = sizeof(batch),
                            .sequence_lengths = lengths.data(),
                            .sequence_count = std::ssize(lengths)};
    const std::array<const void *, 1> inputs = {input};
    const std::array<void *, 1> outputs = {output};
    const tpo_tensors_t tensors{.struct_size = sizeof(tensors),
                                .inputs = inputs.data(),
                                .outputs = outputs.data(),
                                .weights = weights.data(),
                                .scratch = scratch,
                                .scratch_bytes = info.scratch_bytes};
    check(tpo_executable_launch(executable.get(), &batch, &tensors, device.stream));
    values = device.read(output, rows * hidden);
    // Only once the stream has finished: a peer can fail after the launch has returned.
    check(tpo_group_get_status(group.get()));

    const double own = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    std::vector<double> squares(processes.size);
    ProcessGroup::allGather(&processes, &own, squares.data(), sizeof(own));
    return std::sqrt(std::reduce(squares.begin(), squares.end()) /
                     static_cast<double>(tokens * hidden));
  }

private:
  [[nodiscard]] tpo_tensor_info_t shapeOf(tpo_tensor_kind_t kind, int32_t index) const {
    tpo_tensor_info_t shape{.struct_size = sizeof(shape)};
    check(tpo_plan_get_tensor(plan, processes.rank, kind, index, &shape));
    return shape;
  }

  /// A weight stacks this rank's slices of one or more of the model's parameters.
  const void *loadWeight(int32_t index) {
    const tpo_tensor_info_t shape = shapeOf(TPO_WEIGHT, index);
    std::vector<float> values;
    for (int32_t each = 0; each < shape.part_count; ++each) {
      tpo_part_info_t part{.struct_size = sizeof(part)};
      check(tpo_plan_get_part(plan, processes.rank, TPO_WEIGHT, index, each, &part));
      const float scale = shape.columns == 1 ? 1 : 0.1F;
      for (int64_t row = 0; row < part.rows; ++row)
        for (int64_t column = 0; column < part.columns; ++column)
          values.push_back(scale *
                           valueOf(part.name, part.first_row + row, part.first_column + column));
    }
    void *const weight = device.allocate(std::ssize(values) * device.elementBytes);
    device.write(weight, values);
    return weight;
  }

  const tpo_plan_t *plan;
  const tpo_plan_info_t &info;
  ProcessGroup &processes;
  Device device;
  Owned<tpo_group_t> group{nullptr, tpo_group_destroy};
  Owned<tpo_executable_t> executable{nullptr, tpo_executable_destroy};

  std::vector<const void *> weights;
  int64_t hidden = 0;
  void *input = nullptr;
  void *output = nullptr;
  void *scratch = nullptr;
};

/// Every rank sees the same queue, and so packs the same batches.
void serve(Engine &engine, int64_t capacity, bool isPrinting) {
  std::deque<int64_t> waiting;
  for (int64_t request = 1; request <= 12; ++request)
    waiting.push_back(1 + (request * request * 37 % capacity / 2));
  if (isPrinting)
    std::printf("transport: %s\n", engine.describeTransport());

  while (!waiting.empty()) {
    std::vector<int64_t> lengths;
    int64_t tokens = 0;
    for (; !waiting.empty() && tokens + waiting.front() <= capacity; waiting.pop_front())
      tokens += lengths.emplace_back(waiting.front());
    const double size = engine.step(lengths);
    if (isPrinting)
      std::printf("%zu requests, %lld tokens: rms %.6f\n", lengths.size(),
                  static_cast<long long>(tokens), size);
  }
}

} // namespace

int main(int argc, char **argv) try {
  const std::string_view device = argc == 3 ? argv[2] : "";
  if (device != "cpu" && device != "cuda")
    throw std::runtime_error("it takes a plan and a device; run tpo-engine-example PLAN cpu|cuda");
  tpo_plan_t *plan = nullptr;
  check(tpo_plan_load(argv[1], &plan));
  const Owned<tpo_plan_t> owner(plan, tpo_plan_destroy);
  tpo_plan_info_t info{.struct_size = sizeof(info)};
  check(tpo_plan_get_info(plan, &info));
  tpo_tensor_info_t input{.struct_size = sizeof(input)};
  check(tpo_plan_get_tensor(plan, 0, TPO_INPUT, 0, &input));
  if ((input.dtype != TPO_F32 && input.dtype != TPO_BF16) || input.rows != TPO_ROWS_SHARD ||
      info.is_training || info.input_count != 1 || info.output_count != 1)
    throw std::runtime_error("this example runs bare decoder layers in bf16 or f32; compile a "
                             "model's config with --dtype bf16 --layers 2");

  return ProcessGroup::launch(info.tp, [&](ProcessGroup &processes) {
    Engine engine(plan, info, processes, device == "cuda" ? TPO_DEVICE_CUDA : TPO_DEVICE_CPU);
    serve(engine, info.max_tokens, processes.rank == 0);
  });
} catch (const std::exception &error) {
  (void)std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
