# Compares formats.hpp with ml_dtypes and en-dtypes, where that Python has them.

add_library(qk_scalar_formats MODULE scalar_formats.cpp)
target_include_directories(qk_scalar_formats PRIVATE
  "${PROJECT_SOURCE_DIR}/include" "${PROJECT_BINARY_DIR}/include")

set(PEER_PYTHON "${Python3_EXECUTABLE}" CACHE FILEPATH "A Python with tests/formats/requirements.txt")
add_test(NAME formats
  COMMAND "${PEER_PYTHON}" -B -m pytest -q -rs -p no:cacheprovider "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(formats PROPERTIES
  ENVIRONMENT "QK_SCALAR_FORMATS=$<TARGET_FILE:qk_scalar_formats>"
  SKIP_RETURN_CODE 5)
