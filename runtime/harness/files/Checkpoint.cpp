#include "harness/files/Checkpoint.h"

#include "device/cpu/Blocks.h"
#include "harness/files/Text.h"
#include "plan/Limits.h"
#include "support/Error.h"

#include <filesystem>

namespace tpo::harness {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view indexEnding = ".safetensors.index.json";
constexpr const char *headName = "lm_head.weight";

/// The checkpoint's index, or its only file.
fs::path findEntry(const fs::path &folder) {
  const auto failure = [&](const auto &...cause) {
    return Error(ErrorKind::InvalidArgument, "checkpoint folder '", folder.string(), "'", cause...);
  };
  std::set<std::string> indices;
  std::set<std::string> files;
  bool hasPickles = false;
  std::error_code error;
  for (const fs::directory_entry &entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    // macOS leaves a hidden twin beside each file that it copies.
    if (name.starts_with('.'))
      continue;
    if (name.ends_with(indexEnding))
      indices.insert(name);
    if (name.ends_with(".safetensors"))
      files.insert(name);
    hasPickles |= name.starts_with("pytorch_model");
  }
  if (error)
    throw failure(": ", error.message(), "; give the path of a downloaded model");
  // In the order in which transformers looks.
  for (const std::string usual : {"model.safetensors", "model.safetensors.index.json"})
    if (files.contains(usual) || indices.contains(usual))
      return folder / usual;
  if (indices.size() == 1 || files.size() == 1)
    return folder / *(indices.size() == 1 ? indices : files).begin();
  if (!files.empty())
    throw failure(" has ", files.size(), " safetensors files but no model", indexEnding,
                  "; download that too, or give the path of one file");
  throw failure(" has no .safetensors file; ",
                hasPickles ? "convert its pytorch_model files with save_pretrained"
                           : "download the model's weights into it");
}

/// A model that was saved without its head, as GPT-2 was, lacks the first word of every name. One
/// that was saved beside a vision tower, as Gemma 3 was, has a word more.
std::optional<std::string> findName(const std::map<std::string, std::string> &tensors,
                                    const std::string &name) {
  const std::string rest = name.substr(name.find('.') + 1);
  for (const std::string &spelling :
       {name, rest, "language_model." + name, "model.language_model." + rest})
    if (tensors.contains(spelling))
      return spelling;
  return std::nullopt;
}

/// The way to store a parameter whose first tensor the checkpoint has, under the checkpoint's
/// names. Empty if there is none.
StoredParts findParts(const std::map<std::string, std::string> &tensors,
                      const Parameter &parameter) {
  for (StoredParts &parts : waysToStore(parameter))
    if (findName(tensors, parts.front().name)) {
      for (StoredPart &part : parts)
        part.name = findName(tensors, part.name).value_or(part.name);
      return std::move(parts);
    }
  return {};
}

bool isEmbedding(const Parameter &parameter) {
  return parameter.name.ends_with("embed_tokens.weight") || parameter.name.ends_with("wte.weight");
}

void requireFit(const std::string &file, const std::string &name, const StoredTensor *tensor,
                const std::vector<int64_t> &shape) {
  const auto failure = [&](const auto &...cause) {
    return Error(ErrorKind::InvalidArgument, "checkpoint file '", file, "': tensor '", name, "' ",
                 cause...);
  };
  if (!tensor)
    throw failure("is missing, though the index lists it; download or save the checkpoint again");
  if (!tensor->dtype())
    throw failure("has type ", quote(tensor->type), "; use a checkpoint in F32, F16 or BF16");
  if (tensor->shape != shape)
    throw failure("has shape ", shapeText(tensor->shape), ", but the plan needs ", shapeText(shape),
                  "; compile the plan from this checkpoint's config.json");
}

/// A bias or a scale beside a weight belongs to it, so leaving it out would run another model.
void requireWholeModules(const std::string &path, const std::map<std::string, std::string> &tensors,
                         const std::set<std::string> &used) {
  const auto moduleOf = [](const std::string &name) { return name.substr(0, name.rfind('.')); };
  for (const auto &[name, file] : tensors)
    if (const std::string weight = moduleOf(name) + ".weight";
        used.contains(weight) && !used.contains(name))
      throw Error(ErrorKind::InvalidArgument, "checkpoint '", path, "' has tensor ",
                  quote(name, plan::limits::nameBytes), ", but the plan uses '", weight,
                  "' without it; compile the plan from this checkpoint's config.json");
}

/// As in "model.layers.7.". Empty for a tensor outside the layers.
std::string layerOf(const std::string &name) {
  for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1))
    if (const size_t end = name.find_first_not_of("0123456789", dot + 1);
        end != std::string::npos && end > dot + 1 && name[end] == '.')
      return name.substr(0, end + 1);
  return {};
}

/// Nor may a layer have more weights than the plan knows, such as a QK-norm.
void requireWholeLayers(const std::string &path, const std::map<std::string, std::string> &tensors,
                        const std::set<std::string> &used) {
  std::set<std::string> layers;
  for (const std::string &name : used)
    layers.insert(layerOf(name));
  layers.erase("");
  for (const auto &[name, file] : tensors)
    if (name.ends_with(".weight") && !used.contains(name) && layers.contains(layerOf(name)))
      throw Error(ErrorKind::InvalidArgument, "checkpoint '", path, "' has tensor ",
                  quote(name, plan::limits::nameBytes),
                  ", but the plan runs that layer "
                  "without it; compile the plan from this checkpoint's config.json");
}

} // namespace

