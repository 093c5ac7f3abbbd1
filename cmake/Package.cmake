# Installs the library with a relocatable CMake package and a pkg-config file.

include(CMakePackageConfigHelpers)
# So that `cmake --install --component library` needs nothing else built.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/quantkernels")

install(TARGETS quantkernels EXPORT quantkernels-targets)
install(DIRECTORY include/ "${PROJECT_BINARY_DIR}/include/" TYPE INCLUDE)
install(EXPORT quantkernels-targets NAMESPACE quantkernels:: DESTINATION "${package_dir}")

configure_package_config_file(cmake/quantkernels-config.cmake.in quantkernels-config.cmake
  INSTALL_DESTINATION "${package_dir}")
write_basic_package_version_file(quantkernels-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/quantkernels-config.cmake"
  "${PROJECT_BINARY_DIR}/quantkernels-config-version.cmake" DESTINATION "${package_dir}")

file(RELATIVE_PATH pkgconfig_to_include
  "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/quantkernels.pc.in quantkernels.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/quantkernels.pc"
  DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME tools)
