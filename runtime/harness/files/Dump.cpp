#include "harness/files/Dump.h"

#include "harness/Model.h"
#include "harness/files/Mapping.h"
#include "support/Error.h"
#include "support/Files.h"

#include <bit>
#include <filesystem>

namespace tpo::harness {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "the header below says '<f4'");

/// Version 1.0 of the format: magic, the header's length, and a header padded to 64 bytes.
std::string npyPreamble(const std::string &shape) {
  constexpr std::string_view magic("\x93NUMPY\x01\x00", 8);
  constexpr size_t preambleBytes = 128;
  constexpr size_t headerBytes = preambleBytes - magic.size() - sizeof(uint16_t);
  std::string text = concat(magic, static_cast<char>(headerBytes), '\0',
                            "{'descr': '<f4', 'fortran_order': False, 'shape': (", shape, ")}");
  text.resize(preambleBytes - 1, ' ');
  return text + '\n';
}

void write(const fs::path &folder, const std::string &name, const HostMatrix &matrix,
           bool isVector) {
  createFolder(folder);
  std::string fileName;
  for (const char letter : name)
    fileName += letter == '/' ? "%2F" : letter == '%' ? "%25" : std::string(1, letter);

  std::string contents =
      npyPreamble(isVector ? concat(matrix.rows, ",") : concat(matrix.rows, ", ", matrix.columns));
  contents.append(reinterpret_cast<const char *>(matrix.values.data()),
                  matrix.values.size() * sizeof(float));
  writeFileAtomically(folder / (fileName + ".npy"), contents);
}

HostMatrix inputOf(Backend &host, const plan::Plan &plan, const plan::Tensor &input,
                   const Values &values, Batch batch) {
  const int64_t columns = input.shape.columnsOn(/*rank=*/0, /*tp=*/1);
  const int64_t rows = input.shape.rowsIn(batch.tokens(), batch.tokens());
  HostMatrix matrix{rows, columns, std::vector<float>(rows * columns)};
  batch.shardRows.clear();
  if (input.shape.element == plan::DType::I32)
    std::ranges::copy(values.idsOf(input, batch), matrix.values.begin());
  else
    values.fillTensor(host, input, batch, /*rank=*/0, /*tp=*/1, plan.dtype, /*widen=*/true,
                      matrix.values.data());
  return matrix;
}

} // namespace

void dump(const std::string &folder, const plan::Plan &plan, const Values &values,
          const Batch &batch, std::span<const Output> outputs) {
  const fs::path root(folder);
  const std::unique_ptr<Backend> host = createCpuBackend();
  write(root, "lengths",
        {std::ssize(batch.lengths), 1, {batch.lengths.begin(), batch.lengths.end()}},
        /*isVector=*/true);

  for (const Parameter &parameter : parametersOf(plan)) {
    const int64_t rows = parameter.rows.size;
    const int64_t columns = parameter.columns.size;
    HostMatrix matrix{rows, columns, std::vector<float>(rows * columns)};
    values.fillParameter(
        *host, parameter.name, columns,
        {{0, rows}, {0, columns}, parameter.element, /*widen=*/true, matrix.values.data()});
    write(root / "weights", parameter.name, matrix, /*isVector=*/columns == 1);
  }

  auto output = outputs.begin();
  for (const plan::Tensor &tensor : plan.tensors) {
    if (tensor.role == plan::Tensor::Role::Input)
      write(root / "inputs", tensor.name, inputOf(*host, plan, tensor, values, batch),
            /*isVector=*/false);
    if (tensor.role == plan::Tensor::Role::Output)
      write(root / "outputs", tensor.name, assemble(*output++), /*isVector=*/false);
  }
}

} // namespace tpo::harness
