find_package(CLI11 2.1 REQUIRED)
find_package(fmt 9 REQUIRED)

# Each operation is one file here, and registers itself.
file(GLOB sources CONFIGURE_DEPENDS *.cpp core/*.cpp)
add_executable(qk-profile ${sources})
target_include_directories(qk-profile PRIVATE .)
target_link_libraries(qk-profile PRIVATE qk_reference qk_tuning_file CLI11::CLI11 fmt::fmt-header-only)
# The time goes into the kernels and the references, so more would only slow the build.
target_compile_options(qk-profile PRIVATE $<$<CONFIG:Release>:-O1>)

if(QK_GPU_RUNTIME)
  target_link_libraries(qk-profile PRIVATE qk_gpu_runtime)
endif()

file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_property(TARGET qk-profile APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
install(TARGETS qk-profile)
