// The stages of --tpo-raise, in the order in which they run. Each offers its patterns the ops of a
// function from last to first, so an expression is met at its outermost op.
#pragma once

#include "mlir/IR/PatternMatch.h"

namespace tpo::raising {

/// Identities and constant powers, so that later patterns meet fewer spellings.
void populateSimplifyPatterns(mlir::RewritePatternSet &patterns);
void populateNormPatterns(mlir::RewritePatternSet &patterns);
void populateRotaryPatterns(mlir::RewritePatternSet &patterns);
void populateActivationPatterns(mlir::RewritePatternSet &patterns);
/// Single ops that have a tpo op of their own, or that join the op before them.
void populateShortFormPatterns(mlir::RewritePatternSet &patterns);
void populateMapPatterns(mlir::RewritePatternSet &patterns);

} // namespace tpo::raising
