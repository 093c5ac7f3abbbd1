# The parts of Hopper's kernels by themselves. The schedules need no GPU.

add_executable(qk-schedule-tests attention_schedule_test.cpp gemm_plan_test.cpp
                                 packed_plan_test.cpp packed_schedule_test.cpp
                                 "${PROJECT_SOURCE_DIR}/library/gpu/hopper/gemm/plan.cpp")
target_link_libraries(qk-schedule-tests PRIVATE qk_internal_headers GTest::gtest_main)
target_compile_options(qk-schedule-tests PRIVATE $<$<CONFIG:Release>:-O1>)
add_test(NAME hopper.schedule COMMAND qk-schedule-tests)

if(QK_WGMMA_TARGETS)
  list(GET QK_WGMMA_TARGETS 0 target)
  add_library(qk_wgmma_kernels STATIC wgmma_kernels.cpp)
  target_include_directories(qk_wgmma_kernels PUBLIC ..)
  target_link_libraries(qk_wgmma_kernels PRIVATE qk_internal_headers)
  qk_compile_for_gpu(qk_wgmma_kernels ${target})
  add_executable(qk-wgmma-tests wgmma_test.cpp)
  target_link_libraries(qk-wgmma-tests PRIVATE qk_wgmma_kernels quantkernels GTest::gtest_main)
  add_test(NAME hopper.wgmma COMMAND qk-wgmma-tests)
endif()
