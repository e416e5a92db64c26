// Each expert gathers a batch of its slots into f32 rows, and multiplies those.
#include "device/cpu/Blas.h"
#include "device/cpu/Blocks.h"
#include "device/cpu/Context.h"
#include "kernels/experts/Experts.h"
#include "kernels/experts/Gating.h"

#include <numeric>

namespace tpo::kernels {

using namespace cpu;

namespace {

/// The tokens whose sums are kept at a time, and also the most slots in a batch.
constexpr int64_t expertBatchRows = 256;
/// Of a 16-bit weight, this many rows are widened at a time.
constexpr int64_t expertPanelRows = 256;

/// Dense f32 rows.
struct ExpertRows {
  std::span<float> operator[](int64_t row) {
    return std::span(values).subspan(row * columns, columns);
  }

  std::vector<float> values;
  int64_t columns = 0;
};

/// The slots of one expert that are being worked on, with room for their rows. Its kernels all run
/// on the compute lane, so they share one.
class ExpertBatch {
public:
  struct Slot {
    int64_t row;
    int64_t index;
  };

  explicit ExpertBatch(DType dtype) : elements(dtype) { slots.reserve(expertBatchRows); }

  void reserve(const ExpertSizes &sizes) {
    const auto widest = static_cast<size_t>(std::max(sizes.outputColumns, 2 * sizes.inputColumns));
    for (ExpertRows *each : {&first, &second, &third, &sums})
      each->values.resize(std::max(each->values.size(), expertBatchRows * widest));
    panel.resize(std::max(panel.size(), (elements.isF32() ? 1 : expertPanelRows) * widest));
  }

  /// Calls `visit()` for each batch among `rows`, by rising expert, row and slot.
  void forEach(const ExpertSizes &sizes, const Matrix &routing, plan::Range rows,
               const auto &visit) {
    const auto flush = [&] {
      if (!slots.empty())
        visit();
      slots.clear();
    };
    for (expert = 0; expert < sizes.local.count; ++expert) {
      for (int64_t row = rows.begin; row < rows.end(); ++row)
        for (int64_t index = 0; index < sizes.slots; ++index) {
          if (expertAt(routing, {row, index}) == sizes.local.begin + expert)
            slots.push_back({row, index});
          if (std::ssize(slots) == expertBatchRows)
            flush();
        }
      flush();
    }
  }

  [[nodiscard]] int64_t size() const { return std::ssize(slots); }

  /// Where the batch's slot number `member` has its `columns` in a buffer of slots or of tokens.
  [[nodiscard]] void *at(const Matrix &buffer, int64_t member, int64_t columns) const {
    const Slot slot = slots[member];
    return elements.at(buffer, slot.row, buffer.columns == columns ? 0 : slot.index * columns);
  }
  [[nodiscard]] float numberAt(const Matrix &buffer, int64_t member) const {
    float number = 0;
    elements.load(at(buffer, member, 1), {&number, 1});
    return number;
  }
  void gather(const Matrix &buffer, int64_t columns, ExpertRows &rows) const {
    rows.columns = columns;
    for (int64_t member = 0; member < size(); ++member)
      elements.load(at(buffer, member, columns), rows[member]);
  }
  /// Does nothing if the buffer is absent.
  void scatter(ExpertRows &rows, const Matrix &buffer) const {
    for (int64_t member = 0; member < size() && buffer.columns > 0; ++member)
      elements.store(rows[member], at(buffer, member, rows.columns));
  }

  /// The expert's part of a bias, which is empty if that is null. It lasts until the next product.
  std::span<const float> biasOf(const void *bias, int64_t columns) {
    const std::span<float> values = std::span(panel).first(bias != nullptr ? columns : 0);
    if (bias != nullptr)
      elements.load(elements.at(bias, expert * columns), values);
    return values;
  }

