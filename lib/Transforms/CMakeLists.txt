tpo_tablegen(TpoTransformsIncGen ${PROJECT_SOURCE_DIR}/include/tpo/Transforms/Passes.td
  Passes.h.inc "-gen-pass-decls -name Tpo")

tpo_add_compiler_library(TpoTransforms
  SOURCES DecomposeAllReduce.cpp FeatureSplits.cpp FormRegions.cpp Graph.cpp KeepReference.cpp
    Shard.cpp Stages.cpp
  LIBRARIES MLIRFuncDialect MLIRPass MLIRTransformUtils TpoDialect
  DEPENDS TpoTransformsIncGen)
