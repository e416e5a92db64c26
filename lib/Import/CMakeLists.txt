tpo_add_compiler_library(TpoImport
  SOURCES BuiltinModels.cpp ConfigObject.cpp Families.cpp FamilyKeys.cpp GraphFile.cpp HfConfig.cpp
    LayerGraph.cpp LoadModel.cpp ModelGraph.cpp ModelSpec.cpp ModuleBuilder.cpp Overwrite.cpp
    ParseConfig.cpp RotaryKeys.cpp Spelling.cpp
  LIBRARIES MLIRBytecodeReader MLIRFuncDialect MLIRParser TpoDialect TpoPlan)
