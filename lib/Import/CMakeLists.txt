tpo_add_compiler_library(TpoImport
  SOURCES Adapters.cpp BuiltinModels.cpp GraphFile.cpp HfConfig.cpp LayerGraph.cpp LoadModel.cpp
    ModelGraph.cpp ModelSpec.cpp ModuleBuilder.cpp Overwrite.cpp Parameters.cpp Config/ConfigObject.cpp
    Config/ExpertKeys.cpp Config/Families.cpp Config/FamilyKeys.cpp Config/HybridKeys.cpp
    Config/ParseConfig.cpp Config/QuantizationKeys.cpp Config/RotaryKeys.cpp
  LIBRARIES MLIRBytecodeReader MLIRFuncDialect MLIRParser TpoDialect TpoPlan)
