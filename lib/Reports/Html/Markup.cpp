#include "Markup.h"

#include "support/Error.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

namespace tpo::html {

Markup::Markup(const std::string &text) {
  llvm::raw_string_ostream stream(source);
  llvm::printHTMLEscaped(llvm::json::isUTF8(text) ? text : llvm::json::fixUTF8(text), stream);
}

Markup::Attribute::Attribute(llvm::StringLiteral name, double number)
    : name(name), value(llvm::formatv("{0:F2}", number)) {}

Markup &Markup::operator+=(const Markup &other) {
  source += other.source;
  return *this;
}

Markup element(llvm::StringLiteral tag, llvm::ArrayRef<Markup::Attribute> attributes,
               const Markup &content) {
  Markup markup;
  markup.source = '<' + tag.str();
  for (const Markup::Attribute &attribute : attributes)
    markup.source += concat(' ', attribute.name.str(), "=\"", Markup(attribute.value).source, '"');
  markup.source += concat('>', content.source, "</", tag.str(), '>');
  return markup;
}

std::string page(const std::string &title, llvm::StringLiteral style, const Markup &body) {
  return concat(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>)",
                Markup(title).source, "</title>\n<style>", style.str(), "</style>\n</head>\n<body>",
                body.source, "</body>\n</html>\n");
}

} // namespace tpo::html
