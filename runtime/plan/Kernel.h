// The one description of a kernel. The `sched` verifier, the JSON, the validator, the checker, the
// scheduler, the simulator and the executors know a kernel only through it.
#pragma once

#include "plan/Enums.h"
#include "plan/GemmChoice.h"
#include "plan/Rotary.h"
#include "plan/View.h"

#include <span>
#include <variant>

namespace tpo::plan {

class Binding;
struct Launch;
namespace rules {
struct LaunchScope;
} // namespace rules

// A kernel declares its operands and attributes as members, and each member is the handle by which
// a launch gives it.

struct Operand {
  int index = -1;
};
struct BufferOperand : Operand {};
struct WeightOperand : Operand {};

using AttributeValue = std::variant<bool, int64_t, double, std::string, RotaryScaling>;

template <typename T>
struct Attribute {
  int index = -1;
  /// What a launch that leaves it out means. With none, it cannot be left out.
  std::optional<T> fallback;
};

/// The attributes that one launch gives.
class Attributes {
public:
  using Entry = std::pair<int, AttributeValue>;

  /// By rising index.
  [[nodiscard]] std::span<const Entry> entries() const { return given; }
  /// Null if it is left out.
  [[nodiscard]] const AttributeValue *find(int index) const;
  void set(int index, AttributeValue value);

  template <typename T>
  [[nodiscard]] T operator[](const Attribute<T> &attribute) const {
    const AttributeValue *value = find(attribute.index);
    return value == nullptr ? attribute.fallback.value_or(T()) : std::get<T>(*value);
  }

  /// The fallback leaves it out.
  template <typename T>
  void set(const Attribute<T> &attribute, const std::type_identity_t<T> &value) {
    if (value == attribute.fallback)
      std::erase_if(given, [&](const Entry &entry) { return entry.first == attribute.index; });
    else
      set(attribute.index, AttributeValue(value));
  }

  bool operator==(const Attributes &) const = default;

private:
  std::vector<Entry> given;
};

enum class Access {
  Read,
  Write,
  /// Reads the step's rows in every slot of an inbox.
  ReadPeers,
  Weight,
  /// Adds to a weight's f32 gradient, and does not read the weight.
  Gradient,
};

/// Which rows of a buffer a kernel touches.
enum class Addressing {
  /// The step's. In a kernel that takes runs, reads are at the input rows and writes at the output
  /// rows.
  StepRows,
  /// A read at the runs' output rows.
  OutputRows,
  /// The step's tokens, in a whole argument in token order.
  ByToken,
  /// The one row of a `RowSpace::Single` argument.
  SingleRow,
  /// A read of the step's rows and those of all earlier blocks, from the batch's first row on.
  UpToStepRows,
};

/// The part of an operand's rule that can be stated as data.
struct OperandRule {
  bool isOptional = false;
  /// It is given if, and only if, this earlier operand is.
  Operand with;
  /// It has the columns of this earlier buffer. A vector has as many elements.
  BufferOperand like;
  /// For a weight: the kernel adds a sum over this operand's rows to its gradient, in an order that
  /// is the same on every run. Unless that is all it does, the weight may be frozen.
  BufferOperand gradientFrom;
  Addressing addressing = Addressing::StepRows;
  /// The plan's type by default.
  std::optional<DType> element;
  /// It may hold any floating-point type instead.
  bool takesAnyFloat = false;
  /// If not 0, the buffer has this many columns on every rank, and no others.
  int64_t columns = 0;
  bool isVector = false;
  /// Its parts may be interleaved, as far as the kernel's `verify` allows.
  bool takesInterleaved = false;
};

struct OperandSpec : OperandRule {
  std::string name;
  Access access = Access::Read;

  [[nodiscard]] bool isWeight() const {
    return access == Access::Weight || access == Access::Gradient;
  }
  [[nodiscard]] bool hasStepRows() const {
    return !isWeight() &&
           (addressing == Addressing::StepRows || addressing == Addressing::OutputRows);
  }
  [[nodiscard]] bool isAtOutputRows() const {
    return access == Access::Write || addressing == Addressing::OutputRows;
  }
};

struct AttributeSpec {
  std::string name;
  /// A value of its type.
  AttributeValue sample;
  bool isOptional = false;
  /// It is given if, and only if, this operand is.
  Operand with;
};

/// How a kernel is told its rows.
enum class RowMode {
  /// A first row and a count for each buffer, so the step's rows must lie back to back in all.
  BackToBack,
  /// A list of runs, so its inputs may be in one row space and its outputs in another.
  Runs,
  /// It mixes tokens. Its buffers are arguments, and its function takes the whole batch at once.
  WholeBatch,
};

/// What bounds a kernel's time. GEMMs and attention run only on the compute lane, since a library's
/// handle and workspace serve one stream at a time.
enum class KernelClass { Memory, Gemm, Attention };

struct KernelTraits {
  RowMode rowMode = RowMode::BackToBack;
  KernelClass kind = KernelClass::Memory;
  /// Each output element depends only on the same element of each input. It follows its GEMM on the
  /// compute lane, and its blocks merge as a GEMM's do.
  bool isElementWise = false;
  /// It stands between a transfer and a GEMM, and fits on an SM beside one, so it is worth a lane
  /// of its own.
  bool suitsSideLane = false;
  /// It can spin on ready flags before it reads, in place of a wait on its lane.
  bool takesWaits = false;
  /// It can run in one kernel with the direct collectives on either side of it. Its first operand
  /// is the rank's partial sum.
  bool joinsExchange = false;
  /// It runs the engine's code, which could deadlock with a kernel that spins on a flag.
  bool runsEngineCode = false;
  /// It honours `Launch::rowCount`.
  bool takesRowCount = false;
  /// It carries sums from each block to the earlier ones, in memory of its own. So its steps take
  /// the blocks from the last to the first, with no other such step between them.
  bool takesLastBlockFirst = false;
};

/// The arithmetic and bytes of one row of a launch, beyond moving each of its buffers once.
struct Work {
  double extraBytes = 0;
  /// Of a kernel that is neither a GEMM nor attention, at the rate of the GPU's GEMMs.
  double flops = 0;
  /// A GEMM's product, or for attention the columns of its queries and of all that it moves.
  GemmKind gemmKind = GemmKind::Forward;
  int64_t inputColumns = 0;
  int64_t outputColumns = 0;
  /// Attention: how many matrix products as large as Q * K^T it makes, and how far it looks back.
  int products = 0;
  int64_t window = 0;
  bool isCausal = true;
};

/// output = function(gate) * multiplier, which a GEMM's epilogue can compute.
struct GatedActivation {
  Activation function = Activation::Silu;
  View gate;
  View multiplier;
  View output;
};

class Kernel {
public:
  Kernel(const Kernel &) = delete;
  Kernel &operator=(const Kernel &) = delete;
  virtual ~Kernel() = default;

