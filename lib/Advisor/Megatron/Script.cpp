#include "Script.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

using llvm::ArrayRef;
using llvm::StringRef;

namespace tpo::advisor {
namespace {

using Words = std::vector<Word>;

/// Variables that repeat each other can double in size with every line.
constexpr int64_t maxExpandedBytes = 16 << 20;
constexpr int maxDefaultDepth = 16;

bool isNameLetter(char letter) { return llvm::isAlnum(letter) || letter == '_'; }
bool hasFlags(ArrayRef<Word> words) { return llvm::any_of(words, std::mem_fn(&Word::isFlag)); }

/// Of `[ A == B ]` and its kin; empty for any other condition.
std::optional<bool> evaluate(ArrayRef<Word> test) {
  if (test.size() != 5 || !test[0].text.starts_with('[') ||
      llvm::any_of(test, [](const Word &word) {
        return word.isUncertain || word.text.find_first_of("$*") != std::string::npos;
      }))
    return std::nullopt;
  const StringRef relation = test[2].text;
  if (relation == "==" || relation == "=" || relation == "-eq")
    return test[1].text == test[3].text;
  if (relation == "!=" || relation == "-ne")
    return test[1].text != test[3].text;
  return std::nullopt;
}

class ScriptReader {
public:
  Command run(ArrayRef<Word> words) && {
    rest = words;
    while (!rest.empty()) {
      const Word &word = take();
      if (!readKeyword(word) && !readAssignment(word) && isTaken() != false)
        expand(word, command.words);
    }
    const bool usesVariables = llvm::any_of(variables, [](const auto &entry) {
      return entry.second.isPassed && hasFlags(entry.second.words);
    });
    for (const auto &[name, variable] : variables)
      if (!usesVariables && !variable.isUsed && hasFlags(variable.words))
        llvm::append_range(command.words, variable.words);
    return std::move(command);
  }

private:
  struct Variable {
    Words words;
    bool isUsed = false;
    /// A command uses it, and not only another variable.
    bool isPassed = false;
  };

  /// Each is empty where it is not known.
  struct Branch {
    std::optional<bool> isTaken;
    /// Whether this or an earlier branch of the same `if` is.
    std::optional<bool> isDecided;
  };

  const Word &take() { return rest.consume_front(); }

  ArrayRef<Word> takeStatement() {
    const auto words = rest.take_until([](const Word &word) { return word.startsStatement; });
    rest = rest.drop_front(words.size());
    return words;
  }

  [[nodiscard]] std::optional<bool> isTaken() const {
    std::optional<bool> taken = true;
    for (const Branch &branch : branches) {
      if (branch.isTaken == false)
        return false;
      if (!branch.isTaken)
        taken.reset();
    }
    return taken;
  }

  void enterBranch(std::optional<bool> condition) {
    Branch &branch = branches.back();
    if (branch.isDecided == true || condition == false)
      branch.isTaken = false;
    else
      branch.isTaken = branch.isDecided ? condition : std::nullopt;
    if (branch.isDecided != true && condition != false)
      branch.isDecided = condition;
  }

  bool readKeyword(const Word &word) {
    const StringRef text = word.text;
    if (!word.startsStatement)
      return false;
    // A sentence may start with one of these words too.
    const auto isFollowedBy = [&](StringRef keyword) {
      const ArrayRef<Word> own =
          rest.take_until([](const Word &next) { return next.startsStatement; });
      return rest.size() > own.size() && rest[own.size()].text == keyword;
    };
    if ((text == "if" || (text == "elif" && !branches.empty())) && isFollowedBy("then")) {
      Words test;
      for (const Word &operand : takeStatement())
        expand(operand, test);
      if (text == "if")
        branches.push_back({.isDecided = false});
      enterBranch(evaluate(test));
    } else if (text == "else" && !branches.empty()) {
      enterBranch(true);
    } else if (text == "do" || (text == "case" && rest.size() > 1 && rest[1].text == "in")) {
      branches.emplace_back();
    } else if (llvm::is_contained({"fi", "done", "esac"}, text) && !branches.empty()) {
      branches.pop_back();
    } else if (text == "source" || text == ".") {
      const ArrayRef<Word> operands = takeStatement();
      if (!operands.empty() && !StringRef(operands.front().text).contains("activate"))
        command.unread.push_back("source " + operands.front().text);
    } else if (text == "echo") {
      std::ignore = takeStatement();
    } else {
      return false;
    }
    return true;
  }

