# What can be checked of the AMD back end without an AMD GPU.

add_executable(qk-layout-tests gemm_swizzle_test.cpp layouts_test.cpp)
target_include_directories(qk-layout-tests PRIVATE "${PROJECT_SOURCE_DIR}/library")
target_link_libraries(qk-layout-tests PRIVATE GTest::gtest_main)
target_compile_options(qk-layout-tests PRIVATE $<$<CONFIG:Release>:-O0>)
add_test(NAME amd.layouts COMMAND qk-layout-tests)

# Unoptimised code keeps its variables in scratch memory.
if(QK_GPU_RUNTIME STREQUAL "hip" AND NOT GPU_SIMULATOR AND NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  add_test(NAME amd.code_objects COMMAND "${Python3_EXECUTABLE}" -B
    "${PROJECT_SOURCE_DIR}/scripts/check_code_objects.py" "${PROJECT_BINARY_DIR}")
endif()
