#include "executor/trial/TrialBatch.h"

#include "device/cpu/Elements.h"
#include "kernels/copy/Copy.h"
#include "plan/serial/SerialPlan.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

namespace tpo::runtime {
namespace {

using plan::DType;
using TensorRole = plan::Tensor::Role;

constexpr int64_t sampledColumns = 64;
/// A prime number of 16-byte packets, so that no two rows of a batch are likely to be alike.
constexpr int64_t patternBytes = int64_t{16381} * 16;
/// Each rank finds what is its own this much further into a pool.
constexpr int64_t rankShiftBytes = plan::bufferAlignmentBytes;
constexpr std::array resultRoles = {TensorRole::Output, TensorRole::InputGradient};

int64_t largestShard(const plan::Plan &plan, int64_t tokens) {
  return plan::evenShare(tokens, plan.tp, 0).count;
}

int64_t savedBytesFor(const plan::Plan &plan, int64_t tokens) {
  return plan::savedBytes(plan, tokens, largestShard(plan, tokens));
}

/// For either schedule.
int64_t scratchBytesFor(const plan::Plan &plan, int64_t tokens) {
  if (tokens == plan.maxTokens)
    return plan.scratchBytes;
  const plan::Plan serial = plan::serialPlanOf(plan).value();
  int64_t bytes = plan::ScratchLayout(serial).packFor(tokens);
  for (const plan::Plan *program : programsOf(plan))
    bytes = std::max(bytes, plan::ScratchLayout(*program).packFor(tokens));
  return bytes;
}

bool isAnySplit(std::span<const plan::Extent> parts) {
  return std::ranges::any_of(parts, &plan::Extent::isSplit);
}

/// Ids that any vocabulary has, or numbers of which a layer makes no larger ones.
std::vector<std::byte> drawPattern(DType element, bool isSmall) {
  std::vector<std::byte> bytes(patternBytes);
  std::minstd_rand random; // NOLINT(*-msc*,*-random-generator-seed): all ranks must draw the same.
  if (element == DType::I32) {
    std::vector<int32_t> ids(patternBytes / sizeof(int32_t));
    std::ranges::generate(ids, [&] { return static_cast<int32_t>((random() >> 8U) % 8); });
    std::memcpy(bytes.data(), ids.data(), patternBytes);
    return bytes;
  }
  const float most = isSmall ? 0.008F : 1.0F;
  std::uniform_real_distribution<float> size(most / 4, most);
  std::vector<float> values(patternBytes / byteSize(element));
  std::ranges::generate(values,
                        [&] { return (random() & 256U) == 0 ? size(random) : -size(random); });
  cpu::Elements(element).store(values, bytes.data());
  return bytes;
}

bool doRowsAgree(const TrialBatch::Sample &serial, const TrialBatch::Sample &planned) {
  // Rounding leaves a few percent after many layers, and a wrong row about 140%.
  constexpr double mostError = 0.25;
  const size_t rows = serial.values.size() / serial.columns;
  std::vector<double> sizes(rows);
  std::vector<double> errors(rows);
  for (size_t index = 0; index < serial.values.size(); ++index) {
    const double expected = serial.values[index];
    const double actual = planned.values[index];
    // The model itself may make NaN of these numbers.
    if (std::isfinite(expected) != std::isfinite(actual))
      return false;
    if (std::isfinite(expected) && serial.isRepeatable) {
      sizes[index / serial.columns] += expected * expected;
      errors[index / serial.columns] += (actual - expected) * (actual - expected);
    }
  }
  const double usualSize = std::reduce(sizes.begin(), sizes.end()) / static_cast<double>(rows);
  for (size_t row = 0; row < rows; ++row)
    if (errors[row] > mostError * mostError * std::max(sizes[row], usualSize))
      return false;
  return true;
}

} // namespace

TrialBatch::TrialBatch(const plan::Plan &plan, Group &group, int64_t mostTokens)
    : plan(plan), group(group), device(*group.device), stream(device.spareStream()),
      kernels(device.createKernels(noPlan)),
      copier(kernels::copy, 1, {{nullptr, 1, 1}, {nullptr, 1, 1}}) {
  copier.prepare(*kernels, noPlan.dtype);
  const auto reserve = [&](int64_t bytes) { return std::span(allocate(bytes), bytes); };
  const auto bytesOf = [&](const plan::Tensor &tensor) {
    return plan.bytesOf(tensor, mostTokens, largestShard(plan, mostTokens));
  };
  const auto elementsOf = [&](const plan::WeightShape &shape) {
    return shape.rowsOn(group.rank, plan.tp) * shape.columns.on(group.rank, plan.tp).count;
  };
  const auto poolOf = [&](const plan::WeightShape &shape) {
    return PoolKey(plan.elementOf(shape), shape.columns.size > 1);
  };

  std::map<PoolKey, int64_t> poolBytes;
  const auto need = [&](PoolKey key, int64_t bytes) {
    poolBytes[key] = std::max(poolBytes[key], bytes + (plan.tp * rankShiftBytes));
  };
  int64_t gradientBytes = 0;
  int64_t countBytes = 0;
  for (const plan::Weight &weight : plan.weights) {
    need(poolOf(weight.shape), elementsOf(weight.shape) * plan.elementBytes(weight.shape));
    if (weight.gradient != plan::Gradient::None)
      gradientBytes = std::max(gradientBytes, elementsOf(weight.shape) * byteSize(DType::F32));
  }
  for (const plan::Tensor &tensor : plan.tensors)
    if (tensor.role == TensorRole::Input || tensor.role == TensorRole::OutputGradient) {
      need({plan.elementOf(tensor.shape), false}, bytesOf(tensor));
      if (tensor.shape.space == plan::RowSpace::Single)
        countBytes = std::max(countBytes, bytesOf(tensor));
    }

  for (const auto &[key, bytes] : poolBytes)
    pools[key] = reserve(bytes);
  scratch = reserve(scratchBytesFor(plan, mostTokens));
  saved = reserve(savedBytesFor(plan, mostTokens));
  gradient = reserve(gradientBytes);
  counts = reserve(countBytes);
  samples = allocate(mostTokens * sampledColumns * byteSize(DType::F32));

  for (const plan::Weight &weight : plan.weights) {
    const bool isOwn = isAnySplit(weight.shape.parts) || weight.shape.columns.isSplit();
    weights.push_back(pools[poolOf(weight.shape)].data() +
                      (isOwn ? group.rank * rankShiftBytes : 0));
    weightGradients.push_back(reinterpret_cast<float *>(gradient.data()));
  }
  for (const plan::Tensor &tensor : plan.tensors)
    if (tensor.role == TensorRole::Input || tensor.role == TensorRole::OutputGradient)
      tensors[tensor.role].push_back(inputFor(tensor));
    else if (std::ranges::count(resultRoles, tensor.role) > 0)
      tensors[tensor.role].push_back(allocate(bytesOf(tensor)));
  fillPools();
}

std::byte *TrialBatch::allocate(int64_t bytes) {
  return bytes == 0 ? nullptr : owned.emplace_back(device.allocate(bytes)).get();
}

void *TrialBatch::inputFor(const plan::Tensor &tensor) {
  const plan::Shape &shape = tensor.shape;
  if (shape.space == plan::RowSpace::Single && plan.elementOf(shape) == DType::I32)
    return counts.data();
  const bool isOwn = shape.space == plan::RowSpace::Shard || isAnySplit(shape.parts);
  return pools[{plan.elementOf(shape), false}].data() + (isOwn ? group.rank * rankShiftBytes : 0);
}

void TrialBatch::upload(void *destination, std::span<const std::byte> bytes) {
  const ByteCopy copy{destination, bytes.data(), std::ssize(bytes)};
  if (!bytes.empty())
    device.copy(plan::computeLane, {&copy, 1});
}

void TrialBatch::fillPools() {
  for (const auto &[key, pool] : pools) {
    const std::vector<std::byte> pattern = drawPattern(key.first, key.second);
    {
      const CallScope scope(device, stream);
      upload(pool.data(), std::span(pattern).first(std::min(pattern.size(), pool.size())));
      for (size_t filled = pattern.size(); filled < pool.size(); filled *= 2)
        upload(&pool[filled], pool.first(std::min(filled, pool.size() - filled)));
    }
    device.synchronize();
  }
}

void TrialBatch::poison(int64_t count, bool sparesArena) {
  constexpr int64_t longestSequence = 4096;
  tokens = count;
  const int64_t length = std::min(longestSequence, positionsOf(plan));
  lengths.assign(tokens / length, length);
  lengths.push_back(tokens % length);
  const std::vector<int32_t> rowCounts(counts.size() / sizeof(int32_t),
                                       static_cast<int32_t>(tokens));
  {
    const CallScope scope(device, stream);
    upload(counts.data(), std::as_bytes(std::span(rowCounts)));
    for (const std::span<std::byte> memory :
         {scratch, saved, group.transport->sharedArena().first(sparesArena ? 0 : plan.sharedBytes)})
      if (!memory.empty())
        device.fillWithNaN(memory.data(), std::ssize(memory));
    for (const TensorRole role : resultRoles)
      for (size_t place = 0; const int index : plan.tensorsWith(role))
        device.fillWithNaN(tensors[role][place++],
                           plan.bytesOf(plan.tensors[index], tokens, largestShard(plan, tokens)));
    kernels->useLane(plan::computeLane, /*isBesideGroup=*/false);
    if (!gradient.empty())
      kernels->zero(gradient.data(), std::ssize(gradient));
  }
  device.synchronize();
}

void TrialBatch::launch(Executable &executable) {
  const tpo_batch_t batch{sizeof(batch), lengths.data(), std::ssize(lengths)};
  const tpo_tensors_t memory{sizeof(memory),
                             tensors[TensorRole::Input].data(),
                             tensors[TensorRole::Output].data(),
                             weights.data(),
                             scratch.data(),
                             std::ssize(scratch)};
  Pass pass{batch, memory, stream, saved.data(), std::ssize(saved)};
  executable.run(pass);
  if (!plan.isTraining())
    return;
  const tpo_gradients_t gradients{sizeof(gradients), tensors[TensorRole::OutputGradient].data(),
                                  tensors[TensorRole::InputGradient].data(),
                                  weightGradients.data()};
  pass.gradients = &gradients;
  executable.run(pass);
}

void TrialBatch::copyRows(void *destination, int64_t destinationPitch, const void *source,
                          int64_t sourcePitch, int64_t rows, int64_t bytes) {
  const int64_t word = byteSize(noPlan.dtype);
  kernels->useLane(plan::computeLane, /*isBesideGroup=*/false);
  copier.bind(rows, {{const_cast<void *>(source), bytes / word, sourcePitch / word},
                     {destination, bytes / word, destinationPitch / word}})();
}

// A row's result must depend on that row alone, since the two schedules order rows differently.
void TrialBatch::passOn(const tpo_custom_call_t &call) {
  const bool isBackward = call.input_gradients != nullptr;
  const std::span sources(isBackward ? call.output_gradients : call.inputs,
                          isBackward ? call.output_count : call.input_count);
  for (const tpo_matrix_t *result : std::span(isBackward ? call.input_gradients : call.outputs,
                                              isBackward ? call.input_count : call.output_count)) {
    if (result == nullptr)
      continue;
    const int64_t size = result->dtype == TPO_F32 || result->dtype == TPO_I32 ? 4 : 2;
    auto *const rows = static_cast<std::byte *>(result->data);
    const auto found = std::ranges::find_if(sources, [&](const tpo_matrix_t *source) {
      return source != nullptr && source->dtype == result->dtype && source->columns > 0;
    });
    if (found == sources.end()) {
      kernels->useLane(plan::computeLane, /*isBesideGroup=*/false);
      kernels->zero(samples, sampledColumns * size);
    }
    const tpo_matrix_t source =
        found == sources.end() ? tpo_matrix_t{.data = samples, .columns = sampledColumns} : **found;
    for (int64_t column = 0; column < result->columns; column += source.columns)
      copyRows(rows + (column * size), result->pitch * size, source.data, source.pitch * size,
               result->rows, std::min(source.columns, result->columns - column) * size);
  }
}

void TrialBatch::standIn(Executable &executable) {
  const tpo_custom_fn function = [](void *self, const tpo_custom_call_t *call) {
    static_cast<TrialBatch *>(self)->passOn(*call);
    return 0;
  };
  for (const auto &[name, use] : targetsOf(plan))
    executable.setTarget(name, {sizeof(tpo_target_t), function, function, this});
}

TrialBatch::Sample TrialBatch::sample(const std::byte *data, DType element, int64_t rows,
                                      int64_t columns) {
  const int64_t size = byteSize(element);
  Sample result{std::min(columns, sampledColumns)};
  result.values.resize(rows * result.columns);
  std::vector<std::byte> bytes(result.values.size() * size);
  {
    const CallScope scope(device, stream);
    copyRows(samples, result.columns * size, data + ((columns - result.columns) * size),
             columns * size, rows, result.columns * size);
    const ByteCopy download{bytes.data(), samples, std::ssize(bytes)};
    device.copy(plan::computeLane, {&download, 1});
  }
  device.synchronize();
  cpu::Elements(element).load(bytes.data(), result.values);
  return result;
}

std::vector<TrialBatch::Sample> TrialBatch::sampleResults() {
  const int64_t shardRows = plan::evenShare(tokens, plan.tp, group.rank).count;
  std::vector<Sample> results;
  for (const TensorRole role : resultRoles)
    for (size_t place = 0; const int index : plan.tensorsWith(role)) {
      const plan::Shape &shape = plan.tensors[index].shape;
      const auto *data = static_cast<const std::byte *>(tensors[role][place++]);
      const int64_t rows = shape.rowsIn(tokens, shardRows);
      const int64_t columns = shape.columnsOn(group.rank, plan.tp);
      if (rows * columns > 0 && plan.elementOf(shape) != DType::I32)
        results.push_back(sample(data, plan.elementOf(shape), rows, columns));
    }
  // Every weight's gradient has been added to its start, in any order.
  if (!gradient.empty())
    results
        .emplace_back(sample(gradient.data(), DType::F32, 1,
                             std::min(sampledColumns, std::ssize(gradient) / byteSize(DType::F32))))
        .isRepeatable = false;
  return results;
}

bool doSamplesAgree(std::span<const TrialBatch::Sample> serial,
                    std::span<const TrialBatch::Sample> planned) {
  return std::ranges::equal(serial, planned, doRowsAgree);
}

} // namespace tpo::runtime
