add_subdirectory(Strategies)

tpo_tablegen(TpoSchedulingIncGen ${PROJECT_SOURCE_DIR}/include/tpo/Scheduling/Passes.td
  Passes.h.inc "-gen-pass-decls -name=Schedule")

tpo_add_compiler_library(TpoScheduling
  SOURCES Check.cpp ExpandSchedule.cpp Pipeline.cpp Schedule.cpp SerialSchedule.cpp
    Flow/KeepFlow.cpp
    Fusion/Direct.cpp Fusion/Grouping.cpp
    Fusion/MultiGemm.cpp Lanes/AssignLanes.cpp Lanes/HappensBefore.cpp Lanes/Lanes.cpp
    Lanes/ListScheduler.cpp Lanes/Merging.cpp Lanes/OrderSearch.cpp Memory/LayoutWorkspace.cpp
    Memory/Liveness.cpp Memory/MemoryCheck.cpp Search/BackwardOverlap.cpp
    Search/Candidates.cpp Search/ChoiceText.cpp
    Search/ChooseAlgorithms.cpp Search/ChooseSchedule.cpp Search/Estimate.cpp Search/FindGroups.cpp
    Search/GroupChooser.cpp Search/RefineCut.cpp
  Search/RegionGroup.cpp Search/ScheduleSearch.cpp
  LIBRARIES MLIRPass MLIRTransforms TpoConversion TpoExport TpoSimulator TpoTransforms
  DEPENDS TpoSchedulingIncGen)
