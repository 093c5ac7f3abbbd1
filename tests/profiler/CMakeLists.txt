add_library(qk_faulty_attention MODULE faulty_attention.cpp)
target_include_directories(qk_faulty_attention PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(qk_faulty_attention PRIVATE ${CMAKE_DL_LIBS})

add_test(NAME profiler
  COMMAND "${Python3_EXECUTABLE}" -B -m pytest -q -p no:cacheprovider "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(profiler PROPERTIES
  ENVIRONMENT "QK_BUILD_DIR=${PROJECT_BINARY_DIR};OMP_WAIT_POLICY=passive")