  bool readAssignment(const Word &word) {
    const StringRef name = StringRef(word.text).take_while(isNameLetter);
    StringRef value = StringRef(word.text).drop_front(name.size());
    const bool appends = value.consume_front("+");
    if (name.empty() || !value.consume_front("="))
      return false;

    Words words = appends ? variables[name.str()].words : Words();
    spend(words, word.line);
    if (value != "(") {
      expand({value.str(), word.line, /*startsStatement=*/true}, words);
    } else {
      while (!rest.empty() && rest.front().text != ")")
        expand(take(), words);
      if (rest.empty())
        throw errorAtLine(word.line, "the list ", name.str(),
                          " is never closed; add a ), or check that the text is not cut off");
      take();
    }
    if (isTaken() != false)
      assign(variables[name.str()], std::move(words));
    return true;
  }

  /// In a branch that may not run, the variable keeps both values, each in doubt where they differ.
  void assign(Variable &variable, Words words) {
    if (!isTaken()) {
      const auto [kept, changed] =
          std::ranges::mismatch(variable.words, words, {}, &Word::text, &Word::text);
      for (Word &word : llvm::make_range(kept, variable.words.end()))
        word.isUncertain = true;
      variable.words.insert(variable.words.end(), changed, words.end());
    } else {
      variable.words = std::move(words);
    }
    variable.isUsed = false;
  }

  void spend(ArrayRef<Word> words, int64_t line) {
    for (const Word &word : words)
      expandedBytes += static_cast<int64_t>(word.text.size() + sizeof(Word));
    if (expandedBytes > maxExpandedBytes)
      throw errorAtLine(line, "the variables expand to more than the limit of ", maxExpandedBytes,
                        " bytes; paste the expanded arguments");
  }

  /// The words of `$NAME` or `${...}`, or the reference itself if they are not known.
  Words lookUp(const Word &reference, bool isPassed, int depth) {
    StringRef inner = StringRef(reference.text).drop_front();
    if (inner.consume_front("{"))
      inner = inner.drop_back();
    const StringRef name = inner.take_while(isNameLetter);
    StringRef suffix = inner.drop_front(name.size());
    const bool hasDefault = suffix.consume_front(":-") || suffix.consume_front(":=");
    auto *entry = variables.find(name.str());
    if (entry != variables.end() && (hasDefault ? !entry->second.words.empty()
                                                : llvm::is_contained({"", "[@]", "[*]"}, suffix))) {
      entry->second.isUsed = true;
      entry->second.isPassed |= isPassed;
      return entry->second.words;
    }
    if (!hasDefault || depth == maxDefaultDepth) {
      if (isPassed && (name.contains("ARGS") || name.contains("OPT") || inner == "@"))
        command.unread.push_back(reference.text);
      return {reference};
    }
    Words words;
    expand({suffix.trim("\"'").str(), reference.line}, words, depth + 1);
    return words;
  }

  /// Splits `word` at its spaces, as the shell does when it passes a quoted list on.
  void expand(const Word &word, Words &output, int depth = 0) {
    const size_t first = output.size();
    int64_t line = word.line;
    bool isJoined = false;
    for (StringRef text = word.text; !text.empty();) {
      size_t length = measureSubstitution(text);
      if (length == 0)
        length = text.starts_with("$@") ? 2 : 1 + text.drop_front().take_while(isNameLetter).size();
      if (llvm::isSpace(text.front())) {
        line += text.front() == '\n' ? 1 : 0;
        isJoined = false;
        text = text.drop_front();
        continue;
      }
      const Word piece = {text.take_front(length).str(), line};
      text = text.drop_front(length);
      const Words values = piece.text.starts_with('$')
                               ? lookUp(piece, &output == &command.words, depth)
                               : Words{piece};
      spend(values, line);
      ArrayRef<Word> added = values;
      if (isJoined && !added.empty()) {
        output.back().isUncertain |= added.front().isUncertain;
        output.back().text += added.consume_front().text;
      }
      llvm::append_range(output, added);
      isJoined = isJoined || !values.empty();
    }
    if (first < output.size())
      output[first].startsStatement = word.startsStatement;
    for (Word &added : llvm::drop_begin(output, first))
      added.isUncertain |= !isTaken();
  }

  ArrayRef<Word> rest;
  llvm::MapVector<std::string, Variable, llvm::StringMap<unsigned>> variables;
  std::vector<Branch> branches;
  int64_t expandedBytes = 0;
  Command command;
};

} // namespace

Command readScript(StringRef text) { return ScriptReader().run(splitWords(text)); }

} // namespace tpo::advisor
