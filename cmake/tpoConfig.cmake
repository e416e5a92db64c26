# find_package(tpo [COMPONENTS runtime compiler])
#
#   runtime    tpo::runtime, the C API. It is the default, and needs no LLVM.
#   compiler   tpo::compiler, the dialects and passes. It needs MLIR 22.
if(NOT tpo_FIND_COMPONENTS)
  set(tpo_FIND_COMPONENTS runtime)
  set(tpo_FIND_REQUIRED_runtime TRUE)
endif()

foreach(_tpo_component IN LISTS tpo_FIND_COMPONENTS)
  set(tpo_${_tpo_component}_FOUND FALSE)
  if(NOT _tpo_component MATCHES "^(runtime|compiler)$")
    set(_tpo_fault "tpo has no component '${_tpo_component}'. Use runtime or compiler.")
  elseif(NOT EXISTS "${CMAKE_CURRENT_LIST_DIR}/tpo-${_tpo_component}.cmake")
    string(CONCAT _tpo_fault "tpo's ${_tpo_component} is not installed there. Add it with "
      "`cmake --install BUILD --component ${_tpo_component} --prefix PREFIX`.")
  else()
    # A component that lacks a dependency says so in _tpo_fault.
    set(_tpo_fault "")
    include("${CMAKE_CURRENT_LIST_DIR}/tpo-${_tpo_component}.cmake")
  endif()

  if(NOT _tpo_fault)
    set(tpo_${_tpo_component}_FOUND TRUE)
  elseif(tpo_FIND_REQUIRED_${_tpo_component})
    set(tpo_FOUND FALSE)
    set(tpo_NOT_FOUND_MESSAGE "${_tpo_fault}")
  endif()
endforeach()
unset(_tpo_fault)
