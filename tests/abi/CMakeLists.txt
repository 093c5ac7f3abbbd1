add_test(NAME abi
  COMMAND "${Python3_EXECUTABLE}" -B -m pytest -q -rs -p no:cacheprovider "${CMAKE_CURRENT_SOURCE_DIR}")
