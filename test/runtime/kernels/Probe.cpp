#include "runtime/kernels/Probe.h"

#include "api/Devices.h"
#include "device/cpu/Elements.h"
#include "executor/CustomCalls.h"
#include "harness/backend/Backend.h"
#include "kernels/custom_call/CustomCall.h"
#include "plan/Operands.h"
#include "runtime/kernels/Allocations.h"
#include "runtime/kernels/ProbeTarget.h"

#include <cmath>
#include <cstring>
#include <random>

namespace tpo::test {
namespace {

using namespace plan;
using Bytes = std::vector<std::byte>;

/// As a number, the first is NaN and the second is not. As an id, both are out of range.
constexpr std::byte nanPoison{0xFF};
constexpr std::byte otherPoison{0x3C};
constexpr int64_t guardBytes = bufferAlignmentBytes;
/// Rank 0 holds these ids of every vocabulary.
constexpr int32_t idCount = 4;

/// The memory of one operand, or of a weight's gradient.
struct Area {
  enum class Use { None, Read, Write, Add };

  std::string name;
  Use use = Use::None;
  DType element = DType::F32;
  int64_t offsetBytes = 0;
  /// The bytes to which `use` applies.
  std::vector<Range> declared;

  [[nodiscard]] bool isWritten() const { return use == Use::Write || use == Use::Add; }
};

/// One rank's run of a sample. All areas lie in one allocation, between guards.
class Prober {
public:
  Prober(const Sample &sample, int rank, tpo_device_t kind, std::set<std::string> &faults)
      : sample(sample), faults(faults), isGpu(kind != TPO_DEVICE_CPU),
        backend(harness::createBackend(kind)), device(runtime::createDevice(kind, TPO_CURRENT_GPU)),
        binding(sample.plan, sample.function(), sample.variant(), window, rank),
        loaded(device->createKernels(sample.plan)), prepared(binding, sample.step(), *loaded),
        customCalls(sample.plan, *loaded), operands(sample.plan.tp) {
    if (const kernels::CustomCall *kernel = kernels::customCallOf(sample.step().operation)) {
      customCalls.setTarget(sample.launch()[kernel->target],
                            {sizeof(tpo_target_t), touchEverything, touchEverything});
      customCalls.begin(pass);
      prepared.launcher = customCalls.prepare(binding, sample.step());
    }
    // Uneven shards, and sequences that end elsewhere. Rows stay free beyond the batch.
    const int32_t tokens = (8 * sample.plan.tp) + 3;
    starts = {0, 5, tokens - 7, tokens};
    const std::vector<int64_t> shards = evenShards(tokens, sample.plan.tp);
    WindowCursor(shards, tokens).next(window);
    layOut();
    operands.bind(binding, frame);
  }

  /// Adds to `unread` the declared reads that change nothing, and to `read` the others.
  void run(std::set<std::string> &unread, std::set<std::string> &read) {
    if (binding.rowCount(sample.step().rows) == 0)
      return;
    const Bytes start = fill(nanPoison);
    const Bytes result = launch(start);
    const Bytes other = launch(fill(otherPoison));
    for (const Area &area : areas) {
      if (area.isWritten() && !isFinite(area, result))
        faults.insert("it leaves NaN in " + area.name);
      if (area.isWritten() && differ(area, result, other))
        faults.insert(area.name + " depends on memory that it does not declare as read");
      if (area.use == Area::Use::None || area.use == Area::Use::Write)
        continue;
      Bytes changed = start;
      draw(area, changed, /*isRedraw=*/true);
      const Bytes outcome = launch(changed);
      const bool matters = std::ranges::any_of(areas, [&](const Area &each) {
        return each.isWritten() && differ(each, result, outcome);
      });
      const bool isUsed = area.use == Area::Use::Read
                              ? matters
                              : differ(area, result, outcome) && differ(area, start, result);
      (isUsed ? read : unread).insert(area.name);
    }
    runFrozen();
  }

private:
  void layOut() {
    const Launch &launch = sample.launch();
    const size_t count = launch.operands.size();
    std::vector<int64_t> offsets(count);
    gradientAreas.resize(count);
    for (size_t index = 0; index < count; ++index) {
      const OperandSpec &spec = launch.kernel->operands[index];
      if (!launch.operands[index].isPresent())
        continue;
      offsets[index] = size;
      if (spec.isWeight()) {
        addWeight(spec, sample.function().weights[index]);
        gradientAreas[index] = areas.size() - 1;
      } else {
        addBuffer(spec, launch.operands[index]);
      }
    }
    memory = backend->allocate(size);
    auto *const base = static_cast<std::byte *>(memory.get());
    for (size_t index = 0; index < count; ++index) {
      frame.arguments.push_back(base + offsets[index]);
      frame.weights.push_back(base + offsets[index]);
      const std::optional<size_t> area = gradientAreas[index];
      frame.gradients.push_back(area ? reinterpret_cast<float *>(base + areas[*area].offsetBytes)
                                     : nullptr);
    }
  }

