tpo_add_compiler_library(TpoDriver
  SOURCES OptMain.cpp
  LIBRARIES MLIROptLib MLIRTransforms TpoConversion TpoImport TpoPlan TpoTransforms)
