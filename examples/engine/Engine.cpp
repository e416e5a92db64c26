// An engine's loop, with a process for each rank: it packs waiting requests into batches of any
// size, and runs them through decoder layers. What it prints does not depend on the plan's tp.
//
// It runs on the CPU. On GPUs the same calls take TPO_DEVICE_CUDA, device memory and a stream.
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
  Engine(const tpo_plan_t *plan, const tpo_plan_info_t &info, ProcessGroup &processes)
      : plan(plan), info(info), processes(processes) {
    const tpo_group_options_t options{.struct_size = sizeof(options),
                                      .rank = processes.rank,
                                      .size = processes.size,
                                      .device = TPO_DEVICE_CPU,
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
    input = allocate(info.max_tokens * hidden);
    output = allocate(info.max_tokens * hidden);
    scratch = allocate(info.scratch_bytes / 4);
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
    for (int64_t element = 0; element < rows * hidden; ++element)
      input[element] = valueOf("input", first + (element / hidden), element % hidden);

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
    check(tpo_executable_launch(executable.get(), &batch, &tensors, /*stream=*/nullptr));
    // On a GPU, once the stream has finished: a peer can fail after the launch has returned.
    check(tpo_group_get_status(group.get()));

    const double own = std::inner_product(output, output + (rows * hidden), output, 0.0);
    std::vector<double> squares(processes.size);
    ProcessGroup::allGather(&processes, &own, squares.data(), sizeof(own));
    return std::sqrt(std::reduce(squares.begin(), squares.end()) /
                     static_cast<double>(tokens * hidden));
  }

private:
  struct alignas(256) Block {
    std::array<float, 64> floats;
  };

  float *allocate(int64_t floats) {
    return reinterpret_cast<float *>(memory.emplace_back((floats / 64) + 1).data());
  }

  [[nodiscard]] tpo_tensor_info_t shapeOf(tpo_tensor_kind_t kind, int32_t index) const {
    tpo_tensor_info_t shape{.struct_size = sizeof(shape)};
    check(tpo_plan_get_tensor(plan, processes.rank, kind, index, &shape));
    return shape;
  }

  /// A weight stacks this rank's slices of one or more of the model's parameters.
  const float *loadWeight(int32_t index) {
    const tpo_tensor_info_t shape = shapeOf(TPO_WEIGHT, index);
    float *const weight = allocate(shape.rows * shape.columns);
    float *next = weight;
    for (int32_t each = 0; each < shape.part_count; ++each) {
      tpo_part_info_t part{.struct_size = sizeof(part)};
      check(tpo_plan_get_part(plan, processes.rank, TPO_WEIGHT, index, each, &part));
      const float scale = shape.columns == 1 ? 1 : 0.1F;
      for (int64_t row = 0; row < part.rows; ++row)
        for (int64_t column = 0; column < part.columns; ++column)
          *next++ = scale * valueOf(part.name, part.first_row + row, part.first_column + column);
    }
    return weight;
  }

  const tpo_plan_t *plan;
  const tpo_plan_info_t &info;
  ProcessGroup &processes;
  Owned<tpo_group_t> group{nullptr, tpo_group_destroy};
  Owned<tpo_executable_t> executable{nullptr, tpo_executable_destroy};

  std::vector<std::vector<Block>> memory;
  std::vector<const void *> weights;
  int64_t hidden = 0;
  float *input = nullptr;
  float *output = nullptr;
  float *scratch = nullptr;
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
  if (argc != 2)
    throw std::runtime_error("no plan is given; run tpo-engine-example PLAN");
  tpo_plan_t *plan = nullptr;
  check(tpo_plan_load(argv[1], &plan));
  const Owned<tpo_plan_t> owner(plan, tpo_plan_destroy);
  tpo_plan_info_t info{.struct_size = sizeof(info)};
  check(tpo_plan_get_info(plan, &info));
  tpo_tensor_info_t input{.struct_size = sizeof(input)};
  check(tpo_plan_get_tensor(plan, 0, TPO_INPUT, 0, &input));
  if (input.dtype != TPO_F32 || input.rows != TPO_ROWS_SHARD || info.is_training ||
      info.input_count != 1 || info.output_count != 1)
    throw std::runtime_error("this example runs bare f32 decoder layers; compile a model's config "
                             "with --dtype f32 --layers 2");

  return ProcessGroup::launch(info.tp, [&](ProcessGroup &processes) {
    Engine engine(plan, info, processes);
    serve(engine, info.max_tokens, processes.rank == 0);
  });
} catch (const std::exception &error) {
  (void)std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
