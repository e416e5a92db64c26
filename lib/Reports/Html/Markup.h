// HTML and SVG that can only be built from escaped text, so that a name never turns into a tag.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <string>

namespace tpo::html {

class Markup {
public:
  Markup() = default;
  // NOLINTBEGIN(google-explicit-constructor): text stands wherever markup may.
  Markup(const std::string &text);
  Markup(const char *text) : Markup(std::string(text)) {}
  // NOLINTEND(google-explicit-constructor)

  struct Attribute {
    Attribute(llvm::StringLiteral name, std::string value) : name(name), value(std::move(value)) {}
    Attribute(llvm::StringLiteral name, double number);

    llvm::StringLiteral name;
    std::string value;
  };

  friend Markup element(llvm::StringLiteral tag, llvm::ArrayRef<Attribute> attributes,
                        const Markup &content);
  /// A whole page, which may load nothing and run nothing.
  friend std::string page(const std::string &title, llvm::StringLiteral style, const Markup &body);

  Markup &operator+=(const Markup &other);
  friend Markup operator+(Markup lhs, const Markup &rhs) {
    lhs += rhs;
    return lhs;
  }

private:
  std::string source;
};

Markup element(llvm::StringLiteral tag, llvm::ArrayRef<Markup::Attribute> attributes,
               const Markup &content = {});
std::string page(const std::string &title, llvm::StringLiteral style, const Markup &body);

} // namespace tpo::html
