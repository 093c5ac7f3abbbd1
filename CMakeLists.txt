cmake_minimum_required(VERSION 3.25)
project(quantkernels
  VERSION 0.1.0
  DESCRIPTION "Quantised transformer kernels for AMD, NVIDIA and the CPU"
  LANGUAGES C CXX)

set(DTYPES "" CACHE STRING "Such as fp8;bf16; empty builds all")
set(GPU_TARGETS "" CACHE STRING "Such as sm_90 or gfx942, native or none; empty chooses")
set(INSTANCE_FILTER "" CACHE STRING "Globs over instance names; empty builds all")
set(INSTANCE_TABLES "${PROJECT_SOURCE_DIR}/instances" CACHE PATH "The folder of instance tables")
set(SANITIZER "" CACHE STRING "For tests: address (with undefined behaviour) or thread")
option(DL_KERNELS "Add the dot-product instances, for GPUs without matrix units" OFF)
option(GPU_SIMULATOR "For tests: run the AMD targets' kernels on the CPU" OFF)
option(RACECHECK "For tests: let compute-sanitizer's racecheck follow Hopper's barriers" OFF)
option(INSTANCES_ONLY "Build the library alone: no tests, examples or profiler" OFF)
option(PYTHON_PACKAGE "Build the PyTorch package, importable from python/ in the build folder" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, RelWithDebInfo or Debug" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/Generate.cmake)
include(cmake/Compilers.cmake)

add_subdirectory(library)
if(SANITIZER)
  qk_sanitize_library()
endif()
include(cmake/Package.cmake)
if(PYTHON_PACKAGE)
  add_subdirectory(python)
endif()

if(NOT INSTANCES_ONLY)
  enable_testing()
  add_subdirectory(benchmarks/gemm_cost)
  add_subdirectory(benchmarks/host_cost)
  add_subdirectory(reference)
  add_subdirectory(profiler)
  add_subdirectory(tests)
endif()
