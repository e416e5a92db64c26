#pragma once

#include "harness/files/Safetensors.h"
#include "harness/files/StoredParts.h"

namespace tpo::harness {

/// A plan's parameters in a Hugging Face checkpoint: a folder with safetensors in one file, or in
/// many with an index. It opens only the files that the plan needs.
class Checkpoint {
public:
  /// `path` may also be the one file. Throws unless every parameter is there, in its own shape and
  /// in a type that a plan could have.
  Checkpoint(const std::string &path, const plan::Plan &plan);

  /// Reads a rectangle of a parameter into dense `values`, mapping no more of the file than holds
  /// it. Several threads may read at once.
  void read(const std::string &parameter, plan::Range rows, plan::Range columns,
            float *values) const;
  /// The checkpoint's tensors that hold a parameter.
  [[nodiscard]] const StoredParts &partsOf(const std::string &parameter) const;

private:
  struct Location {
    StoredParts parts;
    /// For each part, its file, and the tensor as a matrix or a vector.
    std::vector<std::pair<const SafetensorsReader *, StoredTensor>> tensors;
    plan::WeightSource source;
  };

  /// `paths` has the file of each tensor.
  Location locate(const Parameter &parameter, StoredParts parts,
                  const std::map<std::string, std::string> &paths);
  /// Throws unless the head in `headFile` is a copy of the parameter `table`.
  void requireTied(const std::string &table, const std::string &headFile);
  const SafetensorsReader &open(const std::string &path);
  /// The path of each tensor's file.
  std::map<std::string, std::string> listTensors(const std::string &path);
  [[nodiscard]] const Location &locationOf(const std::string &parameter) const;

  /// By path.
  std::map<std::string, SafetensorsReader> files;
  /// By parameter.
  std::map<std::string, Location> locations;
};

} // namespace tpo::harness