Checkpoint::Checkpoint(const std::string &path, const plan::Plan &plan) {
  const std::map<std::string, std::string> tensors = listTensors(path);
  const std::vector<Parameter> parameters = parametersOf(plan);
  const bool hasOwnHead =
      std::ranges::find(parameters, headName, &Parameter::name) != parameters.end();
  const bool hasLogits =
      std::ranges::find(plan.tensors, "logits", &plan::Tensor::name) != plan.tensors.end();
  // A stage with no logits cannot know that the head is tied, unless the file says so.
  const auto isTiedToStoredHead = [&](const Parameter &parameter) {
    return isEmbedding(parameter) && !hasOwnHead && tensors.contains(headName) &&
           (hasLogits || std::ranges::any_of(files, [&](const auto &file) {
              return file.second.findTwin(parameter.source.tensor) == headName;
            }));
  };

  std::set<std::string> used;
  for (const Parameter &parameter : parameters) {
    StoredParts parts = findParts(tensors, parameter);
    if (parts.empty())
      parts.push_back({isTiedToStoredHead(parameter) ? headName : parameter.source.tensor,
                       parameter.storedShape()});
    for (const StoredPart &part : parts) {
      if (!tensors.contains(part.name))
        throw Error(ErrorKind::InvalidArgument, "checkpoint '", path, "' has no tensor '",
                    part.name, "'; compile the plan from this checkpoint's config.json");
      used.insert(part.name);
    }
    locations[parameter.name] = locate(parameter, parts, tensors);
    if (parts.front().name != headName && isTiedToStoredHead(parameter))
      requireTied(parameter.name, tensors.at(headName));
  }
  // So that a bias on a tied head is refused too.
  if (hasLogits && std::ranges::any_of(parameters, isEmbedding))
    used.insert(headName);
  requireWholeModules(path, tensors, used);
  requireWholeLayers(path, tensors, used);
}

Checkpoint::Location Checkpoint::locate(const Parameter &parameter, StoredParts parts,
                                        const std::map<std::string, std::string> &paths) {
  Location location{.parts = std::move(parts), .source = parameter.source};
  for (const auto &[name, shape] : location.parts) {
    const SafetensorsReader &file = open(paths.at(name));
    requireFit(paths.at(name), name, file.find(name), shape);
    StoredTensor &matrix = location.tensors.emplace_back(&file, *file.find(name)).second;
    if (shape.size() == 3)
      matrix.shape = {shape[0] * shape[1], shape[2]};
  }
  return location;
}

void Checkpoint::requireTied(const std::string &table, const std::string &headFile) {
  constexpr int64_t elementsAtOnce = int64_t{1} << 20;
  const SafetensorsReader &file = open(headFile);
  const StoredTensor *head = file.find(headName);
  const auto &[tableFile, embedding] = locationOf(table).tensors.front();
  requireFit(headFile, headName, head, embedding.shape);
  const plan::Range columns{0, head->shape.size() > 1 ? head->shape[1] : 1};
  std::vector<float> own;
  std::vector<float> tied;
  runtime::cpu::forEachBlock(
      {0, head->shape[0]}, (elementsAtOnce / columns.count) + 1, [&](plan::Range rows) {
        own.resize(rows.count * columns.count);
        tied.resize(own.size());
        file.read(*head, rows, columns, own.data());
        tableFile->read(embedding, rows, columns, tied.data());
        // By their bits, since rows that no token uses may hold NaN.
        if (!std::ranges::equal(std::as_bytes(std::span(own)), std::as_bytes(std::span(tied))))
          throw Error(ErrorKind::InvalidArgument, "checkpoint file '", headFile, "': tensor '",
                      headName, "' differs from '", table,
                      "', which the plan ties it to; compile with "
                      "\"tie_word_embeddings\": false in the config");
      });
}

const SafetensorsReader &Checkpoint::open(const std::string &path) {
  return files.try_emplace(path, path).first->second;
}

std::map<std::string, std::string> Checkpoint::listTensors(const std::string &path) {
  std::error_code absent;
  const fs::path entry = fs::is_regular_file(path, absent) ? fs::path(path) : findEntry(path);
  std::map<std::string, std::string> tensors;
  if (entry.string().ends_with(indexEnding))
    for (const auto &[name, file] : readSafetensorsIndex(entry))
      tensors[name] = entry.parent_path() / file;
  else
    for (const std::string &name : open(entry).names())
      tensors[name] = entry;
  return tensors;
}

const Checkpoint::Location &Checkpoint::locationOf(const std::string &parameter) const {
  const auto found = locations.find(parameter);
  if (found == locations.end())
    throw Error(ErrorKind::InvalidPlan, "the plan has no weight for the model's parameter '",
                parameter, "'; compile it again");
  return found->second;
}

const StoredParts &Checkpoint::partsOf(const std::string &parameter) const {
  return locationOf(parameter).parts;
}

void Checkpoint::read(const std::string &parameter, plan::Range rows, plan::Range columns,
                      float *values) const {
  const auto &[parts, tensors, source] = locationOf(parameter);
  const auto &[file, tensor] = tensors.front();
  rows.begin += source.firstRow;
  if (!source.isTransposed) {
    const int64_t each = tensor.shape.front();
    for (int64_t row = rows.begin; row < rows.end();) {
      const plan::Range inPart{row % each, std::min(each - (row % each), rows.end() - row)};
      const auto &[partFile, part] = tensors[row / each];
      partFile->read(part, inPart, columns, values + ((row - rows.begin) * columns.count));
      row += inPart.count;
    }
    return;
  }
  std::vector<float> stored(columns.count * rows.count);
  file->read(tensor, columns, rows, stored.data());
  for (int64_t row = 0; row < rows.count; ++row)
    for (int64_t column = 0; column < columns.count; ++column)
      *values++ = stored[(column * rows.count) + row];
}

} // namespace tpo::harness
