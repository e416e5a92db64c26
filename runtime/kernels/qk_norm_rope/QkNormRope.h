#pragma once

#include "kernels/Descriptor.h"

namespace tpo::kernels {

/// What happens to each head of one tensor: an RMS norm, then a rotation by the token's position.
/// Either may be left out.
struct HeadFunction {
  WeightOperand norm;
  Attribute<double> epsilon;
  /// Added to the norm's weight, in f32.
  Attribute<double> offset;
  Attribute<double> rotaryBase;
  Attribute<plan::RotaryScaling> scaling;
  /// Only this many of a head's first elements turn. By default all do.
  Attribute<int64_t> rotaryDim;
  /// Element 2i pairs with 2i + 1, instead of i with i + rotaryDim / 2.
  Attribute<bool> isInterleaved;

  /// One for each pair that turns, and none for no rotation.
  [[nodiscard]] std::vector<float> frequencies(const Arguments &shapes, int64_t headDim) const;
};

/// A kernel that takes up to three tensors head by head, such as Q, K and V. The names of each
/// section's operands and attributes end in its number.
struct HeadKernel : Kernel {
  static constexpr int maxSections = 3;

  Attribute<int64_t> headDim = needs<int64_t>("head_dim");

protected:
  explicit HeadKernel(std::string name)
      : Kernel(std::move(name), {.rowMode = RowMode::Runs, .suitsSideLane = true}) {}

  HeadFunction declareFunction(const std::string &number, BufferOperand gradientFrom = {}) {
    const WeightOperand norm =
        readsWeight("norm" + number, optional({.gradientFrom = gradientFrom, .isVector = true}));
    return {norm,
            needs<double>("epsilon" + number, norm),
            takes<double>("offset" + number),
            takes<double>("rotary_base" + number),
            takes<plan::RotaryScaling>("scaling" + number),
            takes<int64_t>("rotary_dim" + number),
            takes<bool>("interleaved" + number)};
  }
  /// `heads` is the side that may be a part of an interleaved buffer.
  void verifySection(const LaunchScope &scope, BufferOperand heads,
                     const HeadFunction &function) const;
};

/// Its outputs may be in another row space than its inputs, which is how rows return to token
/// order.
struct QkNormRope : HeadKernel {
  struct Section {
    BufferOperand input;
    HeadFunction function;
    BufferOperand output;
  };

  QkNormRope() : HeadKernel("qk_norm_rope") {}

  std::array<Section, maxSections> sections{declareSection("0"), declareSection("1"),
                                            declareSection("2")};

  void verify(const LaunchScope &scope) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;

private:
  Section declareSection(const std::string &number) {
    const BufferOperand input =
        reads("input" + number, {.isOptional = number != "0", .takesInterleaved = true});
    return {input, declareFunction(number),
            writes("output" + number, {.with = input, .like = input})};
  }
};
inline const QkNormRope qkNormRope;

/// Rotates each head back, then differentiates its norm.
struct QkNormRopeGrad : HeadKernel {
  struct Section {
    BufferOperand outputGrad;
    HeadFunction function;
    /// What the norm read.
    BufferOperand input;
    BufferOperand inputGrad;
  };

  QkNormRopeGrad() : HeadKernel("qk_norm_rope_grad") {}

  std::array<Section, maxSections> sections{declareSection("0"), declareSection("1"),
                                            declareSection("2")};

  void verify(const LaunchScope &scope) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;

private:
  Section declareSection(const std::string &number) {
    const BufferOperand grad = reads("output_grad" + number, {.isOptional = number != "0"});
    const HeadFunction function = declareFunction(number, grad);
    return {grad, function,
            reads("input" + number, {.with = function.norm,
                                     .like = grad,
                                     .addressing = Addressing::OutputRows,
                                     .takesInterleaved = true}),
            writes("input_grad" + number, {.with = grad, .like = grad, .takesInterleaved = true})};
  }
};
inline const QkNormRopeGrad qkNormRopeGrad;

} // namespace tpo::kernels
