tpo_add_compiler_library(TpoImport
  SOURCES BuiltinModels.cpp ConfigObject.cpp DecoderConfig.cpp DecoderGraph.cpp HfConfig.cpp
  LIBRARIES MLIRFuncDialect TpoDialect TpoPlan)
