tpo_tablegen(TpoTransformsIncGen ${PROJECT_SOURCE_DIR}/include/tpo/Transforms/Passes.td
  Passes.h.inc "-gen-pass-decls -name Tpo")

tpo_add_compiler_library(TpoTransforms
  SOURCES AbsorbAdapters.cpp Graph.cpp InlineCalls.cpp KeepReference.cpp MergeMaps.cpp Stages.cpp
    Autodiff/Differentiate.cpp
    Autodiff/Recompute.cpp Autodiff/SavedValues.cpp Autodiff/TrainedParameters.cpp
    Fusion/FuseKernels.cpp Fusion/Gemm.cpp Fusion/Patterns.cpp Fusion/QkNormRope.cpp
    Fusion/ReduceAddNorm.cpp
    Raise/Activations.cpp Raise/ColumnTerms.cpp Raise/Leftovers.cpp Raise/Maps.cpp Raise/Norms.cpp
    Raise/Primitives.cpp Raise/Raise.cpp Raise/Rotary.cpp Raise/ShortForms.cpp Raise/Simplify.cpp
    Regions/BlockOrder.cpp Regions/FlowStages.cpp Regions/FormRegions.cpp Regions/Outliner.cpp
    Sharding/DecomposeAllReduce.cpp Sharding/FeatureSplits.cpp Sharding/Shard.cpp
    Sharding/SplitGroups.cpp
  LIBRARIES MLIRFuncDialect MLIRPass MLIRTransformUtils TpoDialect
  DEPENDS TpoTransformsIncGen)
