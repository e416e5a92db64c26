#include "plan/Kernel.h"

#include <algorithm>

namespace tpo::plan {

const AttributeValue *Attributes::find(int index) const {
  const auto entry = std::ranges::find(given, index, &Entry::first);
  return entry == given.end() ? nullptr : &entry->second;
}

void Attributes::set(int index, AttributeValue value) {
  const auto entry = std::ranges::lower_bound(given, index, {}, &Entry::first);
  if (entry != given.end() && entry->first == index)
    entry->second = std::move(value);
  else
    given.emplace(entry, index, std::move(value));
}

Operand Kernel::declare(std::string key, Access access, const OperandRule &rule) {
  operands.push_back({rule, std::move(key), access});
  OperandSpec &spec = operands.back();
  spec.isOptional |= rule.with.index >= 0;
  spec.isVector |= spec.isWeight() && rule.like.index >= 0;
  return {static_cast<int>(operands.size()) - 1};
}

BufferOperand Kernel::reads(std::string key, const OperandRule &rule) {
  return {declare(std::move(key), Access::Read, rule)};
}

BufferOperand Kernel::writes(std::string key, const OperandRule &rule) {
  return {declare(std::move(key), Access::Write, rule)};
}

BufferOperand Kernel::readsPeers(std::string key, BufferOperand own) {
  return {declare(std::move(key), Access::ReadPeers,
                  {.isOptional = true, .like = own, .element = operands[own.index].element})};
}

WeightOperand Kernel::readsWeight(std::string key, const OperandRule &rule) {
  return {declare(std::move(key), Access::Weight, rule)};
}

WeightOperand Kernel::addsToGradient(std::string key, const OperandRule &rule) {
  return {declare(std::move(key), Access::Gradient, rule)};
}

const Kernel *findKernel(std::string_view name) {
  const std::span<const Kernel *const> kernels = allKernels();
  const auto found = std::ranges::find(kernels, name, &Kernel::name);
  return found == kernels.end() ? nullptr : *found;
}

} // namespace tpo::plan
