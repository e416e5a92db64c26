// The half of `StepRunner` that turns one step's operands into a call of a kernel or the transport.
#include "core/StepRunner.h"

namespace tpo::runtime {

using namespace plan;

int64_t StepRunner::rowBytes(int buffer) const {
  return bound->pitchOf(buffer) * byteSize(bound->plan.dtype);
}

Matrix StepRunner::matrixAt(View view, int64_t row) const {
  std::byte *base = nullptr;
  if (bound->isArgument(view.buffer)) {
    base = memory->arguments[view.buffer];
  } else {
    const Buffer &buffer = bound->localBuffer(view.buffer);
    base = buffer.arena == Arena::Shared ? group.transport->sharedArena().data() : memory->scratch;
    base += buffer.offsetBytes;
  }
  const Range columns = bound->columnsOf(view);
  const int64_t pitch = bound->pitchOf(view.buffer);
  return {base + (((row * pitch) + columns.begin) * byteSize(bound->plan.dtype)), columns.count,
          pitch};
}

Matrix StepRunner::matrix(const std::optional<View> &view) const {
  return view ? matrixAt(*view, bound->firstRow(view->buffer, step().rows)) : Matrix{};
}

const void *StepRunner::weight(std::optional<WeightIndex> index) const {
  return index ? memory->weights[*index] : nullptr;
}

void StepRunner::collectRuns(int input, int output) {
  runs.clear();
  bound->forEachPiece(step().rows, [&](const Piece &piece) {
    const RowRun run{bound->rowOf(input, piece), bound->rowOf(output, piece), piece.tokens.begin,
                     piece.tokens.count};
    if (run.rows == 0)
      return;
    if (!runs.empty()) {
      RowRun &last = runs.back();
      if (run.inputRow == last.inputRow + last.rows &&
          run.outputRow == last.outputRow + last.rows && run.token == last.token + last.rows) {
        last.rows += run.rows;
        return;
      }
    }
    runs.push_back(run);
  });
}

void StepRunner::enqueue(const Gemm &gemm) {
  if (const int64_t rows = rowCount())
    kernels.gemm(
        {rows, matrix(gemm.input), weight(gemm.weight), weight(gemm.bias), matrix(gemm.output)});
}

void StepRunner::enqueue(const Combine &combine) {
  const int64_t rows = rowCount();
  if (rows == 0)
    return;
  addends.clear();
  for (int sender = 0; sender < group.size; ++sender) {
    const int distance = (sender - group.rank + group.size) % group.size;
    if (distance == 0)
      addends.push_back(matrix(combine.input));
    else if (combine.inbox)
      addends.push_back(
          matrixAt({*combine.inbox},
                   bound->slotRow(distance) + bound->firstRow(*combine.inbox, step().rows)));
  }
  kernels.combine({.rows = rows,
                   .addends = addends,
                   .bias = weight(combine.bias),
                   .residual = matrix(combine.residual),
                   .sum = matrix(combine.sum),
                   .normWeight = combine.norm ? weight(combine.norm->weight) : nullptr,
                   .epsilon = combine.norm ? combine.norm->epsilon : 0,
                   .normed = matrix(combine.normed)});
}

void StepRunner::enqueue(const Activate &activate) {
  if (const int64_t rows = rowCount())
    kernels.activate({rows, activate.function, matrix(activate.input), matrix(activate.multiplier),
                      matrix(activate.output)});
}

void StepRunner::enqueue(const Heads &heads) {
  collectRuns(heads.sections.front().input.buffer, heads.sections.front().output.buffer);
  if (runs.empty())
    return;
  std::array<HeadsCall::Section, Heads::maxSections> sections;
  size_t count = 0;
  for (const Heads::Section &section : heads.sections)
    sections[count++] = {matrixAt(section.input, 0),
                         section.norm ? weight(section.norm->weight) : nullptr,
                         section.norm ? section.norm->epsilon : 0, section.rotaryBase.value_or(0),
                         matrixAt(section.output, 0)};
  kernels.heads({runs, heads.headDim, std::span(sections).first(count)});
}

void StepRunner::enqueue(const Copy &copy) {
  collectRuns(copy.input.buffer, copy.output.buffer);
  if (!runs.empty())
    kernels.copy({runs, matrixAt(copy.input, 0), matrixAt(copy.output, 0)});
}

void StepRunner::enqueue(const Attention &attention) {
  kernels.attention({matrix(attention.query), matrix(attention.key), matrix(attention.value),
                     matrix(attention.output), attention.headDim, attention.window});
}

void StepRunner::addMessage(int source, int destination, int distance) {
  const Transfer transfer = bound->transfer(step().rows, source, destination, distance);
  Message message{transfer.receiver, nullptr,
                  bound->localBuffer(destination).offsetBytes +
                      (transfer.destinationRow * rowBytes(destination)),
                  transfer.tokens.count * rowBytes(source)};
  if (message.bytes > 0)
    message.source = static_cast<const std::byte *>(matrixAt({source}, transfer.sourceRow).data);
  messages.push_back(message);
}

void StepRunner::enqueue(const Send &send) {
  messages.clear();
  for (const int distance : send.peers)
    addMessage(send.source, send.destination, distance);
  group.transport->send(step().lane, messages);
}

void StepRunner::enqueue(const Collective &collective) {
  messages.clear();
  for (int distance = 1; distance < group.size; ++distance)
    addMessage(collective.source, collective.destination, distance);
  const int64_t rows = bound->rowCount({step().rows.block, Rows::allShards});
  group.transport->collective(collective.kind, rows * rowBytes(collective.source), messages);
}

void StepRunner::enqueue(const Signal & /*signal*/) {
  counts.clear();
  for (const auto &[distance, lane, ordinal] : tables->semaphores.entriesOf(stepIndex))
    counts.push_back(
        {bound->peerRank(distance), lane, group.signalsSent(lane, distance) + ordinal});
  group.transport->signal(step().lane, counts);
}

void StepRunner::enqueue(const Wait & /*wait*/) {
  counts.clear();
  for (const auto &[distance, lane, ordinal] : tables->semaphores.entriesOf(stepIndex))
    counts.push_back({bound->peerRank(distance), lane,
                      group.signalsSent(lane, group.size - distance) + ordinal});
  group.transport->wait(step().lane, counts);
}

} // namespace tpo::runtime
