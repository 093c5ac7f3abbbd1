find_package(CLI11 2.1 REQUIRED)
add_executable(qk-fit-gemm fit.cpp)
target_link_libraries(qk-fit-gemm PRIVATE qk_internal_headers CLI11::CLI11)
target_compile_options(qk-fit-gemm PRIVATE $<$<CONFIG:Release>:-O1>)
add_test(NAME hopper.cost_model
         COMMAND qk-fit-gemm h100.txt h200.txt h200_weights.txt --allow 1.02
         WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")

# It has its own copies of the kernels, which take a minute to compile.
if(QK_WGMMA_TARGETS)
  list(GET QK_WGMMA_TARGETS 0 target)
  add_library(qk_gemm_tiling_kernels OBJECT EXCLUDE_FROM_ALL kernels.cpp)
  target_link_libraries(qk_gemm_tiling_kernels PRIVATE qk_internal_headers)
  qk_compile_for_gpu(qk_gemm_tiling_kernels ${target})
  add_executable(qk-time-gemm-tilings EXCLUDE_FROM_ALL time_tilings.cpp
                 "${PROJECT_SOURCE_DIR}/library/gpu/arch/runtime.cpp"
                 $<TARGET_OBJECTS:qk_gemm_tiling_kernels>)
  target_link_libraries(qk-time-gemm-tilings PRIVATE qk_internal_headers qk_gpu_runtime)
  set_target_properties(qk-time-gemm-tilings PROPERTIES LINKER_LANGUAGE CXX)
endif()
