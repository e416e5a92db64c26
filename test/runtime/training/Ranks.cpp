#include "runtime/training/Ranks.h"

#include "harness/backend/Threads.h"
#include "plan/json/PlanJson.h"

#include <cmath>
#include <gtest/gtest.h>
#include <random>
#include <thread>

namespace tpo::test {
namespace {

constexpr int64_t deadlineMillis = 20000;

} // namespace

void require(tpo_status_t status) {
  if (status != TPO_OK)
    throw std::runtime_error(tpo_last_error());
}

Floats randomFloats(size_t count, unsigned seed, float scale) {
  std::mt19937 engine(seed);
  std::uniform_real_distribution<float> distribution(-scale, scale);
  Floats values(count);
  std::ranges::generate(values, [&] { return distribution(engine); });
  return values;
}

Parameters randomParameters(const plan::Plan &plan, unsigned seed) {
  Parameters parameters;
  for (const plan::Weight &weight : plan.weights)
    for (size_t part = 0; part < weight.names.size(); ++part)
      parameters[weight.names[part]] =
          randomFloats(weight.shape.parts[part].size * weight.shape.columns.size, ++seed, 0.7F);
  return parameters;
}

Arena::Arena(int64_t bytes) : bytes(bytes), lines(plan::alignBuffer(bytes) / sizeof(Line)) {
  for (Line &line : lines)
    std::ranges::fill(line.bytes, 0xFF);
}

void Ranks::forEachElement(const Rank &rank, auto &&visit) const {
  for (int weight = 0; weight < std::ssize(columns); ++weight) {
    tpo_tensor_info_t info{sizeof(info)};
    require(tpo_plan_get_tensor(plan, rank.index, TPO_WEIGHT, weight, &info));
    size_t local = 0;
    for (int index = 0; index < info.part_count; ++index) {
      tpo_part_info_t part{sizeof(part)};
      require(tpo_plan_get_part(plan, rank.index, TPO_WEIGHT, weight, index, &part));
      const std::string name = part.name;
      for (int64_t row = part.first_row; row < part.first_row + part.rows; ++row)
        for (int64_t column = 0; column < part.columns; ++column)
          visit(name, weight, local++, (row * columns[weight]) + part.first_column + column);
    }
  }
}

Ranks::Ranks(const plan::Plan &source, const Parameters &parameters) : members(source.tp) {
  const std::string json = toJson(source);
  require(tpo_plan_parse(json.data(), json.size(), &plan));
  for (const plan::Weight &weight : source.weights)
    columns.push_back(weight.shape.columns.size);
  for (int index = 0; index < source.tp; ++index) {
    Rank &rank = members[index];
    rank.index = index;
    rank.scratch = Arena(source.scratchBytes);
    for (int weight = 0; weight < std::ssize(columns); ++weight) {
      tpo_tensor_info_t info{sizeof(info)};
      require(tpo_plan_get_tensor(plan, index, TPO_WEIGHT, weight, &info));
      rank.weightPointers.push_back(rank.weights.emplace_back(info.rows * info.columns).data());
      float *gradient = rank.gradients.emplace_back(info.rows * info.columns).data();
      rank.gradientPointers.push_back(info.has_gradient ? gradient : nullptr);
    }
  }
  load(parameters);

  harness::Rendezvous rendezvous(source.tp);
  onEach([&](Rank &rank) {
    const tpo_group_options_t options{.struct_size = sizeof(options),
                                      .rank = rank.index,
                                      .size = source.tp,
                                      .device = TPO_DEVICE_CPU,
                                      .shared_bytes = source.sharedBytes,
                                      .deadline_ms = deadlineMillis,
                                      .all_gather = harness::Rendezvous::allGather,
                                      .all_gather_context = rendezvous.contextOf(rank.index)};
    require(tpo_group_create(&options, &rank.group));
    require(tpo_executable_create(plan, rank.group, &rank.executable));
  });
}

Ranks::~Ranks() {
  for (const Rank &rank : members) {
    tpo_executable_destroy(rank.executable);
    tpo_group_destroy(rank.group);
  }
  tpo_plan_destroy(plan);
}

void Ranks::onEach(const std::function<void(Rank &)> &body) {
  std::vector<std::jthread> threads;
  threads.reserve(members.size());
  for (Rank &rank : members)
    threads.emplace_back([&] { EXPECT_NO_THROW(body(rank)) << "on rank " << rank.index; });
}

void Ranks::load(const Parameters &parameters) {
  for (Rank &rank : members)
    forEachElement(rank, [&](const std::string &name, int weight, size_t local, size_t whole) {
      rank.weights[weight][local] = parameters.at(name)[whole];
    });
}

Parameters Ranks::gradients() const {
  Parameters all;
  for (const Rank &rank : members)
    forEachElement(rank, [&](const std::string &name, int weight, size_t local, size_t whole) {
      Floats &values = all[name];
      values.resize(std::max(values.size(), whole + 1), NAN);
      const float value = rank.gradients[weight][local];
      EXPECT_TRUE(std::isnan(values[whole]) || values[whole] == value)
          << "rank " << rank.index << " has its own " << name << "[" << whole << "]";
      values[whole] = value;
    });
  return all;
}

} // namespace tpo::test
