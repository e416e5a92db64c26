// The passes and the checker take a descriptor at its word. These tests hold every kernel to it.
#include "plan/json/StepSchema.h"
#include "runtime/SkipWithoutGpu.h"
#include "runtime/kernels/Probe.h"
#include "runtime/plan/Launches.h"

#include <gmock/gmock.h>
#include <regex>

namespace tpo::test {
namespace {

using testing::Contains;
using testing::IsEmpty;

/// A kernel's numbered sections share their code.
std::string withoutNumber(const std::string &name) {
  return name.substr(0, name.find_last_not_of("0123456789") + 1);
}

using Trial = std::tuple<tpo_device_t, const plan::Kernel *>;

std::vector<Trial> allTrials() {
  std::vector<Trial> trials;
  for (const plan::Kernel *kernel : plan::allKernels()) {
    trials.emplace_back(TPO_DEVICE_CPU, kernel);
    // A custom call runs the engine's code, and the probe's stand-in for that is CPU code.
    if (kernels::customCallOf(plan::Launch(*kernel)) == nullptr)
      trials.emplace_back(TPO_DEVICE_CUDA, kernel);
  }
  return trials;
}

class EveryKernel : public testing::TestWithParam<Trial> {};

TEST_P(EveryKernel, TouchesWhatItDeclares) {
  const auto [device, kernel] = GetParam();
  if (tpo_device_probe(device) != TPO_OK) {
    skipWithoutGpu(tpo_last_error());
    return;
  }
  std::vector<Sample> samples = guessSamples(*kernel);
  std::ranges::move(findSamples(*kernel), std::back_inserter(samples));

  std::set<std::string> given;
  for (const Sample &sample : samples) {
    std::string names;
    for (size_t index = 0; index < kernel->operands.size(); ++index)
      if (sample.launch().operands[index].isPresent()) {
        given.insert(withoutNumber(kernel->operands[index].name));
        names += " " + kernel->operands[index].name;
      }
    EXPECT_THAT(probe(sample, device), IsEmpty())
        << "in " << sample.plan.model << ", with" << names;
  }
  for (const plan::OperandSpec &operand : kernel->operands)
    EXPECT_TRUE(given.contains(withoutNumber(operand.name)))
        << "no launch of " << kernel->name << " gives '" << operand.name
        << "'; add one to a plan that examplePlans() lists in test/runtime/kernels/Samples.cpp";
}

INSTANTIATE_TEST_SUITE_P(Devices, EveryKernel, testing::ValuesIn(allTrials()),
                         [](const testing::TestParamInfo<Trial> &info) {
                           return (std::get<0>(info.param) == TPO_DEVICE_CPU ? "cpu_" : "cuda_") +
                                  std::get<1>(info.param)->name;
                         });

/// It has an honest kernel's name, and so runs that kernel's code.
template <typename Honest>
struct Liar : Honest {
  using Honest::reads;
  using Honest::writes;

  plan::OperandSpec &operator[](plan::Operand operand) { return this->operands[operand.index]; }
  [[nodiscard]] std::set<std::string> faults() const {
    return probe(guessSamples(*this).back(), TPO_DEVICE_CPU);
  }
};

TEST(LyingDescriptor, CallsAWriteARead) {
  Liar<kernels::ReduceAddNorm> liar;
  EXPECT_THAT(liar.faults(), IsEmpty());
  liar[liar.sum].access = plan::Access::Read;
  EXPECT_THAT(liar.faults(), Contains("it writes undeclared bytes in or near 'sum'"));
}

TEST(LyingDescriptor, CallsAReadAWrite) {
  Liar<kernels::ReduceAddNorm> liar;
  liar[liar.residual].access = plan::Access::Write;
  EXPECT_THAT(liar.faults(), Contains("'sum' depends on memory that it does not declare as read"));
}

TEST(LyingDescriptor, DeclaresOperandsThatItIgnores) {
  Liar<kernels::Copy> liar;
  liar.reads("idle");
  liar.writes("unwritten");
  EXPECT_THAT(liar.faults(),
              testing::IsSupersetOf({"it makes no use of 'idle'", "it leaves NaN in 'unwritten'"}));
}

TEST(LyingDescriptor, ReadsAWeightThatItDeclaresAsAGradient) {
  Liar<kernels::NormGrad> liar;
  liar[liar.norm].access = plan::Access::Gradient;
  EXPECT_THAT(liar.faults(),
              Contains("'input_grad' depends on memory that it does not declare as read"));
}

TEST(LyingDescriptor, HidesAGradient) {
  Liar<kernels::NormGrad> liar;
  liar[liar.norm].gradientFrom = {};
  EXPECT_THAT(liar.faults(),
              Contains("it writes undeclared bytes in or near the gradient of 'norm'"));
}

TEST(LyingDescriptor, DeclaresOneRowOfMany) {
  Liar<kernels::LossGrad> liar;
  liar[liar.losses].addressing = plan::Addressing::SingleRow;
  EXPECT_THAT(liar.faults(), Contains("it leaves NaN in 'logits_grad'"));
}

/// Lists the keys that a plan's reader and writer use.
struct KeyList {
  void required(const char *key, const auto & /*value*/) { keys.emplace_back(key); }
  void optional(const char *key, const auto &.../*valueAndFallback*/) { keys.emplace_back(key); }

  std::vector<std::string> keys;
};

/// The names in a launch that are not words, or that mean two things in its JSON or in its IR.
std::vector<std::string> badNamesOf(const plan::Kernel &kernel) {
  plan::Step step{plan::Launch(kernel)};
  // The keywords of sched.launch that JSON does not have too.
  KeyList list{{"attributes", "joins", "loc", "with"}};
  plan::schema::fields(list, step);
  std::vector<std::string> bad;
  for (const std::string &key : list.keys)
    if (std::ranges::count(list.keys, key) > 1 ||
        !std::regex_match(key, std::regex("[a-z][a-z0-9_]*")))
      bad.push_back(key);
  return bad;
}

TEST(Names, DoNotCollide) {
  std::set<std::string> steps(plan::messageNames.begin(), plan::messageNames.end());
  for (const plan::Kernel *kernel : plan::allKernels()) {
    EXPECT_TRUE(steps.insert(kernel->name).second)
        << "two kinds of step are called " << kernel->name;
    EXPECT_THAT(badNamesOf(*kernel), IsEmpty()) << "in " << kernel->name;
  }
}

TEST(Names, ThatCollideAreFound) {
  for (const char *name : {"input", "epsilon", "after", "op", "with", "two words"}) {
    Liar<kernels::ReduceAddNorm> liar;
    liar.reads(name);
    EXPECT_THAT(badNamesOf(liar), Contains(name));
  }
}

} // namespace
} // namespace tpo::test
