# Settings for every target, and the GPU language of this build.
#
# Cuda.cmake, Hip.cmake and Simulator.cmake each define:
#   qk_gpu_runtime                            what host code that calls the runtime links
#   qk_compile_for_gpu(<library> <target>)    compiles a library's .cpp files for one GPU target

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

find_program(QK_CCACHE ccache)
foreach(language C CXX CUDA HIP)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
  if(QK_CCACHE AND NOT DEFINED CMAKE_${language}_COMPILER_LAUNCHER)
    set(CMAKE_${language}_COMPILER_LAUNCHER "${QK_CCACHE}")
  endif()
endforeach()

add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX,HIP>:-Wall;-Wextra>")

if(SANITIZER)
  include("${CMAKE_CURRENT_LIST_DIR}/Sanitize.cmake")
endif()
if(GPU_SIMULATOR)
  include("${CMAKE_CURRENT_LIST_DIR}/Simulator.cmake")
elseif(QK_GPU_RUNTIME STREQUAL "cuda")
  include("${CMAKE_CURRENT_LIST_DIR}/Cuda.cmake")
elseif(QK_GPU_RUNTIME STREQUAL "hip")
  include("${CMAKE_CURRENT_LIST_DIR}/Hip.cmake")
endif()
