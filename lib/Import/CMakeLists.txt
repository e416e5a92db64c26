tpo_add_compiler_library(TpoImport
  SOURCES BuiltinModels.cpp ConfigObject.cpp DecoderConfig.cpp DecoderGraph.cpp GraphFile.cpp
    HfConfig.cpp Overwrite.cpp Spelling.cpp
  LIBRARIES MLIRBytecodeReader MLIRFuncDialect MLIRParser TpoDialect TpoPlan)
