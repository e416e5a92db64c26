#include "harness/reference/CustomCalls.h"

#include "support/Error.h"

#include <deque>

namespace tpo::harness {
namespace {

using kernels::ReferenceMatrix;

/// Owns the lists of one tpo_custom_call_t.
class Lists {
public:
  explicit Lists(const kernels::ReferenceCall &reference) : reference(reference) {}

  /// Of those `operands` that the launch gives.
  const tpo_matrix_t *const *of(const auto &operands, std::span<float> ReferenceMatrix::*member) {
    std::vector<const tpo_matrix_t *> &list = lists.emplace_back();
    for (const plan::Operand operand : std::span(operands).first(countOf(operands))) {
      const int64_t columns = reference[operand].columns;
      const std::span<float> values = reference[operand].*member;
      list.push_back(
          &matrices.emplace_back(tpo_matrix_t{sizeof(tpo_matrix_t), values.data(), TPO_F32,
                                              std::ssize(values) / columns, columns, columns}));
    }
    return list.data();
  }

  [[nodiscard]] int32_t countOf(const auto &operands) const {
    return static_cast<int32_t>(std::ranges::count_if(
        operands, [&](plan::Operand operand) { return reference.launch.has(operand); }));
  }

private:
  const kernels::ReferenceCall &reference;
  std::deque<tpo_matrix_t> matrices;
  std::deque<std::vector<const tpo_matrix_t *>> lists;
};

/// The first token of each sequence, and then the token count.
std::vector<int32_t> startsOf(std::span<const int32_t> positions) {
  std::vector<int32_t> starts;
  for (int32_t token = 0; token < std::ssize(positions); ++token)
    if (positions[token] == 0)
      starts.push_back(token);
  starts.push_back(static_cast<int32_t>(positions.size()));
  return starts;
}

} // namespace

void runCustomCall(const kernels::CustomCall &kernel, const kernels::ReferenceCall &reference,
                   const Targets &targets, bool differentiates) {
  const std::string name = reference[kernel.target];
  const auto found = targets.find(name);
  if (found == targets.end())
    throw Error(ErrorKind::InvalidArgument, "the reference calls the target '", name,
                "', which the plan's steps do not; compile the plan again");
  const tpo_target_t &target = found->second;
  const tpo_custom_fn function = differentiates ? target.backward : target.forward;
  // The plan needs no backward function only if no wanted gradient passes through the call.
  if (function == nullptr)
    return;

  Lists lists(reference);
  const std::string opaque = reference[kernel.opaque];
  tpo_custom_call_t call{.struct_size = sizeof(call),
                         .opaque = opaque.c_str(),
                         .input_count = lists.countOf(kernel.inputs),
                         .weight_count = lists.countOf(kernel.weights),
                         .output_count = lists.countOf(kernel.outputs),
                         .inputs = lists.of(kernel.inputs, &ReferenceMatrix::values),
                         .weights = lists.of(kernel.weights, &ReferenceMatrix::values)};
  if (differentiates) {
    call.output_gradients = lists.of(kernel.outputs, &ReferenceMatrix::grads);
    call.input_gradients = lists.of(kernel.inputs, &ReferenceMatrix::grads);
    call.weight_gradients = lists.of(kernel.weights, &ReferenceMatrix::grads);
  } else {
    call.outputs = lists.of(kernel.outputs, &ReferenceMatrix::values);
  }

  const std::vector<int32_t> starts = startsOf(reference.positions);
  const auto count = static_cast<int32_t>(starts.size() - 1);
  std::vector<int64_t> lengths(count);
  for (int32_t sequence = 0; sequence < count; ++sequence)
    lengths[sequence] = starts[sequence + 1] - starts[sequence];
  const tpo_batch_t batch{sizeof(batch), lengths.data(), count};
  if (kernel.mixesTokens()) {
    call.batch = &batch;
    call.sequence_count = &count;
    call.sequence_starts = starts.data();
    call.positions = reference.positions.data();
  }

  if (const int status = function(target.context, &call))
    throw Error(ErrorKind::Unsupported, "the ", differentiates ? "backward" : "forward",
                " function of the target '", name, "' returned ", status,
                " on the reference's whole f32 tensors; have it take those, or leave out --check");
}

} // namespace tpo::harness
