find_package(nlohmann_json 3.11 REQUIRED)

add_library(TpoPlan STATIC
  Binding.cpp
  Files.cpp
  JsonReader.cpp
  JsonSyntax.cpp
  JsonWriter.cpp
  Plan.cpp
  Semaphores.cpp
  Window.cpp)
target_include_directories(TpoPlan PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(TpoPlan PRIVATE nlohmann_json::nlohmann_json)
