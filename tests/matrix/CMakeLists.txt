add_test(NAME matrix
  COMMAND "${Python3_EXECUTABLE}" -B -m pytest -q -rs -p no:cacheprovider "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(matrix PROPERTIES
  ENVIRONMENT "QK_BUILD_DIR=${PROJECT_BINARY_DIR};CXX=${CMAKE_CXX_COMPILER}")

foreach(target IN LISTS QK_GPU_TARGETS QK_CPU_TARGETS)
  if(NOT TARGET qk_instances_${target} OR NOT (target IN_LIST QK_GPU_TARGETS OR target STREQUAL "amx"))
    continue()
  endif()
  set(compiler "${CMAKE_CXX_COMPILER}")
  if(target IN_LIST QK_GPU_TARGETS)
    string(TOUPPER "${QK_GPU_RUNTIME}" language)
    set(compiler "${CMAKE_${language}_COMPILER}")
  endif()
  add_test(NAME matrix.used_rows.${target} COMMAND_EXPAND_LISTS
    COMMAND "${Python3_EXECUTABLE}" -B "${CMAKE_CURRENT_SOURCE_DIR}/check_used_rows.py"
      $<TARGET_FILE:qk-profile> "${compiler}" ${target} "$<TARGET_OBJECTS:qk_instances_${target}>")
  set_tests_properties(matrix.used_rows.${target} PROPERTIES SKIP_RETURN_CODE 77
    ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}:${PROJECT_SOURCE_DIR}/tests")
endforeach()
