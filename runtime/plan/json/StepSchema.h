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

/// Written as `kindName`. Reading it picks the alternative, and a launch's kernel.
struct OperationName {
  Operation &operation;
};

void fields(auto &io, View &view) {
  io.required("buffer", view.buffer);
  io.required("part", view.part);
}

void fields(auto &io, RotaryScaling &scaling) {
  const RotaryScaling usual;
  io.required("kind", scaling.kind);
  io.required("factor", scaling.factor);
  io.optional("low_freq_factor", scaling.lowFreqFactor, usual.lowFreqFactor);
  io.optional("high_freq_factor", scaling.highFreqFactor, usual.highFreqFactor);
  io.optional("original_positions", scaling.originalPositions);
  io.optional("beta_fast", scaling.betaFast, usual.betaFast);
  io.optional("beta_slow", scaling.betaSlow, usual.betaSlow);
  io.optional("truncates", scaling.truncates, usual.truncates);
  io.optional("attention_factor", scaling.attentionFactor, usual.attentionFactor);
  io.optional("frequencies", scaling.frequencies);
}

void fields(auto &io, Launch &launch) {
  const Kernel &kernel = *launch.kernel;
  for (size_t index = 0; index < kernel.operands.size(); ++index)
    io.optional(kernel.operands[index].name.c_str(), launch.operands[index], View{View::absent});
  for (int index = 0; index < std::ssize(kernel.attributes); ++index) {
    const auto visit = [&]<typename T>(const T & /*sample*/) {
      std::optional<T> value;
      if (const T *given = std::get_if<T>(launch.attributes.find(index)))
        value = *given;
      io.optional(kernel.attributes[index].name.c_str(), value);
      if (value)
        launch.attributes.set(index, std::move(*value));
    };
    std::visit(visit, kernel.attributes[index].sample);
  }
  io.optional("row_count", launch.rowCount, View{View::absent});
  io.optional("joins_previous", launch.joinsPrevious);
  io.optional("spare_sms", launch.spareSms);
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
  io.optional("direct", collective.isDirect);
}

void fields(auto &io, Operation &operation) {
  OperationName kind{operation};
  io.required("op", kind);
  std::visit([&](auto &alternative) { fields(io, alternative); }, operation);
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