  /// output = input * the expert's matrix^T, or with `transposes` input * the matrix.
  void multiply(const ExpertRows &input, const void *weight, bool transposes, ExpertRows &output,
                int64_t outputColumns) {
    output.columns = outputColumns;
    const int64_t height = transposes ? input.columns : outputColumns;
    const int64_t width = transposes ? outputColumns : input.columns;
    forEachBlock({0, height}, expertPanelRows, [&](plan::Range rows) {
      const void *stored = elements.at(weight, ((expert * height) + rows.begin) * width);
      if (!elements.isF32())
        elements.load(stored, std::span(panel).first(rows.count * width));
      sgemm({.rows = size(),
             .columns = transposes ? width : rows.count,
             .depth = transposes ? rows.count : width,
             .left = input.values.data() + (transposes ? rows.begin : 0),
             .leftPitch = input.columns,
             .right = elements.isF32() ? static_cast<const float *>(stored) : panel.data(),
             .rightPitch = width,
             .transposeRight = !transposes,
             .output = output.values.data() + (transposes ? 0 : rows.begin),
             .outputPitch = outputColumns,
             .accumulate = transposes && rows.begin > 0});
    });
  }

  /// As `forEach` over all rows. Each token of `output` gets the sum of its slots' rows of `first`,
  /// which `visit` leaves there.
  void combine(const ExpertSizes &sizes, const Matrix &routing, int64_t count, const Matrix &output,
               const auto &visit) {
    sums.columns = output.columns;
    forEachBlock({0, count}, expertBatchRows, [&](plan::Range rows) {
      for (int64_t row = 0; row < rows.count; ++row)
        std::ranges::fill(sums[row], isInRange(sizes, routing, rows.begin + row) ? 0 : NAN);
      forEach(sizes, routing, rows, [&] {
        visit();
        for (int64_t member = 0; member < size(); ++member)
          add(first[member], sums[slots[member].row - rows.begin].data());
      });
      elements.storeBlock(sums.values.data(), output, rows, {0, output.columns});
    });
  }

  static bool isInRange(const ExpertSizes &sizes, const Matrix &routing, int64_t row) {
    for (int64_t index = 0; index < sizes.slots; ++index)
      if (!plan::Range{0, sizes.experts}.contains(expertAt(routing, {row, index})))
        return false;
    return true;
  }

  Elements elements;
  /// Among the rank's.
  int64_t expert = 0;
  ExpertRows first;
  ExpertRows second;
  ExpertRows third;

private:
  static int32_t expertAt(const Matrix &routing, Slot slot) {
    return static_cast<const int32_t *>(routing.data)[(slot.row * routing.pitch) + slot.index];
  }

