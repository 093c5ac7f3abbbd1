# NVIDIA: nvcc, and a static runtime so that the library loads where there is no driver.

# CMake would test nvcc on all of CUDAARCHS, which may hold architectures that nvcc has dropped.
set(preset_architectures "$ENV{CUDAARCHS}")
unset(ENV{CUDAARCHS})

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  unset(CMAKE_CUDA_COMPILER CACHE)
  message(FATAL_ERROR "${QK_GPU_TARGETS} (from ${QK_GPU_ORIGIN}) needs nvcc from CUDA 12.8 or later. "
    "Put it on the PATH, name it with -DCMAKE_CUDA_COMPILER=..., or configure with "
    "-DGPU_TARGETS=none.")
endif()

set(CMAKE_CUDA_ARCHITECTURES OFF)
enable_language(CUDA)
set(ENV{CUDAARCHS} "${preset_architectures}")
find_package(CUDAToolkit 12.8 REQUIRED)
foreach(target IN LISTS QK_GPU_TARGETS)
  if(CUDAToolkit_VERSION VERSION_LESS "${QK_LEAST_CUDA_${target}}")
    message(FATAL_ERROR "${target} (from ${QK_GPU_ORIGIN}) needs CUDA ${QK_LEAST_CUDA_${target}} or "
      "later, but this is ${CUDAToolkit_VERSION}. Use a newer toolkit, or an earlier target of the "
      "same major version, whose code runs on it too.")
  endif()
endforeach()

# CMake learned nvcc's C++20 flag in 3.25.2, and Debian 12 has 3.25.1.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)

add_library(qk_gpu_runtime INTERFACE)
target_link_libraries(qk_gpu_runtime INTERFACE CUDA::cudart_static)
target_compile_definitions(qk_gpu_runtime INTERFACE QK_CUDA)

function(qk_compile_for_gpu library gpu_target)
  set(number ${QK_NVCC_ARCH_${gpu_target}})
  get_target_property(sources ${library} SOURCES)
  set_source_files_properties(${sources} PROPERTIES LANGUAGE CUDA)
  if(RACECHECK)
    target_compile_definitions(${library} PRIVATE QK_EVERY_LANE_ARRIVES)
  endif()
  # The driver unpacks only the kernels' files that a program uses.
  target_compile_options(${library} PRIVATE
    "--generate-code=arch=compute_${number},code=sm_${number}" --expt-relaxed-constexpr
    -Xfatbin=--compress-all)
  target_link_libraries(${library} PRIVATE qk_gpu_runtime)
endfunction()
