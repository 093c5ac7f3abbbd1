# Runs the generator, which also reads the options, and writes config.h from its answer.

find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
execute_process(COMMAND "${Python3_EXECUTABLE}" -c "import jinja2"
  RESULT_VARIABLE jinja_missing ERROR_QUIET)
if(jinja_missing)
  message(FATAL_ERROR "The generator needs Jinja2, which ${Python3_EXECUTABLE} lacks. "
    "Install it there, or name another Python with -DPython3_EXECUTABLE=...")
endif()

set(QK_GENERATED_DIR "${PROJECT_BINARY_DIR}/generated")
if(DL_KERNELS)
  set(dl_kernels_argument --dl-kernels)
endif()
include("${CMAKE_CURRENT_LIST_DIR}/GpuChoice.cmake")
qk_gpu_choice_arguments(gpu_choice_arguments)
execute_process(
  COMMAND "${Python3_EXECUTABLE}" -B -m codegen ${dl_kernels_argument} ${gpu_choice_arguments}
    "--output=${QK_GENERATED_DIR}" "--tables=${INSTANCE_TABLES}"
    "--processor=${CMAKE_SYSTEM_PROCESSOR}" "--dtypes=${DTYPES}"
    "--gpu-targets=${GPU_TARGETS}" "--filter=${INSTANCE_FILTER}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  RESULT_VARIABLE generator_failed
  OUTPUT_VARIABLE generator_summary OUTPUT_STRIP_TRAILING_WHITESPACE
  ERROR_VARIABLE generator_complaint ERROR_STRIP_TRAILING_WHITESPACE)
# The leading space stops CMake from rewrapping the text.
if(generator_failed)
  message(FATAL_ERROR " ${generator_complaint}")
elseif(generator_complaint)
  string(REPLACE "\n" "\n " generator_complaint "${generator_complaint}")
  message(WARNING " ${generator_complaint}")
endif()

file(GLOB_RECURSE generator_inputs CONFIGURE_DEPENDS
  "${PROJECT_SOURCE_DIR}/codegen/*.py" "${PROJECT_SOURCE_DIR}/codegen/*.jinja"
  "${PROJECT_SOURCE_DIR}/include/*.h" "${INSTANCE_TABLES}/*.toml")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${generator_inputs})

include("${QK_GENERATED_DIR}/build.cmake")
if(CK_ENABLE_DL_KERNELS)
  set(DL_KERNELS ON)  # A target without matrix units may have turned it on.
endif()
if(INSTANCES_ONLY)
  set(CK_ENABLE_INSTANCES_ONLY ON)
  file(REMOVE "${PROJECT_BINARY_DIR}/CTestTestfile.cmake")  # Or ctest would run stale tests.
endif()
string(TOUPPER "${QK_DTYPES};" dtype_macros)
string(REGEX REPLACE "([^;]+);" "#ifndef CK_ENABLE_\\1\n#define CK_ENABLE_\\1 \"ON\"\n#endif\n"
  dtype_macros "${dtype_macros}")
configure_file(config.h.in include/quantkernels/config.h @ONLY)
file(GLOB public_headers "${QK_GENERATED_DIR}/include/quantkernels/*.hpp")
foreach(header IN LISTS public_headers ITEMS "${QK_GENERATED_DIR}/matrix_table.hpp")
  configure_file("${header}" include/quantkernels/ COPYONLY)
endforeach()

qk_report_gpu_choice()
message(STATUS "DTYPES: ${QK_DTYPES}")
string(REPLACE "\n" ";" generator_summary "${generator_summary}")
foreach(line IN LISTS generator_summary)
  message(STATUS "${line}")
endforeach()
