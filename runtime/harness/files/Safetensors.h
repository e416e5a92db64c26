// The safetensors format: a length of eight bytes, a JSON header of that length, then the tensors.
#pragma once

#include "harness/files/Mapping.h"
#include "plan/Plan.h"

#include <map>
#include <span>

namespace tpo::harness {

struct StoredTensor {
  /// As the format spells it, such as "BF16".
  std::string type;
  std::vector<int64_t> shape;
  /// Where it lies in the file.
  plan::Range bytes;

  /// Nothing for a type that a plan cannot have.
  [[nodiscard]] std::optional<plan::DType> dtype() const;
};

/// As in "[768, 2304]".
std::string shapeText(std::span<const int64_t> shape);

class SafetensorsReader {
public:
  /// Reads only the header. Throws unless every tensor that it lists lies within the file.
  explicit SafetensorsReader(const std::string &path);

  /// Null if the file has no such tensor.
  [[nodiscard]] const StoredTensor *find(const std::string &name) const;
  [[nodiscard]] std::vector<std::string> names() const;
  /// Of tensors that share memory, `safetensors.torch.save_model` stores one, and notes its name
  /// for the others. Nothing if the file has no such note on `name`.
  [[nodiscard]] std::optional<std::string> findTwin(const std::string &name) const;
  /// Maps some rows of a matrix or a vector, and widens some of their columns into dense `values`.
  /// Several threads may read at once.
  void read(const StoredTensor &tensor, plan::Range rows, plan::Range columns, float *values) const;

private:
  Descriptor file;
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// Reads the `model.safetensors.index.json` of a checkpoint in many files: each tensor's file name.
std::map<std::string, std::string> readSafetensorsIndex(const std::string &path);

/// A file of f32 tensors that is filled in any order, without holding it in memory. Whatever is at
/// its path stays until `commit`.
class SafetensorsWriter {
public:
  using Shapes = std::map<std::string, std::vector<int64_t>>;

  /// Reserves the disk space, so that a bad path or a full disk shows before any work is done.
  SafetensorsWriter(std::string target, const Shapes &shapes);
  ~SafetensorsWriter();

  /// Starts as zeros.
  [[nodiscard]] std::span<float> values(const std::string &name) const;
  void commit();

private:
  [[noreturn]] void fail(const std::string &cause) const;

  std::string path;
  std::string draftPath;
  Descriptor file;
  /// In elements, from the start of the file.
  std::map<std::string, plan::Range> places;
  std::optional<Mapping> contents;
};

} // namespace tpo::harness
