// How `StepOperands` finds memory, and the steps of a forward pass.
#include "executor/StepOperands.h"

namespace tpo::runtime {

using namespace plan;

StepOperands::StepOperands(Kernels &kernels, int tp) : kernels(kernels) {
  addends.reserve(tp);
  runs.reserve(tp);
}

void StepOperands::bind(const Binding &binding, const Frame &frame) {
  bound = &binding;
  memory = &frame;
}

void StepOperands::launch(const Step &step, const InKernelWaits &waits) {
  stepWaits = waits;
  rows = step.rows;
  rowCount = bound->rowCount(rows);
  if (rowCount == 0)
    return;
  const auto isNoKernel = [] { throw std::logic_error("the step is not a kernel"); };
  std::visit(Overloaded{[this](const auto &kernel) { enqueue(kernel); },
                        [&](const Send &) { isNoKernel(); }, [&](const Signal &) { isNoKernel(); },
                        [&](const Wait &) { isNoKernel(); },
                        [&](const Collective &) { isNoKernel(); }},
             step.operation);
}

Matrix StepOperands::matrixAt(View view, int64_t row) const {
  std::byte *base = nullptr;
  if (bound->isArgument(view.buffer)) {
    base = memory->arguments[view.buffer];
  } else {
    const Buffer &buffer = bound->localBuffer(view.buffer);
    base = (buffer.arena == Arena::Shared ? memory->shared : memory->scratch) + buffer.offsetBytes;
  }
  const Range columns = bound->columnsOf(view);
  const int64_t pitch = bound->pitchOf(view.buffer);
  const int64_t elementBytes = bound->plan.elementBytes(bound->shapeOf(view.buffer));
  return {base + (((row * pitch) + columns.begin) * elementBytes), columns.count, pitch};
}

Matrix StepOperands::matrix(const std::optional<View> &view) const {
  return view ? matrixAt(*view, bound->firstRow(view->buffer, rows)) : Matrix{};
}

Matrix StepOperands::windowMatrix(const std::optional<View> &view) const {
  return view ? matrixAt(*view, bound->windowRow(view->buffer)) : Matrix{};
}

Interleaving StepOperands::interleavingOf(const std::optional<View> &view) const {
  const int64_t groups = view ? bound->shapeOf(view->buffer).groups : 1;
  if (!view || groups == 1)
    return {};
  const int64_t own = bound->columnsOf(*view).count;
  return {static_cast<int32_t>(own / groups),
          static_cast<int32_t>((bound->pitchOf(view->buffer) - own) / groups)};
}

const int32_t *StepOperands::byToken(const std::optional<View> &view) const {
  return view ? static_cast<const int32_t *>(matrixAt(*view, 0).data) : nullptr;
}

const void *StepOperands::weight(std::optional<WeightIndex> index) const {
  return index ? memory->weights[*index] : nullptr;
}

Vocabulary StepOperands::vocabularyOf(WeightIndex table) const {
  const Extent &ids = bound->function.weights[table].parts.front();
  return {ids.on(bound->rank, bound->plan.tp), ids.size};
}

Vocabulary StepOperands::vocabularyOf(View logits) const {
  const Extent &ids = bound->shapeOf(logits.buffer).parts[std::max(logits.part, 0)];
  return {ids.on(bound->rank, bound->plan.tp), ids.size};
}

std::span<const Matrix> StepOperands::partials(Matrix own, std::optional<int> inbox,
                                               int64_t inboxRow) {
  const int tp = bound->plan.tp;
  addends.clear();
  for (int sender = 0; sender < tp; ++sender) {
    const int distance = (sender - bound->rank + tp) % tp;
    if (distance == 0)
      addends.push_back(own);
    else if (inbox)
      addends.push_back(matrixAt({*inbox}, bound->slotRow(*inbox, distance) + inboxRow));
  }
  return addends;
}

std::span<const Matrix> StepOperands::partials(View own, std::optional<int> inbox) {
  return partials(matrix(own), inbox, inbox ? bound->firstRow(*inbox, rows) : 0);
}

bool StepOperands::addRun(int input, int output, const Piece &piece) {
  const RowRun run{bound->rowOf(input, piece) - bound->windowRow(input),
                   bound->rowOf(output, piece) - bound->windowRow(output), piece.tokens.begin,
                   piece.tokens.count};
  if (run.rows == 0)
    return true;
  if (!runs.empty()) {
    RowRun &last = runs.back();
    if (run.inputRow == last.inputRow + last.rows && run.outputRow == last.outputRow + last.rows &&
        run.token == last.token + last.rows) {
      last.rows += run.rows;
      return true;
    }
  }
  if (std::ssize(runs) == bound->plan.tp)
    return false;
  runs.push_back(run);
  return true;
}

GemmCall StepOperands::gemmCall(const Gemm &gemm, int64_t count, int64_t inputRow,
                                int64_t outputRow) const {
  return {.rows = count,
          .input = matrixAt(gemm.input, inputRow),
          .weight = weight(gemm.weight),
          .bias = weight(gemm.bias),
          .output = matrixAt(gemm.output, outputRow),
          .transposesWeight = gemm.transposesWeight};
}

void StepOperands::enqueue(const Gemm &gemm) {
  kernels.gemm(gemmCall(gemm, rowCount, bound->firstRow(gemm.input.buffer, rows),
                        bound->firstRow(gemm.output.buffer, rows)));
}

void StepOperands::enqueue(const Combine &combine) {
  const std::optional<RmsNorm> &norm = combine.norm;
  kernels.combine({.rows = rowCount,
                   .addends = partials(combine.input, combine.inbox),
                   .bias = weight(combine.bias),
                   .residual = matrix(combine.residual),
                   .sum = matrix(combine.sum),
                   .normWeight = norm ? weight(norm->weight) : nullptr,
                   .epsilon = norm ? norm->epsilon : 0,
                   .normed = matrix(combine.normed),
                   .isCentered = norm && norm->isCentered,
                   .normBias = norm ? weight(norm->bias) : nullptr,
                   .waits = stepWaits});
}

void StepOperands::enqueue(const Activate &activate) {
  kernels.activate({rowCount, activate.function, matrix(activate.input),
                    matrix(activate.multiplier), matrix(activate.output)});
}

void StepOperands::enqueue(const Heads &heads) {
  std::array<HeadsCall::Section, Heads::maxSections> sections;
  size_t count = 0;
  for (const Heads::Section &section : heads.sections)
    sections[count++] = {.input = windowMatrix(section.input),
                         .normWeight = section.norm ? weight(section.norm->weight) : nullptr,
                         .epsilon = section.norm ? section.norm->epsilon : 0,
                         .rotaryBase = section.rotaryBase.value_or(0),
                         .output = windowMatrix(section.output),
                         .scaling = section.scaling,
                         .inputInterleaving = interleavingOf(section.input)};
  forEachBatchOfRuns(heads.sections.front().input, heads.sections.front().output, [&] {
    kernels.heads({runs, heads.headDim, std::span(sections).first(count)});
  });
}

void StepOperands::enqueue(const Copy &copy) {
  forEachBatchOfRuns(copy.input, copy.output, [&] {
    kernels.copy({runs, windowMatrix(copy.input), windowMatrix(copy.output)});
  });
}

void StepOperands::enqueue(const Attention &attention) {
  const AttentionCall call{matrix(attention.query),  matrix(attention.key), matrix(attention.value),
                           matrix(attention.output), attention.headDim,     attention.window,
                           matrix(attention.stats)};
  if (memory->attention)
    memory->attention(call);
  else
    kernels.attention(call);
}

void StepOperands::enqueue(const Embed &embed) {
  forEachBatchOfRuns(embed.output, embed.output, [&] {
    kernels.embed({runs, byToken(embed.ids), weight(embed.table), vocabularyOf(embed.table),
                   windowMatrix(embed.output)});
  });
}

void StepOperands::enqueue(const LogitStats &stats) {
  forEachBatchOfRuns(stats.logits, stats.stats, [&] {
    kernels.logitStats({runs, windowMatrix(stats.logits), byToken(stats.labels),
                        vocabularyOf(stats.logits), windowMatrix(stats.stats)});
  });
}

void StepOperands::enqueue(const Loss &loss) {
  forEachBatchOfRuns(loss.stats, loss.result, [&] {
    kernels.loss({runs, partials(windowMatrix(loss.stats), loss.inbox, 0), byToken(loss.labels),
                  loss.vocabularySize, windowMatrix(loss.result)});
  });
}

void StepOperands::enqueue(const LossSum &sum) {
  kernels.lossSum({rowCount, matrix(sum.losses), byToken(sum.labels),
                   static_cast<float *>(matrix(sum.totals).data)});
}

} // namespace tpo::runtime
