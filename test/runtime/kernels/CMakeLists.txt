# Apart from the other tests, since it replaces operator new.
tpo_add_gtest(KernelTests
  SOURCES Allocations.cpp AllocationTest.cpp DescriptorTest.cpp Probe.cpp Samples.cpp
    ProbeTarget.cpp ../training/Ranks.cpp
  LIBRARIES PlanExamples TpoHarness)
target_compile_definitions(KernelTests PRIVATE ${released_definition})
