// The keys of each step. Schema.h says what an `Io` offers.
#pragma once

#include "plan/Step.h"

namespace tpo::plan::schema {

/// Written as an index or "all".
struct BlockName {
  static constexpr const char *all = "all";

  int &block;
};

/// Written as a distance, "all" or "receiver".
struct ShardName {
  static constexpr const char *all = "all";
  static constexpr const char *receiver = "receiver";

  int &shard;
};

/// Written as the operation's kind. Reading it picks the alternative.
struct OperationName {
  Operation &operation;
};

void fields(auto &io, View &view) {
  io.required("buffer", view.buffer);
  io.required("part", view.part);
}

void fields(auto &io, RmsNorm &norm) {
  io.required("weight", norm.weight);
  io.required("epsilon", norm.epsilon);
  io.optional("is_centered", norm.isCentered);
  io.optional("bias", norm.bias);
}

void fields(auto &io, RotaryScaling &scaling) {
  constexpr RotaryScaling usual;
  io.required("kind", scaling.kind);
  io.required("factor", scaling.factor);
  io.optional("low_freq_factor", scaling.lowFreqFactor, usual.lowFreqFactor);
  io.optional("high_freq_factor", scaling.highFreqFactor, usual.highFreqFactor);
  io.optional("original_positions", scaling.originalPositions);
  io.optional("beta_fast", scaling.betaFast, usual.betaFast);
  io.optional("beta_slow", scaling.betaSlow, usual.betaSlow);
  io.optional("truncates", scaling.truncates, usual.truncates);
  io.optional("attention_factor", scaling.attentionFactor, usual.attentionFactor);
}

void fields(auto &io, Gemm &gemm) {
  io.required("input", gemm.input);
  io.required("weight", gemm.weight);
  io.optional("bias", gemm.bias);
  io.required("output", gemm.output);
  io.optional("joins_previous", gemm.joinsPrevious);
  io.optional("spare_sms", gemm.spareSms);
  io.optional("transposes_weight", gemm.transposesWeight);
}

void fields(auto &io, Combine &combine) {
  io.required("input", combine.input);
  io.optional("inbox", combine.inbox);
  io.optional("bias", combine.bias);
  io.optional("residual", combine.residual);
  io.optional("sum", combine.sum);
  io.optional("norm", combine.norm);
  io.optional("normed", combine.normed);
}

void fields(auto &io, Activate &activate) {
  io.required("function", activate.function);
  io.required("input", activate.input);
  io.optional("multiplier", activate.multiplier);
  io.required("output", activate.output);
}

void fields(auto &io, Heads::Section &section) {
  io.required("input", section.input);
  io.optional("norm", section.norm);
  io.optional("rotary_base", section.rotaryBase);
  io.optional("scaling", section.scaling);
  io.required("output", section.output);
}

void fields(auto &io, Heads &heads) {
  io.required("head_dim", heads.headDim);
  io.required("sections", heads.sections);
}

void fields(auto &io, Copy &copy) {
  io.required("input", copy.input);
  io.required("output", copy.output);
}

void fields(auto &io, Attention &attention) {
  io.required("query", attention.query);
  io.required("key", attention.key);
  io.required("value", attention.value);
  io.required("output", attention.output);
  io.required("head_dim", attention.headDim);
  io.optional("window", attention.window);
  io.optional("stats", attention.stats);
}

void fields(auto &io, Embed &embed) {
  io.optional("ids", embed.ids);
  io.required("table", embed.table);
  io.required("output", embed.output);
}

void fields(auto &io, LogitStats &stats) {
  io.required("logits", stats.logits);
  io.required("labels", stats.labels);
  io.required("stats", stats.stats);
}

void fields(auto &io, Loss &loss) {
  io.required("stats", loss.stats);
  io.optional("inbox", loss.inbox);
  io.required("labels", loss.labels);
  io.required("vocabulary_size", loss.vocabularySize);
  io.required("result", loss.result);
}

void fields(auto &io, LossSum &sum) {
  io.required("losses", sum.losses);
  io.required("labels", sum.labels);
  io.required("totals", sum.totals);
}

void fields(auto &io, LossGrad &grad) {
  io.required("logits", grad.logits);
  io.required("labels", grad.labels);
  io.required("losses", grad.losses);
  io.required("scale", grad.scale);
  io.required("logits_grad", grad.logitsGrad);
}

void fields(auto &io, WeightGrad &grad) {
  io.required("output_grad", grad.outputGrad);
  io.required("input", grad.input);
  io.required("weight", grad.weight);
}

void fields(auto &io, BiasGrad &grad) {
  io.required("output_grad", grad.outputGrad);
  io.required("bias", grad.bias);
}

void fields(auto &io, NormGrad &grad) {
  io.required("output_grad", grad.outputGrad);
  io.optional("inbox", grad.inbox);
  io.required("input", grad.input);
  io.required("norm", grad.norm);
  io.optional("residual", grad.residual);
  io.required("input_grad", grad.inputGrad);
}

void fields(auto &io, ActivateGrad &grad) {
  io.required("function", grad.function);
  io.required("output_grad", grad.outputGrad);
  io.required("input", grad.input);
  io.optional("multiplier", grad.multiplier);
  io.required("input_grad", grad.inputGrad);
  io.optional("multiplier_grad", grad.multiplierGrad);
}

void fields(auto &io, HeadsGrad::Section &section) {
  io.required("output_grad", section.outputGrad);
  io.optional("input", section.input);
  io.optional("norm", section.norm);
  io.optional("rotary_base", section.rotaryBase);
  io.optional("scaling", section.scaling);
  io.required("input_grad", section.inputGrad);
}

void fields(auto &io, HeadsGrad &grad) {
  io.required("head_dim", grad.headDim);
  io.required("sections", grad.sections);
}

void fields(auto &io, AttentionGrad &grad) {
  io.required("query", grad.query);
  io.required("key", grad.key);
  io.required("value", grad.value);
  io.required("output", grad.output);
  io.required("stats", grad.stats);
  io.required("output_grad", grad.outputGrad);
  io.required("query_grad", grad.queryGrad);
  io.required("key_grad", grad.keyGrad);
  io.required("value_grad", grad.valueGrad);
  io.required("head_dim", grad.headDim);
  io.optional("window", grad.window);
}

void fields(auto &io, EmbedGrad &grad) {
  io.optional("ids", grad.ids);
  io.required("output_grad", grad.outputGrad);
  io.required("table", grad.table);
  io.optional("padding", grad.padding);
}

void fields(auto &io, Send &send) {
  io.required("source", send.source);
  io.required("destination", send.destination);
  io.required("peers", send.peers);
}

void fields(auto &io, Signal &signal) {
  io.required("flag", signal.flag);
  io.required("peers", signal.peers);
}

void fields(auto &io, Wait &wait) {
  io.required("flag", wait.flag);
  io.required("peers", wait.peers);
}

void fields(auto &io, Collective &collective) {
  io.required("kind", collective.kind);
  io.required("source", collective.source);
  io.required("destination", collective.destination);
}

void fields(auto &io, Step &step) {
  OperationName kind{step.operation};
  io.required("op", kind);
  if (!isAnyOf<Signal, Wait>(step.operation)) {
    BlockName block{step.rows.block};
    ShardName shard{step.rows.shard};
    io.required("block", block);
    io.required("shard", shard);
  }
  std::visit([&](auto &operation) { fields(io, operation); }, step.operation);
  io.optional("lane", step.lane, computeLane);
  io.optional("after", step.after);
}

} // namespace tpo::plan::schema
