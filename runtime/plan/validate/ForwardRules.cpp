// The rules of the steps in ForwardSteps.h.
#include "plan/Limits.h"
#include "plan/validate/StepScope.h"

namespace tpo::plan::rules {

void check(const StepScope &scope, const Gemm &gemm) {
  const WeightShape &weight = scope.weightAt(gemm.weight);
  const auto [along, across] = gemm.transposesWeight ? std::pair(gemm.output, gemm.input)
                                                     : std::pair(gemm.input, gemm.output);
  scope.requireSame(gemm.transposesWeight ? "the output" : "the input", scope.widthsOf(along),
                    "a row of the weight", scope.sizesOf({&weight.columns, 1}));
  scope.requireSame(gemm.transposesWeight ? "the input" : "the output", scope.widthsOf(across),
                    "a column of the weight", scope.sizesOf(weight.parts));
  if (!gemm.bias)
    return;
  scope.place.require(!gemm.transposesWeight, "a GEMM with a transposed weight has no bias");
  scope.requireSame("the bias", scope.vectorAt(*gemm.bias), "the output",
                    scope.widthsOf(gemm.output));
}

void check(const StepScope &scope, const Combine &combine) {
  scope.place.require(combine.sum || combine.normed, "it writes neither a sum nor a normed output");
  scope.place.require(combine.norm.has_value() == combine.normed.has_value(),
                      "norm and normed must come together");
  const Widths input = scope.widthsOf(combine.input);
  scope.requireSameAsInput("the residual", combine.residual, input);
  scope.requireSameAsInput("the sum", combine.sum, input);
  scope.requireSameAsInput("the normed output", combine.normed, input);
  if (combine.bias)
    scope.requireSame("the bias", scope.vectorAt(*combine.bias), "the input", input);
  if (combine.norm)
    scope.requireNorm(*combine.norm, "the input", input);
  if (combine.inbox)
    scope.requireInbox(*combine.inbox, input);
}

void check(const StepScope &scope, const Activate &activate) {
  const Widths input = scope.widthsOf(activate.input);
  scope.requireSameAsInput("the multiplier", activate.multiplier, input);
  scope.requireSameAsInput("the output", activate.output, input);
}

void check(const StepScope &scope, const Heads &heads) {
  const Place &place = scope.place;
  place.requireCount("sections", heads.sections.size(), 1, Heads::maxSections);
  const Heads::Section &first = heads.sections.front();
  for (const Heads::Section &section : heads.sections) {
    place.require(scope.orderOf(section.input.buffer) == scope.orderOf(first.input.buffer),
                  "its inputs must share a row space");
    place.require(scope.orderOf(section.output.buffer) == scope.orderOf(first.output.buffer),
                  "its outputs must share a row space");
    const Widths input = scope.widthsOf(section.input);
    scope.requireWholeHeads("the input", input, heads.headDim);
    scope.requireSameAsInput("the output", section.output, input);
    if (section.norm) {
      place.require(!section.norm->isCentered && !section.norm->bias,
                    "a head's norm is not centered and has no bias");
      scope.requireNorm(*section.norm, "a head", Widths(scope.plan.tp, heads.headDim));
    }
    if (section.rotaryBase)
      place.requireRotary(*section.rotaryBase, heads.headDim, section.scaling);
    else
      place.require(section.scaling == RotaryScaling{}, "scaling needs a rotary_base");
  }
}

void check(const StepScope &scope, const Copy &copy) {
  scope.requireSameAsInput("the output", copy.output, scope.widthsOf(copy.input));
}

void check(const StepScope &scope, const Attention &attention) {
  scope.requireWholeBatch("attention");
  scope.place.require(attention.window >= 0, "the window is negative");
  const Widths query = scope.widthsOf(attention.query);
  const Widths key = scope.widthsOf(attention.key);
  scope.requireWholeHeads("the query", query, attention.headDim);
  scope.requireWholeHeads("the key", key, attention.headDim);
  scope.requireSame("the value", scope.widthsOf(attention.value), "the key", key);
  scope.requireSame("the output", scope.widthsOf(attention.output), "the query", query);
  Widths heads(scope.plan.tp);
  for (int rank = 0; rank < scope.plan.tp; ++rank) {
    heads[rank] = query[rank] / attention.headDim;
    scope.place.require(query[rank] % key[rank] == 0, "rank ", rank, " cannot group ", heads[rank],
                        " query heads over ", key[rank] / attention.headDim, " key heads");
  }
  if (attention.stats)
    scope.requireSame("a row of the stats", scope.widthsOf(*attention.stats, Element::F32),
                      "the list of query heads", heads);
}

void check(const StepScope &scope, const Embed &embed) {
  const WeightShape &table = scope.weightAt(embed.table);
  scope.place.require(table.parts.size() == 1, "the table must be one part");
  if (embed.ids) {
    scope.requireIds("the ids", *embed.ids);
    scope.place.requireNoCopies("the vocabulary", table.parts.front(), scope.plan.tp);
  } else {
    scope.place.require(table.parts.front().holders(scope.plan.tp) == scope.plan.tp,
                        "every rank must hold all rows of a position table");
  }
  scope.requireSame("an embedding", scope.widthsOf(embed.output), "a row of the table",
                    scope.sizesOf({&table.columns, 1}));
}

void check(const StepScope &scope, const LogitStats &stats) {
  scope.requireLogits(stats.logits);
  scope.requireIds("the labels", stats.labels);
  scope.requirePairs("the stats", stats.stats);
}

void check(const StepScope &scope, const Loss &loss) {
  const Place &place = scope.place;
  scope.requirePairs("the stats", loss.stats);
  scope.requireIds("the labels", loss.labels);
  scope.requirePairs("the result", loss.result);
  place.requireWithin("vocabulary_size", loss.vocabularySize, 1, limits::width);
  if (loss.inbox) {
    scope.requireInbox(*loss.inbox, scope.widthsOf(loss.stats, Element::F32), Element::F32);
    place.require(scope.orderOf(*loss.inbox) == scope.orderOf(loss.stats.buffer),
                  "the stats must be in the order of the inbox's rows");
  }
  // Only steps listed earlier have passed their own rules.
  for (const Step &earlier : std::span(scope.variant.steps.data(), &scope.step)) {
    const auto *source = std::get_if<LogitStats>(&earlier.operation);
    if (source == nullptr || source->stats.buffer != loss.stats.buffer)
      continue;
    const Extent &vocabulary = scope.partsOf(source->logits).front();
    place.require(vocabulary.size == loss.vocabularySize, "vocabulary_size is ",
                  loss.vocabularySize, ", but the logits have ", vocabulary.size, " columns");
    place.require(scope.plan.tp == 1 || vocabulary.isSplit() == loss.inbox.has_value(),
                  "it has an inbox if, and only if, the vocabulary is split");
  }
}

void check(const StepScope &scope, const LossSum &sum) {
  scope.requireWholeBatch("the sum of the losses");
  scope.requirePairs("the losses", sum.losses);
  scope.requireIds("the labels", sum.labels);
  scope.requireTotals("the totals", sum.totals);
}

} // namespace tpo::plan::rules
