// Operands that no compiled model has: row counts, and rows of other types than the plan's.
#include "device/cpu/Elements.h"
#include "runtime/executor/GatherPlan.h"
#include "runtime/plan/CountedPlan.h"
#include "runtime/transport/Gpu.h"
#include "runtime/transport/TransportTest.h"

namespace tpo::test {
namespace {

using Operands = TransportTest<>;

/// Has `run` launch the counted plan on `batch`, with each of several counts.
void expectToFollowTheCount(Model &model, const harness::Batch &batch,
                            const std::function<void()> &run) {
  using plan::counted::width;
  const runtime::cpu::Elements elements(model.plan->dtype);
  harness::Backend &backend = *model.member.backend;
  const tpo_tensors_t tensors = model.tensors.view();
  // Small whole numbers, whose multiples are exact.
  std::vector<float> values(batch.tokens() * width);
  for (size_t index = 0; index < values.size(); ++index)
    values[index] = static_cast<float>(index % 61);
  std::vector<uint16_t> input(values.size());
  elements.store(values, input.data());

  for (const int32_t count : {5, 0, 37, 1, 36, 38, -1, INT32_MAX, INT32_MIN}) {
    model.tensors.prepare(batch);
    const std::array counts{20, count};
    backend.copy(const_cast<void *>(tensors.inputs[0]), input.data(), std::ssize(input) * 2);
    backend.copy(const_cast<void *>(tensors.inputs[1]), counts.data(), sizeof(counts));
    run();
    harness::require(model.finish());

    // The output starts with every bit set, in one more row than the batch has.
    std::vector<uint16_t> expected(input.size() + width, UINT16_MAX);
    std::vector<float> tripled(std::clamp<int64_t>(count, 0, batch.tokens()) * width);
    for (size_t index = 0; index < tripled.size(); ++index)
      tripled[index] = 3 * values[index];
    elements.store(tripled, expected.data());
    std::vector<uint16_t> output(expected.size());
    backend.copy(output.data(), tensors.outputs[0], std::ssize(output) * 2);
    EXPECT_EQ(output, expected) << "with a count of " << count;
  }
}

TEST_P(Operands, ALaunchTakesOnlyTheCountedRows) {
  const Exchange exchange(2);
  runProcesses(exchange.size, [&](int rank) {
    Member member(exchange, rank, link);
    Model model(member, plan::counted::makePlan());
    const harness::Batch batch{{37}};
    const auto launch = [&] { harness::require(model.launch(batch)); };
    expectToFollowTheCount(model, batch, launch);
    if (deviceOf(link) == TPO_DEVICE_CPU)
      return;

    const Graph graph(member, launch);
    expectToFollowTheCount(model, batch, [&] {
      const tpo_batch_t request = batch.view();
      harness::require(tpo_executable_prepare_replay(model.executable, batch.tokens(), &request,
                                                     member.backend->stream()));
      graph.replay();
    });
  });
}

TEST_P(Operands, CopiesAndSendsMoveAnyType) {
  const Exchange exchange(2);
  runProcesses(exchange.size, [&](int rank) {
    Member member(exchange, rank, link);
    for (const plan::DType element : {plan::DType::F32, plan::DType::I32, plan::DType::F16}) {
      plan::Plan source = plan::gather::makePlan(plan::DType::BF16);
      for (plan::Tensor &tensor : source.tensors)
        tensor.shape.element = element;
      for (plan::Argument &argument : source.functions[0].arguments)
        argument.shape.element = element;
      source.functions[0].variants[0].buffers[0].shape.element = element;
      Model model(member, source);

      const harness::Batch batch{{7}, {2, 5}};
      const int64_t rowBytes = plan::gather::width * byteSize(element);
      std::vector<std::byte> whole(batch.tokens() * rowBytes);
      for (size_t index = 0; index < whole.size(); ++index)
        whole[index] = static_cast<std::byte>(index);
      const plan::Range own = batch.shardOf(rank, exchange.size);
      model.tensors.prepare(batch);
      member.backend->copy(const_cast<void *>(model.tensors.view().inputs[0]),
                           &whole[own.begin * rowBytes], own.count * rowBytes);
      harness::require(model.launch(batch));
      harness::require(model.finish());
      EXPECT_EQ(model.tensors.download(batch, 0).bytes, whole) << toString(element);
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Links, Operands,
                         testing::Combine(testing::Values(Link::SharedMemory, Link::CudaIpc)),
                         nameOfCase);

} // namespace
} // namespace tpo::test
