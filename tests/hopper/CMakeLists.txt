# What can be checked of Hopper's kernels without a GPU.

add_executable(qk-schedule-tests attention_schedule_test.cpp)
target_link_libraries(qk-schedule-tests PRIVATE qk_internal_headers GTest::gtest_main)
target_compile_options(qk-schedule-tests PRIVATE $<$<CONFIG:Release>:-O1>)
add_test(NAME hopper.schedule COMMAND qk-schedule-tests)
