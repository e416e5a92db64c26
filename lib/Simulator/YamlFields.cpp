#include "tpo/Simulator/YamlFields.h"

#include "tpo/Import/Spelling.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>
#include <iomanip>

namespace tpo::yaml {
namespace {

/// As `listChoices`, but a key that belongs in another section is suggested with its path.
std::string listKeys(llvm::StringRef written, llvm::ArrayRef<std::string> keys,
                     llvm::ArrayRef<Field> fields) {
  std::vector<std::string> leaves;
  for (const Field &field : fields)
    leaves.push_back(llvm::StringRef(field.path).rsplit('.').second.str());
  const std::optional<std::string> leaf = findClosestName(written, leaves);
  if (!leaf || leaf->empty() || (*leaf != written && findClosestName(written, keys)))
    return listChoices(written, keys);
  return "one of " + llvm::join(keys, ", ") + " (the closest is " +
         std::string(fields[llvm::find(leaves, *leaf) - leaves.begin()].path) + ")";
}

} // namespace

double readNumber(const YamlNode &node, llvm::StringRef text, Bounds bounds) {
  double value = 0;
  if (!text.empty() && llvm::to_float(text, value) && value >= bounds.least &&
      value <= bounds.most && (!bounds.wholeOnly || value == std::floor(value)))
    return value;
  node.fail("'", node.path, "' cannot be ",
            text.empty() ? "empty or nested" : "'" + text.str() + "'", "; give a ",
            bounds.wholeOnly ? "whole " : "", "number from ", std::setprecision(16), bounds.least,
            " to ", bounds.most);
}

size_t readChoice(const YamlNode &node, llvm::ArrayRef<const char *> names) {
  const auto *found = llvm::find(names, node.text);
  if (found == names.end())
    node.fail("'", node.path, "' cannot be '", node.text, "'; use one of ",
              llvm::join(names, ", "));
  return found - names.begin();
}

const std::vector<YamlNode> &entriesOf(const YamlNode &node) {
  if (node.kind != YamlNode::Kind::Mapping)
    node.fail(node.path.empty() ? "a profile" : "'" + node.path + "'",
              " must hold keys; write them as 'key: value'");
  return node.children;
}

Field flag(llvm::StringRef path, bool &target) {
  return {path, [&target](const YamlNode &node) {
            if (node.text != "true" && node.text != "false")
              node.fail("'", node.path, "' is not a switch; give true or false");
            target = node.text == "true";
          }};
}

Field readEarlier(llvm::StringRef path) {
  return {path, [](const YamlNode &) {}};
}

Field optional(Field field) {
  field.isRequired = false;
  return field;
}

void readSection(const YamlNode &section, std::vector<Field> &fields) {
  const std::string prefix = section.path.empty() ? "" : section.path + ".";
  std::vector<std::string> keys;
  for (const Field &field : fields)
    if (llvm::StringRef rest = field.path;
        rest.consume_front(prefix) && !llvm::is_contained(keys, rest.split('.').first))
      keys.push_back(rest.split('.').first.str());

  for (const YamlNode &entry : entriesOf(section)) {
    if (!llvm::is_contained(keys, entry.key))
      entry.fail("unknown key '", entry.path, "'; use ", listKeys(entry.key, keys, fields));
    const auto field = std::ranges::find(fields, entry.path, &Field::path);
    if (field == fields.end()) {
      readSection(entry, fields);
      continue;
    }
    field->read(entry);
    field->isRequired = false;
  }
}

void checkVersion(const YamlNode &root, int newestVersion) {
  const YamlNode *version = root.find("version");
  if (!version)
    root.fail("key 'version' is missing; add 'version: ", newestVersion, "'");
  if (readNumber(*version, count) > newestVersion)
    version->fail("version ", version->text, " is newer than this tpo, which reads version ",
                  newestVersion, "; upgrade tpo");
}

std::vector<std::string> namesOf(llvm::ArrayRef<Builtin> builtins) {
  std::vector<std::string> names;
  for (const Builtin &builtin : builtins)
    names.push_back(builtin.name.str());
  return names;
}

std::string listChoices(llvm::StringRef written, llvm::ArrayRef<std::string> names) {
  const std::optional<std::string> closest = findClosestName(written, names);
  return "one of " + llvm::join(names, ", ") +
         (closest ? " (the closest is " + *closest + ")" : "");
}

} // namespace tpo::yaml
