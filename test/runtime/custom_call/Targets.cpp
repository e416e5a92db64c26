// Targets for tpo-run. Each is a sum of products, so one routine differentiates them all.
//
// On CUDA they are as hard on the runtime as an engine's code can be: they wait for the whole GPU,
// and compute on the host.
#include "device/cpu/Elements.h"
#include "tpo/tpo.h"

#include <cstring>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef TPO_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

namespace {

using tpo::plan::DType;

/// Copies `rows` rows of `bytes` bytes, and returns when they have arrived.
void copyRows(tpo_device_t device, void *to, int64_t toPitch, const void *from, int64_t fromPitch,
              int64_t bytes, int64_t rows) {
  for (int64_t row = 0; device == TPO_DEVICE_CPU && row < rows; ++row)
    std::memcpy(static_cast<char *>(to) + (row * toPitch),
                static_cast<const char *>(from) + (row * fromPitch), bytes);
#ifdef TPO_HAS_CUDA
  if (device == TPO_DEVICE_CUDA &&
      (cudaDeviceSynchronize() != cudaSuccess ||
       cudaMemcpy2D(to, toPitch, from, fromPitch, bytes, rows, cudaMemcpyDefault) != cudaSuccess ||
       cudaDeviceSynchronize() != cudaSuccess))
    throw std::runtime_error("a copy failed");
#endif
}

DType typeOf(const tpo_matrix_t &matrix) {
  if (matrix.dtype == TPO_F32)
    return DType::F32;
  return matrix.dtype == TPO_F16 ? DType::F16 : DType::BF16;
}

std::vector<double> load(tpo_device_t device, const tpo_matrix_t &matrix) {
  const int64_t size = byteSize(typeOf(matrix));
  std::vector<float> values(matrix.rows * matrix.columns);
  std::vector<std::byte> bytes(values.size() * size);
  copyRows(device, bytes.data(), matrix.columns * size, matrix.data, matrix.pitch * size,
           matrix.columns * size, matrix.rows);
  tpo::runtime::cpu::Elements(typeOf(matrix)).load(bytes.data(), values);
  return {values.begin(), values.end()};
}

void store(tpo_device_t device, std::span<const double> exact, const tpo_matrix_t &matrix) {
  const std::vector<float> values(exact.begin(), exact.end());
  const int64_t size = byteSize(typeOf(matrix));
  std::vector<std::byte> bytes(values.size() * size);
  tpo::runtime::cpu::Elements(typeOf(matrix)).store(values, bytes.data());
  copyRows(device, matrix.data, matrix.pitch * size, bytes.data(), matrix.columns * size,
           matrix.columns * size, matrix.rows);
}

struct Element {
  double *value;
  double *grad;
};

/// A matrix and its gradient, on the host. It is empty for an output that nothing uses.
struct Tensor {
  Element operator()(int64_t row, int64_t column = 0) {
    if (values.empty())
      return {};
    return {&values[(row * columns) + column], &grads[(row * columns) + column]};
  }

  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<double> values = std::vector<double>(rows * columns);
  std::vector<double> grads = values;
};

class Call {
public:
  Call(tpo_device_t device, const tpo_custom_call_t &call) : device(device), call(call) {
    const auto read = [&](const tpo_matrix_t *matrix) {
      operands.push_back({matrix->rows, matrix->columns});
      operands.back().values = load(device, *matrix);
    };
    std::for_each_n(call.inputs, call.input_count, read);
    std::for_each_n(call.weights, call.weight_count, read);
    for (int index = 0; index < call.output_count; ++index) {
      const tpo_matrix_t *matrix = (call.outputs ? call.outputs : call.output_gradients)[index];
      outputs.push_back(matrix ? Tensor{matrix->rows, matrix->columns} : Tensor());
      if (matrix && !call.outputs)
        outputs.back().grads = load(device, *matrix);
    }
  }

  /// output += the product of `factors`.
  static void add(Element output, std::initializer_list<Element> factors) {
    if (output.value == nullptr)
      return;
    const auto productWithout = [&](const Element *left) {
      double product = 1;
      for (const Element &factor : factors)
        product *= &factor == left ? 1 : *factor.value;
      return product;
    };
    *output.value += productWithout(nullptr);
    for (const Element &factor : factors)
      *factor.grad += *output.grad * productWithout(&factor);
  }

  void finish() const {
    if (call.outputs) {
      for (int index = 0; index < call.output_count; ++index)
        store(device, outputs[index].values, *call.outputs[index]);
      return;
    }
    for (int index = 0; index < call.input_count; ++index)
      store(device, operands[index].grads, *call.input_gradients[index]);
    for (int index = 0; index < call.weight_count; ++index)
      if (const tpo_matrix_t *gradient = call.weight_gradients[index]) {
        std::vector<double> sum = load(device, *gradient);
        std::ranges::transform(sum, operands[call.input_count + index].grads, sum.begin(),
                               std::plus());
        store(device, sum, *gradient);
      }
  }

