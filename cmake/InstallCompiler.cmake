# `cmake --install BUILD --component compiler` gives what find_package(tpo COMPONENTS compiler) needs.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

block()
  set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tpo)
  # These are included by short paths, such as "Sched/SchedOps.h", so they get a root of their own.
  set(ir_dir ${CMAKE_INSTALL_INCLUDEDIR}/tpo/ir)
  set(libraries SchedDialect TpoCompileModel TpoConversion TpoDialect TpoDriver TpoExport TpoImport
    TpoNetwork TpoPlan TpoProgram TpoScheduling TpoSimulator TpoStrategies TpoSupport TpoTransforms)

  add_library(TpoCompiler INTERFACE)
  add_library(tpo::compiler ALIAS TpoCompiler)
  set_target_properties(TpoCompiler PROPERTIES EXPORT_NAME compiler)
  target_link_libraries(TpoCompiler INTERFACE ${libraries})
  foreach(library IN LISTS libraries)
    target_compile_features(${library} INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
  endforeach()
  # A subclass of one of MLIR's classes cannot have the type information that its base lacks.
  if(NOT LLVM_ENABLE_RTTI)
    target_compile_options(TpoCompilerHeaders INTERFACE $<INSTALL_INTERFACE:-fno-rtti>)
  endif()

  install(TARGETS ${libraries} TpoCompiler TpoCompilerHeaders TpoLlvmHeaders EXPORT tpo-compiler
    ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/tpo COMPONENT compiler
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} ${ir_dir})
  install(EXPORT tpo-compiler NAMESPACE tpo:: FILE tpo-compiler-targets.cmake
    DESTINATION ${package_dir} COMPONENT compiler)

  install(DIRECTORY include/ TYPE INCLUDE COMPONENT compiler
    REGEX "/tpo/(Advisor|Profiling|Reports|SelfTest)$" EXCLUDE)
  install(DIRECTORY dialects/ runtime/kernels runtime/plan runtime/support DESTINATION ${ir_dir}
    COMPONENT compiler FILES_MATCHING REGEX "\\.(h|td)$" PATTERN cuda EXCLUDE)
  install(FILES runtime/device/Arguments.h runtime/device/InKernelWaits.h runtime/device/Matrix.h
    DESTINATION ${ir_dir}/device COMPONENT compiler)
  foreach(folder IN ITEMS dialects/Sched dialects/Tpo lib/Scheduling lib/Transforms)
    string(REGEX REPLACE "^dialects/" "" included_as ${folder})
    install(DIRECTORY ${PROJECT_BINARY_DIR}/${folder}/ DESTINATION ${ir_dir}/${included_as}
      COMPONENT compiler FILES_MATCHING PATTERN *.h.inc PATTERN CMakeFiles EXCLUDE)
  endforeach()

  configure_package_config_file(cmake/tpo-compiler.cmake.in tpo-compiler.cmake
    INSTALL_DESTINATION ${package_dir}
    PATH_VARS CMAKE_INSTALL_BINDIR CMAKE_INSTALL_INCLUDEDIR ir_dir
    NO_SET_AND_CHECK_MACRO NO_CHECK_REQUIRED_COMPONENTS_MACRO)
  write_basic_package_version_file(tpoConfigVersion.cmake COMPATIBILITY SameMajorVersion)
  install(FILES cmake/PrepareMlir.cmake cmake/tpoConfig.cmake
    ${PROJECT_BINARY_DIR}/tpo-compiler.cmake ${PROJECT_BINARY_DIR}/tpoConfigVersion.cmake
    DESTINATION ${package_dir} COMPONENT compiler)
endblock()
