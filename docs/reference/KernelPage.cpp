// Writes kernels.md from the kernels' descriptors.
#include "plan/Step.h"

#include <fstream>
#include <iostream>

using namespace tpo::plan;

namespace {

constexpr const char *preface =
    R"(<!-- Generated from runtime/kernels. Edit a descriptor, then build the tpo-docs target. -->

# Operands and attributes of each kernel

[Kernels](../kernels.md) says what each computes. Names in brackets may be left out, and one marked
"with" is given if, and only if, that operand is. Elements have the plan's type unless another is named.

| Rows | The step's rows |
|---|---|
| Back to back | Lie back to back, and in the same order, in all buffers |
| Runs | May be read in one row space and written in another |
| Whole batch | Are the whole batch, and all buffers are arguments of the function |

| Kernel | Rows | Reads | Writes | Weights | Adds to the gradient of | Attributes |
|---|---|---|---|---|---|---|
)";

void append(std::string &list, const std::string &item, const char *separator = ", ") {
  list += (list.empty() ? "" : separator) + item;
}

std::string entry(const Kernel &kernel, const auto &spec, std::string notes) {
  const bool isPaired = spec.with.index >= 0;
  if (isPaired)
    append(notes, "with `" + kernel.operands[spec.with.index].name + "`", "; ");
  const std::string name = "`" + spec.name + "`";
  return (spec.isOptional || isPaired ? "[" + name + "]" : name) +
         (notes.empty() ? "" : " (" + notes + ")");
}

std::string elementsOf(const OperandSpec &spec) {
  std::string list = spec.element ? toString(*spec.element) : "";
  if (spec.takesAnyFloat)
    append(list, "any float", " or ");
  return list;
}

std::string operandsWhere(const Kernel &kernel, const auto &holds) {
  std::string list;
  for (const OperandSpec &spec : kernel.operands)
    if (holds(spec))
      append(list, entry(kernel, spec, elementsOf(spec)));
  return list;
}

std::string attributesOf(const Kernel &kernel) {
  constexpr std::array types{"boolean", "integer", "float", "string", "rotary scaling"};
  static_assert(types.size() == std::variant_size_v<AttributeValue>);
  std::string list;
  for (const AttributeSpec &spec : kernel.attributes) {
    append(list, entry(kernel, spec, types[spec.sample.index()]));
  }
  return list;
}

const char *describe(RowMode rowMode) {
  switch (rowMode) {
  case RowMode::BackToBack:
    return "Back to back";
  case RowMode::Runs:
    return "Runs";
  case RowMode::WholeBatch:
    return "Whole batch";
  }
  return "";
}

void writeRow(std::ostream &page, const Kernel &kernel) {
  const auto isRead = [](const OperandSpec &spec) {
    return spec.access == Access::Read || spec.access == Access::ReadPeers;
  };
  const auto isWritten = [](const OperandSpec &spec) { return spec.access == Access::Write; };
  const auto isWeightRead = [](const OperandSpec &spec) { return spec.access == Access::Weight; };
  const auto takesGradient = [](const OperandSpec &spec) { return spec.gradientFrom.index >= 0; };
  page << "| `" << kernel.name << "` | " << describe(kernel.traits.rowMode) << " |";
  for (const std::string &cell : {operandsWhere(kernel, isRead), operandsWhere(kernel, isWritten),
                                  operandsWhere(kernel, isWeightRead),
                                  operandsWhere(kernel, takesGradient), attributesOf(kernel)})
    page << (cell.empty() ? "" : " ") << cell << " |";
  page << '\n';
}

} // namespace

int main(int argc, char **argv) {
  if (argc != 2) {
    std::cerr << "usage: KernelPage OUTPUT.md\n";
    return 1;
  }
  std::ofstream page(argv[1]);
  page << preface;
  for (const Kernel *kernel : allKernels())
    writeRow(page, *kernel);
  return page.flush() ? 0 : 1;
}