  [[nodiscard]] std::vector<int32_t> table(const int32_t *data, int64_t count) const {
    std::vector<int32_t> values(count);
    const int64_t bytes = count * int64_t{sizeof(int32_t)};
    copyRows(device, values.data(), bytes, data, bytes, bytes, 1);
    return values;
  }

  void forEachElement(const std::function<void(int64_t, int64_t)> &visit) const {
    for (int64_t row = 0; row < operands[0].rows; ++row)
      for (int64_t column = 0; column < operands[0].columns; ++column)
        visit(row, column);
  }

  /// Of a short, whole vector that repeats along the whole model's row.
  Element repeated(Tensor &vector, int64_t column) const {
    return vector((call.inputs[0]->first_column + column) % vector.rows);
  }

  tpo_device_t device;
  const tpo_custom_call_t &call;
  /// The inputs, and then the weights.
  std::vector<Tensor> operands;
  std::vector<Tensor> outputs;
};

/// (x, y, a vector w, a repeated s) -> (x w + y s, x y)
void gate(Call &call) {
  std::vector<Tensor> &in = call.operands;
  call.forEachElement([&](int64_t row, int64_t column) {
    Call::add(call.outputs.at(0)(row, column), {in[0](row, column), in[2](column)});
    Call::add(call.outputs.at(0)(row, column), {in[1](row, column), call.repeated(in[3], column)});
    Call::add(call.outputs.at(1)(row, column), {in[0](row, column), in[1](row, column)});
  });
}

/// (x, a weight W, a repeated s) -> (x s) W^T
void linear(Call &call) {
  std::vector<Tensor> &in = call.operands;
  call.forEachElement([&](int64_t row, int64_t depth) {
    for (int64_t column = 0; column < in[1].rows; ++column)
      Call::add(call.outputs[0](row, column),
                {in[0](row, depth), in[1](column, depth), call.repeated(in[2], depth)});
  });
}

/// (x, a whole vector w) -> each pair of neighbouring columns, multiplied and weighed by w
void fold(Call &call) {
  std::vector<Tensor> &in = call.operands;
  const int64_t first = call.call.inputs[0]->first_column;
  call.forEachElement([&](int64_t row, int64_t column) {
    if (column % 2 == 0)
      Call::add(call.outputs[0](row, column / 2),
                {in[0](row, column), in[0](row, column + 1), in[1]((first + column) / 2)});
  });
}

/// (x, taps) -> the causal convolution of each column within each sequence
void convolve(Call &call) {
  std::vector<Tensor> &in = call.operands;
  const std::vector<int32_t> positions = call.table(call.call.positions, in[0].rows);
  std::vector<int32_t> starts{0};
  for (const int64_t length :
       std::span(call.call.batch->sequence_lengths, call.call.batch->sequence_count))
    if (length > 0)
      starts.push_back(starts.back() + static_cast<int32_t>(length));
  if (call.table(call.call.sequence_starts, call.table(call.call.sequence_count, 1)[0] + 1) !=
      starts)
    throw std::runtime_error("the batch differs from the device's tables");
  call.forEachElement([&](int64_t row, int64_t column) {
    for (int64_t tap = 0; tap < in[1].columns && tap <= positions[row]; ++tap)
      Call::add(call.outputs[0](row, column), {in[0](row - tap, column), in[1](column, tap)});
  });
}

using Body = void (*)(Call &);

/// With an opaque string of "fail", so does every rank but the first.
template <Body Compute, tpo_device_t Device>
int run(void * /*context*/, const tpo_custom_call_t *request) {
  if (std::string_view(request->opaque) == "fail" && request->inputs[0]->first_column > 0)
    return 7;
  try {
    Call call(Device, *request);
    Compute(call);
    call.finish();
    return 0;
  } catch (const std::exception &) {
    return 1;
  }
}

template <Body Compute, tpo_device_t Device>
// NOLINTNEXTLINE(modernize-avoid-c-style-cast): it takes the enum argument for one.
constexpr tpo_target_t target{sizeof(tpo_target_t), run<Compute, Device>, run<Compute, Device>};

template <tpo_device_t Device>
const tpo_target_t *findOn(const std::string &name) {
  static const std::map<std::string, tpo_target_t> targets{
      {"gate", target<gate, Device>},
      {"linear", target<linear, Device>},
      {"fold", target<fold, Device>},
      {"conv", target<convolve, Device>},
      {"forward_fold", {sizeof(tpo_target_t), run<fold, Device>}}};
  return targets.contains(name) ? &targets.at(name) : nullptr;
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming,misc-use-internal-linkage): tpo.h names it.
extern "C" const tpo_target_t *tpo_find_target(const char *name, tpo_device_t device) {
  return device == TPO_DEVICE_CPU ? findOn<TPO_DEVICE_CPU>(name) : findOn<TPO_DEVICE_CUDA>(name);
}