  Area &addArea(std::string name, Area::Use use, DType element, int64_t bytes) {
    areas.push_back({std::move(name), use, element, size});
    size += alignBuffer(bytes) + guardBytes;
    return areas.back();
  }

  /// A backward pass gives every weight a gradient, whether or not the kernel declares it.
  void addWeight(const OperandSpec &spec, const WeightShape &shape) {
    const int tp = sample.plan.tp;
    const int64_t count = shape.rowsOn(binding.rank, tp) * shape.columns.on(binding.rank, tp).count;
    const auto add = [&](std::string name, Area::Use use, DType element) {
      Area &area = addArea(std::move(name), use, element, count * byteSize(element));
      if (use != Area::Use::None)
        area.declared = {{area.offsetBytes, count * byteSize(element)}};
    };
    add(concat("'", spec.name, "'"),
        spec.access == Access::Weight ? Area::Use::Read : Area::Use::None,
        sample.plan.elementOf(shape));
    add(concat("the gradient of '", spec.name, "'"),
        spec.gradientFrom.index >= 0 ? Area::Use::Add : Area::Use::None, DType::F32);
  }

  void addBuffer(const OperandSpec &spec, View view) {
    const Shape &shape = binding.shapeOf(view.buffer);
    const DType element = sample.plan.elementOf(shape);
    Area &area = addArea(concat("'", spec.name, "'"),
                         spec.access == Access::Write ? Area::Use::Write : Area::Use::Read, element,
                         sample.plan.bytesOf(sample.variant(), shape));
    const Range columns = binding.columnsOf(view);
    const int64_t pitch = binding.pitchOf(view.buffer);
    const auto declare = [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end(); ++row)
        for (int64_t group = 0; group < shape.groups; ++group) {
          const int64_t first = (row * pitch) + (group * pitch / shape.groups) + columns.begin;
          area.declared.push_back({area.offsetBytes + (first * byteSize(element)),
                                   columns.count / shape.groups * byteSize(element)});
        }
    };
    if (spec.addressing == Addressing::SingleRow) {
      declare({0, 1});
      return;
    }
    if (spec.addressing == Addressing::UpToStepRows)
      declare({0, binding.firstRow(view.buffer, sample.step().rows)});
    binding.forEachPiece(sample.step().rows, [&](const Piece &piece) {
      const Range rows{binding.rowOf(view.buffer, piece), piece.tokens.count};
      if (spec.access != Access::ReadPeers)
        declare(spec.addressing == Addressing::ByToken ? piece.tokens : rows);
      else
        for (int distance = 1; distance < sample.plan.tp; ++distance)
          declare({binding.slotRow(view.buffer, distance) + rows.begin, rows.count});
    });
  }

  /// The same values on every call, but for the poison.
  [[nodiscard]] Bytes fill(std::byte poison) const {
    Bytes bytes(size, poison);
    for (const Area &area : areas)
      if (area.use != Area::Use::Write)
        draw(area, bytes, /*isRedraw=*/false);
    return bytes;
  }

  static void draw(const Area &area, Bytes &bytes, bool isRedraw) {
    std::minstd_rand random(area.offsetBytes + (isRedraw ? 1 : 0));
    for (const Range range : area.declared) {
      const int64_t count = range.count / byteSize(area.element);
      if (area.element == DType::I32) {
        // Some kernels ask no more of a label than whether it is ignored.
        std::generate_n(reinterpret_cast<int32_t *>(&bytes[range.begin]), count, [&] {
          return isRedraw ? ignoredLabel : static_cast<int32_t>(random() % idCount);
        });
        continue;
      }
      std::vector<float> values(count);
      // Statistics in f32, such as sums of squares, may have to be positive.
      const float least = area.element == DType::F32 ? 0.0005F : -0.9995F;
      for (float &value : values)
        value = least + (static_cast<float>(random() % 2000) / 1000);
      runtime::cpu::Elements(area.element).store(values, &bytes[range.begin]);
    }
  }

