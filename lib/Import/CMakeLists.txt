tpo_add_compiler_library(TpoImport
  SOURCES BuiltinModels.cpp ConfigObject.cpp DecoderConfig.cpp DecoderGraph.cpp GraphFile.cpp
    HfConfig.cpp
  LIBRARIES MLIRBytecodeReader MLIRFuncDialect TpoDialect TpoPlan)
