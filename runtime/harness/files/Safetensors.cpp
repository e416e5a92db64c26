#include "harness/files/Safetensors.h"
#include "support/Arithmetic.h"

#include "device/cpu/Elements.h"
#include "harness/files/Text.h"
#include "plan/Limits.h"
#include "support/Error.h"
#include "support/Files.h"

#include <bit>
#include <cstring>
#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <sys/stat.h>
#include <unistd.h>

namespace tpo::harness {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr int64_t lengthBytes = sizeof(uint64_t);
/// The format's own limit.
constexpr int64_t maxHeaderBytes = 100'000'000;

template <typename... Pieces>
Error damaged(const std::string &path, const Pieces &...cause) {
  return Error(ErrorKind::InvalidArgument, "checkpoint file '", path, "': ", cause...,
               "; download or save it again");
}

std::string quoteName(std::string_view name) { return quote(name, plan::limits::nameBytes); }

std::optional<std::vector<int64_t>> countsAt(const Json &entry, const char *key) {
  if (!entry.contains(key) || !entry[key].is_array())
    return std::nullopt;
  std::vector<int64_t> counts;
  for (const Json &count : entry[key]) {
    if (!count.is_number_unsigned() || count.get<uint64_t>() > INT64_MAX / 2)
      return std::nullopt;
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

/// In a double, which no shape overflows, and which is exact for any that a file could hold.
double elementsOf(std::span<const int64_t> shape) {
  double elements = 1;
  for (const int64_t size : shape)
    elements *= static_cast<double>(size);
  return elements;
}

StoredTensor parseEntry(const std::string &path, const std::string &name, const Json &entry,
                        int64_t dataStart) {
  const auto shape = countsAt(entry, "shape");
  const auto offsets = countsAt(entry, "data_offsets");
  if (!shape || !offsets || offsets->size() != 2 || offsets->front() > offsets->back() ||
      !entry.contains("dtype") || !entry["dtype"].is_string())
    throw damaged(path, "the header gives tensor ", quoteName(name),
                  " no valid dtype, shape and data_offsets");
  return {entry["dtype"].get<std::string>(),
          *shape,
          {dataStart + offsets->front(), offsets->back() - offsets->front()}};
}

/// Goes in the order of the file, so that a cut is reported at the tensor where it was made.
void requireSoundLayout(const std::string &path, const std::map<std::string, StoredTensor> &tensors,
                        int64_t fileBytes) {
  std::multimap<int64_t, const std::string *> byStart;
  for (const auto &[name, tensor] : tensors)
    byStart.emplace(tensor.bytes.begin, &name);
  const std::string *previous = nullptr;
  for (const auto &[start, name] : byStart) {
    const StoredTensor &tensor = tensors.at(*name);
    if (tensor.bytes.end() > fileBytes)
      throw damaged(path, "tensor ", quoteName(*name), " ends at byte ", tensor.bytes.end(),
                    ", outside the file's ", fileBytes,
                    " bytes, so the file is cut off or its header is wrong");
    if (const auto dtype = tensor.dtype();
        dtype && elementsOf(tensor.shape) * static_cast<double>(byteSize(*dtype)) !=
                     static_cast<double>(tensor.bytes.count))
      throw damaged(path, "tensor ", quoteName(*name), " has ", tensor.bytes.count,
                    " bytes, which does not fit ", tensor.type, " ", shapeText(tensor.shape));
    if (tensor.bytes.count == 0)
      continue;
    if (previous && start < tensors.at(*previous).bytes.end())
      throw damaged(path, "tensors ", quoteName(*previous), " and ", quoteName(*name), " overlap");
    previous = name;
  }
}

int64_t readHeaderLength(const std::string &path, const Descriptor &file, int64_t fileBytes) {
  uint64_t length = 0;
  if (pread(file.get(), &length, lengthBytes, 0) != lengthBytes)
    throw damaged(path, "it is cut off after ", fileBytes, " bytes");
  if (std::memcmp(&length, "version ", lengthBytes) == 0)
    throw Error(ErrorKind::InvalidArgument, "checkpoint file '", path,
                "' is a Git LFS pointer, not the weights; fetch them with git lfs pull");
  if (std::cmp_greater(length, fileBytes - lengthBytes))
    throw damaged(path, "its header of ", length, " bytes ends outside the file's ", fileBytes,
                  " bytes, so it is cut off or not safetensors");
  if (length > maxHeaderBytes)
    throw damaged(path, "its header of ", length, " bytes is over the format's limit of ",
                  maxHeaderBytes);
  return static_cast<int64_t>(length);
}

} // namespace

std::optional<plan::DType> StoredTensor::dtype() const {
  using enum plan::DType;
  for (const auto &[spelling, dtype] : {std::pair("F32", F32), {"F16", F16}, {"BF16", BF16}})
    if (type == spelling)
      return dtype;
  return std::nullopt;
}

std::string shapeText(std::span<const int64_t> shape) {
  std::string text;
  for (const int64_t size : shape)
    text += concat(text.empty() ? "" : ", ", size);
  return concat("[", text, "]");
}

// Without O_NONBLOCK, opening a pipe would wait for a writer.
SafetensorsReader::SafetensorsReader(const std::string &path)
    : file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  const bool isOpen = file && fstat(file.get(), &status) == 0;
  if (!isOpen || !S_ISREG(status.st_mode))
    throw Error(ErrorKind::InvalidArgument, "cannot read checkpoint file '", path,
                "': ", isOpen ? "it is not a plain file" : lastSystemError(),
                "; check that the download is complete");

  const int64_t headerBytes = readHeaderLength(path, file, status.st_size);
  const Mapping text(file, lengthBytes, headerBytes, Mapping::Access::Read);
  const auto *first = reinterpret_cast<const char *>(text.data());
  const Json header = Json::parse(first, first + headerBytes, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object())
    throw damaged(path, "its header is not a JSON object");
  for (const auto &[name, entry] : header.items())
    if (name != "__metadata__")
      tensors[name] = parseEntry(path, name, entry, lengthBytes + headerBytes);
  if (const auto notes = header.find("__metadata__"); notes != header.end() && notes->is_object())
    for (const auto &[key, value] : notes->items())
      if (value.is_string())
        metadata[key] = value.get<std::string>();
  requireSoundLayout(path, tensors, status.st_size);
}

std::optional<std::string> SafetensorsReader::findTwin(const std::string &name) const {
  const auto note = metadata.find(name);
  if (note == metadata.end() || !tensors.contains(note->second))
    return std::nullopt;
  return note->second;
}

const StoredTensor *SafetensorsReader::find(const std::string &name) const {
  const auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : &found->second;
}

std::vector<std::string> SafetensorsReader::names() const {
  std::vector<std::string> all;
  all.reserve(tensors.size());
  for (const auto &[name, tensor] : tensors)
    all.push_back(name);
  return all;
}

void SafetensorsReader::read(const StoredTensor &tensor, plan::Range rows, plan::Range columns,
                             float *values) const {
  const runtime::cpu::Elements elements(*tensor.dtype());
  const int64_t rowBytes = tensor.bytes.count / tensor.shape.front();
  const Mapping mapping(file, tensor.bytes.begin + (rows.begin * rowBytes), rows.count * rowBytes,
                        Mapping::Access::Read);
  // Older files do not align their tensors, so no element is read where it lies.
  std::vector<std::byte> aligned(elements.bytes(columns.count));
  for (int64_t row = 0; row < rows.count; ++row, values += columns.count) {
    std::copy_n(mapping.data() + (row * rowBytes) + elements.bytes(columns.begin), aligned.size(),
                aligned.begin());
    elements.load(aligned.data(), {values, values + columns.count});
  }
}

std::map<std::string, std::string> readSafetensorsIndex(const std::string &path) {
  const Json index = Json::parse(readTextFile(path, maxHeaderBytes, "checkpoint index"), nullptr,
                                 /*allow_exceptions=*/false);
  if (!index.contains("weight_map") || !index["weight_map"].is_object())
    throw damaged(path, "it is not JSON with a \"weight_map\" object");
  std::map<std::string, std::string> files;
  for (const auto &[name, file] : index["weight_map"].items()) {
    if (!file.is_string() || file.get<std::string>().find_first_of("/\n") != std::string::npos)
      throw damaged(path, "it gives tensor ", quoteName(name), " no file in its own folder");
    files[name] = file.get<std::string>();
  }
  return files;
}

SafetensorsWriter::SafetensorsWriter(std::string target, const Shapes &shapes)
    : path(std::move(target)), draftPath(concat(path, ".", getpid(), ".tmp")),
      file(open(draftPath.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  if (!file)
    fail(lastSystemError());
  if (struct stat old{}; stat(path.c_str(), &old) == 0 && !S_ISREG(old.st_mode))
    fail("it is not a plain file");

  Json header{{"__metadata__", {{"format", "pt"}}}};
  int64_t elements = 0;
  for (const auto &[name, shape] : shapes) {
    const plan::Range place{elements, static_cast<int64_t>(elementsOf(shape))};
    header[name] = {{"dtype", "F32"},
                    {"shape", shape},
                    {"data_offsets", {place.begin * floatBytes, place.end() * floatBytes}}};
    places[name] = place;
    elements = place.end();
  }
  std::string text = header.dump();
  text.resize((text.size() + lengthBytes - 1) / lengthBytes * lengthBytes, ' ');
  const int64_t headerBytes = std::ssize(text);
  for (auto &[name, place] : places)
    place.begin += (lengthBytes + headerBytes) / floatBytes;

  const int64_t fileBytes = lengthBytes + headerBytes + (elements * floatBytes);
  if (const int error = posix_fallocate(file.get(), 0, fileBytes))
    fail(concat(std::generic_category().message(error), " (it takes ", fileBytes, " bytes)"));
  contents.emplace(file, 0, fileBytes, Mapping::Access::Write);
  std::memcpy(contents->data(), &headerBytes, lengthBytes);
  std::memcpy(contents->data() + lengthBytes, text.data(), headerBytes);
}

SafetensorsWriter::~SafetensorsWriter() { unlink(draftPath.c_str()); }

std::span<float> SafetensorsWriter::values(const std::string &name) const {
  const plan::Range place = places.at(name);
  return {reinterpret_cast<float *>(contents->data()) + place.begin,
          static_cast<size_t>(place.count)};
}

void SafetensorsWriter::commit() {
  contents.reset();
  if (fsync(file.get()) != 0 || rename(draftPath.c_str(), path.c_str()) != 0)
    fail(lastSystemError());
}

void SafetensorsWriter::fail(const std::string &cause) const {
  unlink(draftPath.c_str());
  throw Error(ErrorKind::InvalidArgument, "cannot write '", path, "': ", cause,
              "; choose another path");
}

} // namespace tpo::harness
