set(pytest "${Python3_EXECUTABLE}" -B -m pytest -q -rs -p no:cacheprovider)
add_test(NAME package COMMAND ${pytest}
  --ignore=test_configure.py --ignore=test_gpu_configure.py
  --ignore=test_cpack.py --ignore=test_headers.py
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
add_test(NAME configure COMMAND ${pytest} test_configure.py test_gpu_configure.py
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
add_test(NAME cpack COMMAND ${pytest} test_cpack.py WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
add_test(NAME headers COMMAND ${pytest} test_headers.py
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(package configure cpack headers PROPERTIES
  ENVIRONMENT "QK_BUILD_DIR=${PROJECT_BINARY_DIR};OMP_WAIT_POLICY=passive")

# For clang-tidy. The test compiles it against the installed package.
add_library(qk_mistakes OBJECT EXCLUDE_FROM_ALL mistakes.c)
target_link_libraries(qk_mistakes PRIVATE quantkernels)
