# scripts/test-python runs test_python.py, which needs PyTorch.
add_test(NAME docs
  COMMAND "${Python3_EXECUTABLE}" -B -m pytest -q -rs -p no:cacheprovider --ignore=test_python.py
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(docs PROPERTIES
  ENVIRONMENT "QK_BUILD_DIR=${PROJECT_BINARY_DIR};OMP_WAIT_POLICY=passive")
