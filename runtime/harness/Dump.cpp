#include "harness/Dump.h"

#include "harness/Backend.h"
#include "plan/Error.h"
#include "plan/Files.h"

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
  std::error_code error;
  fs::create_directories(folder, error);
  if (error)
    throw Error(ErrorKind::InvalidArgument, "cannot create folder '", folder.string(),
                "': ", error.message(), "; choose another path");
  std::string fileName;
  for (const char letter : name)
    fileName += letter == '/' ? "%2F" : letter == '%' ? "%25" : std::string(1, letter);

  std::string contents =
      npyPreamble(isVector ? concat(matrix.rows, ",") : concat(matrix.rows, ", ", matrix.columns));
  contents.append(reinterpret_cast<const char *>(matrix.values.data()),
                  matrix.values.size() * sizeof(float));
  plan::writeFileAtomically(folder / (fileName + ".npy"), contents);
}

HostMatrix generate(RandomTensor source, int64_t rows, int64_t columns, plan::DType dtype) {
  HostMatrix matrix{rows, columns, std::vector<float>(rows * columns)};
  createCpuBackend()->forEach(rows * columns, FillTask{.source = source,
                                                       .columns = columns,
                                                       .dtype = dtype,
                                                       .widen = true,
                                                       .data = matrix.values.data(),
                                                       .pitch = columns});
  return matrix;
}

} // namespace

void dump(const std::string &folder, const plan::Plan &plan, const Seeds &seeds, const Batch &batch,
          std::span<const Output> outputs) {
  const fs::path root(folder);
  write(root, "lengths",
        {std::ssize(batch.lengths), 1, {batch.lengths.begin(), batch.lengths.end()}},
        /*isVector=*/true);

  for (const plan::Weight &weight : plan.weights) {
    const int64_t columns = weight.shape.columns.size;
    for (size_t part = 0; part < weight.names.size(); ++part) {
      const std::string &name = weight.names[part];
      write(root / "weights", name,
            generate(seeds.parameter(name, columns), weight.shape.parts[part].size, columns,
                     plan.dtype),
            /*isVector=*/columns == 1);
    }
  }

  auto output = outputs.begin();
  for (const plan::Tensor &tensor : plan.tensors) {
    if (tensor.role == plan::Tensor::Role::Input)
      write(root / "inputs", tensor.name,
            generate(seeds.input(tensor.name, batch.number), batch.tokens(),
                     tensor.shape.columnsOn(/*rank=*/0, /*tp=*/1), plan.dtype),
            /*isVector=*/false);
    if (tensor.role == plan::Tensor::Role::Output)
      write(root / "outputs", tensor.name, assemble(*output++), /*isVector=*/false);
  }
}

} // namespace tpo::harness