  static bool differ(const Area &area, const Bytes &one, const Bytes &other) {
    return std::ranges::any_of(area.declared, [&](Range range) {
      return std::memcmp(&one[range.begin], &other[range.begin], range.count) != 0;
    });
  }

  static bool isFinite(const Area &area, const Bytes &bytes) {
    return area.element == DType::I32 || std::ranges::all_of(area.declared, [&](Range range) {
             std::vector<float> values(range.count / byteSize(area.element));
             runtime::cpu::Elements(area.element).load(&bytes[range.begin], values);
             return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
           });
  }

  /// Returns the memory afterwards.
  Bytes launch(const Bytes &before) {
    backend->copy(memory.get(), before.data(), size);
    {
      const runtime::CallScope scope(*device, backend->stream());
      const int64_t deviceBytes = loaded->allocatedBytes();
      const int64_t hostAllocations = allocationCount();
      loaded->setSequences(starts, {});
      loaded->useLane(computeLane, false);
      operands.launch(sample.step(), prepared, {});
      // What NVIDIA's libraries allocate on the host is beyond a kernel's control.
      const bool callsLibrary = isGpu && sample.launch().kernel->traits.kind != KernelClass::Memory;
      if ((!callsLibrary && allocationCount() != hostAllocations) ||
          loaded->allocatedBytes() != deviceBytes)
        faults.insert("it allocates in a launch");
    }
    backend->synchronize();
    Bytes after(size);
    backend->copy(after.data(), memory.get(), size);
    findStrayWrite(before, after);
    return after;
  }

  void findStrayWrite(const Bytes &before, Bytes after) {
    for (const Area &area : areas)
      for (const Range range : area.declared)
        if (area.isWritten())
          std::memcpy(&after[range.begin], &before[range.begin], range.count);
    if (std::memcmp(before.data(), after.data(), size) == 0)
      return;
    const int64_t first = std::ranges::mismatch(before, after).in1 - before.begin();
    const auto next =
        std::ranges::upper_bound(areas, first + (guardBytes / 2), {}, &Area::offsetBytes);
    faults.insert("it writes undeclared bytes in or near " +
                  std::prev(next, next == areas.begin() ? 0 : 1)->name);
  }

  /// Freezes each weight that may be frozen, one more in each launch.
  void runFrozen() {
    for (const Contribution &contribution : operandsOf(sample.step().operation).contributions) {
      if (!contribution.isOptional)
        continue;
      frame.gradients[contribution.weight] = nullptr;
      areas[gradientAreas[contribution.weight].value()].use = Area::Use::None;
      const Bytes result = launch(fill(nanPoison));
      for (const Area &area : areas)
        if (area.isWritten() && !isFinite(area, result))
          faults.insert("with a frozen weight, it leaves NaN in " + area.name);
    }
  }

  const Sample &sample;
  std::set<std::string> &faults;
  bool isGpu;
  std::unique_ptr<harness::Backend> backend;
  std::shared_ptr<runtime::Device> device;
  Window window;
  Binding binding;
  std::unique_ptr<runtime::Kernels> loaded;
  runtime::PreparedLaunch prepared;
  runtime::CustomCalls customCalls;
  tpo_batch_t batch{};
  tpo_tensors_t tensors{};
  runtime::Pass pass{batch, tensors};
  runtime::StepOperands operands;
  std::array<int32_t, 4> starts{};

  /// By rising offset.
  std::vector<Area> areas;
  /// By operand.
  std::vector<std::optional<size_t>> gradientAreas;
  int64_t size = guardBytes;
  harness::Buffer memory;
  runtime::Frame frame;
};

} // namespace

std::set<std::string> probe(const Sample &sample, tpo_device_t device) {
  std::set<std::string> faults;
  // The last rank's rows start after the others', but it may hold none of the ids.
  std::set<std::string> unread;
  std::set<std::string> read;
  for (const int rank : {0, sample.plan.tp - 1})
    Prober(sample, rank, device, faults).run(unread, read);
  for (const std::string &name : unread)
    if (!read.contains(name))
      faults.insert("it makes no use of " + name);
  if (read.empty() && unread.empty())
    faults.insert("the sample has no rows");
  return faults;
}

} // namespace tpo::test
