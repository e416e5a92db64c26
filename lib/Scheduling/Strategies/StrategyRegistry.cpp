#include "BuiltinStrategies.h"
#include "plan/Limits.h"
#include "plan/Strategies.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace tpo {
namespace {

std::vector<std::unique_ptr<Strategy>> &getRegistry() {
  static std::vector<std::unique_ptr<Strategy>> registry = createBuiltinStrategies();
  return registry;
}

bool fitsPlan(const Cut &cut) {
  return !cut.blocks.empty() && std::ssize(cut.blocks) <= plan::limits::blocks &&
         llvm::all_of(cut.blocks, [](int64_t share) {
           return share >= 1 && share <= plan::limits::blockShare;
         });
}

} // namespace

llvm::Error registerStrategy(std::unique_ptr<Strategy> strategy) {
  const llvm::StringRef name = strategy->getName();
  const auto refuse = [&](const llvm::Twine &cause) {
    return llvm::createStringError("cannot register strategy '" + name + "': " + cause);
  };
  if (!plan::isStrategyName(name))
    return refuse(llvm::Twine("its name is malformed; ") + plan::strategyNameRule);
  if (findStrategy(name) != nullptr)
    return refuse("its name is taken; use another");
  for (const Cut &cut : strategy->getCuts())
    if (!fitsPlan(cut))
      return refuse(llvm::formatv("it has the cut [{0}]; use 1 to {1} blocks, with shares from 1 "
                                  "to {2}",
                                  llvm::make_range(cut.blocks.begin(), cut.blocks.end()),
                                  plan::limits::blocks, plan::limits::blockShare));
  getRegistry().push_back(std::move(strategy));
  return llvm::Error::success();
}

llvm::ArrayRef<std::unique_ptr<Strategy>> getStrategies() { return getRegistry(); }

const Strategy *findStrategy(llvm::StringRef name) {
  for (const std::unique_ptr<Strategy> &strategy : getStrategies())
    if (strategy->getName() == name)
      return strategy.get();
  return nullptr;
}

std::string listStrategies() {
  std::string text;
  for (const std::unique_ptr<Strategy> &strategy : getStrategies()) {
    if (!text.empty())
      text += strategy == getStrategies().back() ? " or " : ", ";
    text += strategy->getName();
  }
  return text;
}

} // namespace tpo
