# Apart, since the conversion reads the strategies and the search runs the conversion.
tpo_add_compiler_library(TpoStrategies
  SOURCES BuiltinStrategies.cpp Route.cpp StrategyRegistry.cpp
  LIBRARIES LLVMSupport TpoPlan)
