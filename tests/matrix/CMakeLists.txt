add_test(NAME matrix
  COMMAND "${Python3_EXECUTABLE}" -B -m pytest -q -rs -p no:cacheprovider "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(matrix PROPERTIES
  ENVIRONMENT "QK_BUILD_DIR=${PROJECT_BINARY_DIR};CXX=${CMAKE_CXX_COMPILER}")

if(TARGET qk_instances_amx)
  add_test(NAME matrix.used_rows COMMAND_EXPAND_LISTS
    COMMAND "${Python3_EXECUTABLE}" -B "${CMAKE_CURRENT_SOURCE_DIR}/check_used_rows.py"
      $<TARGET_FILE:qk-profile> "${QK_GENERATED_DIR}/manifest.json"
      "$<TARGET_OBJECTS:qk_instances_amx>")
endif()
