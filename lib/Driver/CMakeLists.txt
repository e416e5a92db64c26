tpo_add_compiler_library(TpoProgram SOURCES Program.cpp LIBRARIES LLVMSupport)
target_compile_definitions(TpoProgram PRIVATE TPO_VERSION_TEXT="${PROJECT_VERSION}")

tpo_add_compiler_library(TpoCompileModel
  SOURCES CompileModel.cpp
  LIBRARIES TpoExport TpoImport TpoScheduling)

tpo_add_compiler_library(TpoDriver
  SOURCES OptMain.cpp
  LIBRARIES MLIRFuncInlinerExtension MLIROptLib MLIRTransforms TpoScheduling TpoImport TpoPlan
    TpoProgram TpoTransforms)
