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

# Under the name that Debian gives it.
install(FILES LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY client_example/ DESTINATION "${CMAKE_INSTALL_DOCDIR}/examples" COMPONENT examples
  PATTERN build EXCLUDE)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME tools)

# `cpack` makes a .deb and a tarball, each with all but the Python package.
set(CPACK_GENERATOR DEB TGZ)
foreach(component library examples tools)
  list(APPEND CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR}" quantkernels ${component} /)
endforeach()
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
string(JOIN "-" CPACK_SYSTEM_NAME ${CMAKE_SYSTEM_PROCESSOR} ${QK_GPU_TARGETS})
string(JOIN " " built_for cpu ${QK_GPU_TARGETS})
string(JOIN " " built_types ${QK_DTYPES})
set(CPACK_PACKAGE_CONTACT "the quantkernels authors")
set(CPACK_PACKAGE_DESCRIPTION "Targets: ${built_for}. Types: ${built_types}.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "cmake, g++, libcli11-dev, libfmt-dev, nlohmann-json3-dev")
if(PROJECT_IS_TOP_LEVEL)
  include(CPack)
endif()