  std::vector<Slot> slots;
  ExpertRows sums;
  std::vector<float> panel;
};

ExpertBatch &batchFor(Context &context, const ExpertSizes &sizes) {
  auto &batch = context.shared.get<ExpertBatch>(context.dtype);
  batch.reserve(sizes);
  return batch;
}

/// Leaves (gate, up) in `batch.second`, rounded as the gradient will find them.
void projectSlots(const GroupedMlp &kernel, const Arguments &args, const ExpertSizes &sizes,
                  ExpertBatch &batch) {
  const int64_t width = 2 * sizes.inputColumns;
  batch.gather(args[kernel.input], sizes.outputColumns, batch.first);
  batch.multiply(batch.first, args[kernel.gateUp], /*transposes=*/false, batch.second, width);
  const std::span<const float> bias = batch.biasOf(args[kernel.gateUpBias], width);
  for (int64_t member = 0; member < batch.size(); ++member) {
    add(bias, batch.second[member].data());
    batch.elements.round(batch.second[member]);
  }
  batch.scatter(batch.second, args[kernel.projected]);
}

/// From (gate, up) in `batch.second` to the slots' weighted results in `batch.first`.
void finishSlots(const GroupedMlp &kernel, const Arguments &args, const ExpertSizes &sizes,
                 plan::Activation function, ExpertBatch &batch) {
  const int64_t inner = batch.third.columns = sizes.inputColumns;
  for (int64_t member = 0; member < batch.size(); ++member) {
    const std::span<const float> halves = batch.second[member];
    const std::span<float> activated = batch.third[member];
    for (int64_t column = 0; column < inner; ++column)
      activated[column] = respondTo(halves[column], function).value * halves[inner + column];
  }
  batch.multiply(batch.third, args[kernel.down], /*transposes=*/false, batch.first,
                 sizes.outputColumns);
  const std::span<const float> bias = batch.biasOf(args[kernel.downBias], sizes.outputColumns);
  for (int64_t member = 0; member < batch.size(); ++member) {
    add(bias, batch.first[member].data());
    scale(batch.first[member], batch.numberAt(args[kernel.slotWeights], member));
  }
}

/// Leaves the slots' shares of the input's gradient in `batch.first`.
void differentiateSlots(const GroupedMlpGrad &kernel, const Arguments &args,
                        const ExpertSizes &sizes, plan::Activation function, ExpertBatch &batch) {
  const int64_t inner = sizes.inputColumns;
  batch.gather(args[kernel.outputGrad], sizes.outputColumns, batch.first);
  batch.gather(args[kernel.projected], 2 * inner, batch.second);
  batch.multiply(batch.first, args[kernel.down], /*transposes=*/true, batch.third, inner);
  const std::span<const float> bias = batch.biasOf(args[kernel.downBias], sizes.outputColumns);
  for (int64_t member = 0; member < batch.size(); ++member) {
    // The halves turn into their gradients, and the activation's gradient into the activation.
    const std::span<float> halves = batch.second[member];
    const std::span<float> activated = batch.third[member];
    const float weight = batch.numberAt(args[kernel.slotWeights], member);
    float weightGrad =
        std::inner_product(bias.begin(), bias.end(), batch.first[member].begin(), 0.0F);
    for (int64_t column = 0; column < inner; ++column) {
      const auto [value, slope] = respondTo(halves[column], function);
      const float up = halves[inner + column];
      const float grad = activated[column];
      weightGrad += grad * value * up;
      halves[column] = weight * grad * slope * up;
      halves[inner + column] = weight * grad * value;
      activated[column] = weight * value * up;
    }
    batch.elements.store({&weightGrad, 1}, batch.at(args[kernel.slotWeightsGrad], member, 1));
  }
  batch.scatter(batch.second, args[kernel.projectedGrad]);
  batch.scatter(batch.third, args[kernel.activated]);
  batch.multiply(batch.second, args[kernel.gateUp], /*transposes=*/true, batch.first,
                 sizes.outputColumns);
}

} // namespace

Launcher GroupedMlp::prepare(Context &context, const Arguments &shapes) const {
  const ExpertSizes sizes = sizesOf(shapes, down);
  return [this, sizes, activation = activationOf(shapes),
          &batch = batchFor(context, sizes)](const Arguments &args) {
    const auto project = [&] { projectSlots(*this, args, sizes, batch); };
    if (!args.has(output))
      return batch.forEach(sizes, args[routing], {0, args.rows}, project);
    batch.combine(sizes, args[routing], args.rows, args[output], [&] {
      project();
      finishSlots(*this, args, sizes, activation, batch);
    });
  };
}

Launcher GroupedMlpGrad::prepare(Context &context, const Arguments &shapes) const {
  const ExpertSizes sizes = sizesOf(shapes, down);
  return [this, sizes, activation = activationOf(shapes), &batch = batchFor(context, sizes),
          zeros = std::vector<float>(sizes.slots)](const Arguments &args) {
    for (int64_t row = 0; row < args.rows; ++row)
      batch.elements.store(zeros, batch.elements.at(args[slotWeightsGrad], row));
    batch.combine(sizes, args[routing], args.rows, args[inputGrad],
                  [&] { differentiateSlots(*this, args, sizes, activation, batch); });
  };
}

Launcher GroupedWeightGrad::prepare(Context &context, const Arguments &shapes) const {
  const ExpertSizes sizes = sizesOf(shapes, weight);
  return [this, sizes, &batch = batchFor(context, sizes)](const Arguments &args) {
    batch.forEach(sizes, args[routing], {0, args.rows}, [&] {
      batch.gather(args[outputGrad], sizes.outputColumns, batch.first);
      if (args.has(input))
        batch.gather(args[input], sizes.inputColumns, batch.second);
      else
        std::fill_n(batch.second.values.begin(), batch.size(), 1.0F);
      sgemm({.rows = sizes.outputColumns,
             .columns = sizes.inputColumns,
             .depth = batch.size(),
             .left = batch.first.values.data(),
             .leftPitch = sizes.outputColumns,
             .transposeLeft = true,
             .right = batch.second.values.data(),
             .rightPitch = sizes.inputColumns,
             .output = args.at(weight).gradient +
                       (batch.expert * sizes.outputColumns * sizes.inputColumns),
             .outputPitch = sizes.inputColumns,
             .accumulate = true});
    });
  };
}

} // namespace tpo::kernels
