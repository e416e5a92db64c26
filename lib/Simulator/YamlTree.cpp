#include "tpo/Simulator/YamlTree.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Casting.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/YAMLParser.h"

namespace tpo {
namespace {

constexpr int maxDepth = 16;

std::string textOf(const llvm::yaml::ScalarNode &scalar) {
  llvm::SmallString<32> storage;
  return scalar.getValue(storage).str();
}

class TreeBuilder {
public:
  TreeBuilder() {
    sources.setDiagHandler(
        [](const llvm::SMDiagnostic &diagnostic, void *message) {
          *static_cast<std::string *>(message) =
              concat("line ", diagnostic.getLineNo(), ": not valid YAML (",
                     diagnostic.getMessage().str(), "); correct the syntax");
        },
        &syntaxError);
  }

  YamlNode build(llvm::StringRef text) {
    llvm::yaml::Stream stream(text, sources);
    llvm::yaml::document_iterator document = stream.begin();
    YamlNode root;
    fill(root, document->getRoot(), 0);
    const bool hasMore = ++document != stream.end();
    checkSyntax();
    if (hasMore)
      root.fail("the file holds several YAML documents; keep one");
    return root;
  }

private:
  void checkSyntax() const {
    if (!syntaxError.empty())
      throw Error(ErrorKind::InvalidArgument, syntaxError);
  }

  void fill(YamlNode &node, llvm::yaml::Node *source, int depth) {
    checkSyntax();
    if (depth > maxDepth)
      node.fail("values are nested more than ", maxDepth, " deep; flatten them");
    if (const auto *scalar = llvm::dyn_cast_if_present<llvm::yaml::ScalarNode>(source)) {
      node.kind = YamlNode::Kind::Scalar;
      node.text = textOf(*scalar);
      node.line = sources.FindLineNumber(scalar->getSourceRange().Start);
    } else if (auto *sequence = llvm::dyn_cast_if_present<llvm::yaml::SequenceNode>(source)) {
      node.kind = YamlNode::Kind::Sequence;
      for (llvm::yaml::Node &item : *sequence) {
        node.children.push_back({.path = node.path, .line = node.line});
        fill(node.children.back(), &item, depth + 1);
      }
    } else if (auto *mapping = llvm::dyn_cast_if_present<llvm::yaml::MappingNode>(source)) {
      fillMapping(node, *mapping, depth);
    } else if (source && !llvm::isa<llvm::yaml::NullNode>(source)) {
      node.fail("aliases and block text are not supported; write the value out");
    }
    checkSyntax();
  }

  void fillMapping(YamlNode &node, llvm::yaml::MappingNode &mapping, int depth) {
    node.kind = YamlNode::Kind::Mapping;
    llvm::StringSet<> seen;
    for (llvm::yaml::KeyValueNode &entry : mapping) {
      const auto *key = llvm::dyn_cast_if_present<llvm::yaml::ScalarNode>(entry.getKey());
      checkSyntax();
      if (!key)
        node.fail("a key is not plain text; write it as 'key: value'");
      YamlNode &child = node.children.emplace_back();
      child.key = textOf(*key);
      child.path = node.path.empty() ? child.key : node.path + "." + child.key;
      child.line = sources.FindLineNumber(key->getSourceRange().Start);
      if (!seen.insert(child.key).second)
        child.fail("key '", child.path, "' appears twice; remove one");
      fill(child, entry.getValue(), depth + 1);
    }
  }

  llvm::SourceMgr sources;
  std::string syntaxError;
};

} // namespace

const YamlNode *YamlNode::find(llvm::StringRef childKey) const {
  for (const YamlNode &child : children)
    if (child.key == childKey)
      return &child;
  return nullptr;
}

YamlNode parseYaml(llvm::StringRef text) {
  // The scanner takes only UTF-8, even in a comment.
  return TreeBuilder().build(llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text));
}

} // namespace tpo
