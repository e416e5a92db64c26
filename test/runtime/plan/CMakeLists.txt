tpo_add_gtest(PlanTests
  SOURCES
    BindingTest.cpp
    CheckerTest.cpp
    Example.cpp
    FilesTest.cpp
    JsonTest.cpp
    StepRulesTest.cpp
    ValidateTest.cpp
  LIBRARIES TpoPlan)