  /// What the operands' rules cannot state. They have passed those.
  virtual void verify(const rules::LaunchScope & /*scope*/) const {}
  [[nodiscard]] virtual Work workOf(const Binding & /*binding*/, const Launch & /*launch*/) const {
    return {};
  }
  /// The most device memory that a launch needs beyond its operands, on CUDA. Launches share it.
  [[nodiscard]] virtual int64_t workspaceBytes(const Binding & /*binding*/,
                                               const Launch & /*launch*/) const {
    return 0;
  }
  [[nodiscard]] virtual std::optional<GatedActivation>
  asGatedActivation(const Launch & /*launch*/) const {
    return std::nullopt;
  }

  std::string name;
  KernelTraits traits;
  std::vector<OperandSpec> operands;
  std::vector<AttributeSpec> attributes;

protected:
  explicit Kernel(std::string name, KernelTraits traits = {})
      : name(std::move(name)), traits(traits) {}

  BufferOperand reads(std::string key, const OperandRule &rule = {});
  BufferOperand writes(std::string key, const OperandRule &rule = {});
  /// An optional inbox with the peers' counterparts of `own`. An `Inbox` serves the rank's own
  /// rows, and a `WideInbox` any.
  BufferOperand readsPeers(std::string key, BufferOperand own);
  WeightOperand readsWeight(std::string key, const OperandRule &rule = {});
  WeightOperand addsToGradient(std::string key, const OperandRule &rule);

  template <typename T>
  Attribute<T> needs(std::string key, Operand with = {}) {
    return declare<T>({std::move(key), T(), false, with}, std::nullopt);
  }
  template <typename T>
  Attribute<T> takes(std::string key, T fallback = {}) {
    return declare<T>({std::move(key), T(), true}, fallback);
  }

private:
  Operand declare(std::string key, Access access, const OperandRule &rule);

  template <typename T>
  Attribute<T> declare(AttributeSpec spec, std::optional<T> fallback) {
    attributes.push_back(std::move(spec));
    return {static_cast<int>(attributes.size()) - 1, std::move(fallback)};
  }
};

/// Those of kernels/Kernels.h.
std::span<const Kernel *const> allKernels();
/// Null if there is none of that name.
const Kernel *findKernel(std::string_view name);

/// One run of a kernel over a step's rows.
struct Launch {
  explicit Launch(const Kernel &kernel)
      : kernel(&kernel), operands(kernel.operands.size(), {View::absent}) {}

  /// By name, since each shared library has its own copy of a descriptor.
  [[nodiscard]] bool is(const Kernel &other) const { return kernel->name == other.name; }
  [[nodiscard]] bool has(Operand operand) const { return operands[operand.index].isPresent(); }

  View operator[](BufferOperand operand) const { return operands[operand.index]; }
  WeightIndex operator[](WeightOperand operand) const { return operands[operand.index].buffer; }
  template <typename T>
  T operator[](const Attribute<T> &attribute) const {
    return attributes[attribute];
  }

  Launch &set(BufferOperand operand, View view) {
    operands[operand.index] = view;
    return *this;
  }
  Launch &set(WeightOperand operand, WeightIndex weight) {
    operands[operand.index] = {weight};
    return *this;
  }
  template <typename T>
  Launch &set(const Attribute<T> &attribute, const std::type_identity_t<T> &value) {
    attributes.set(attribute, value);
    return *this;
  }

  bool operator==(const Launch &) const = default;

  const Kernel *kernel;
  /// One for each that the kernel declares. For a weight, `buffer` is its `WeightIndex`.
  std::vector<View> operands;
  Attributes attributes;
  /// A `RowSpace::Single` argument of one i32. The kernel then takes only that many of the step's
  /// rows, from the first on, and leaves the others as they are.
  View rowCount{View::absent};
  /// These two are for GEMMs; see `Gemm`. It joins the previous GEMM of its lane.
  bool joinsPrevious = false;
  /// On a group's first member: the SMs that its kernel leaves to the steps that it waits for.
  int spareSms = 0;
};

} // namespace tpo::plan
