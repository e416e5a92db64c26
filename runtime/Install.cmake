# `cmake --install BUILD --component runtime` gives what find_package(tpo) needs.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tpo)
install(TARGETS tpo-runtime EXPORT tpo
  LIBRARY COMPONENT runtime INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ TYPE INCLUDE COMPONENT runtime)
install(EXPORT tpo NAMESPACE tpo:: FILE tpo-runtime.cmake
  DESTINATION ${package_dir} COMPONENT runtime)
write_basic_package_version_file(tpoConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ../cmake/tpoConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/tpoConfigVersion.cmake
  DESTINATION ${package_dir} COMPONENT runtime)
set_target_properties(tpo-runtime PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

if(TPO_HAS_CUDA)
  # The library looks for it in its own folder.
  install(TARGETS tpo-cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT runtime)
  set_target_properties(tpo-cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
