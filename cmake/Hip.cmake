# AMD: CMake's HIP language, with a ROCm installation or with Debian's clang and HIP runtime.

find_path(QK_ROCM_ROOT lib/cmake/hip-lang/hip-lang-config.cmake
  HINTS ENV ROCM_PATH PATHS /opt/rocm NO_DEFAULT_PATH)
if(QK_ROCM_ROOT)
  # Nothing comes from elsewhere, as the system may also have the headers of another HIP.
  set(only_in_rocm HINTS "${QK_ROCM_ROOT}" NO_DEFAULT_PATH)
  find_program(CMAKE_HIP_COMPILER clang++ ${only_in_rocm} PATH_SUFFIXES llvm/bin lib/llvm/bin bin)
  set(CMAKE_HIP_COMPILER_ROCM_ROOT "${QK_ROCM_ROOT}")
else()
  find_program(CMAKE_HIP_COMPILER clang++-22)
  # Debian has no hip-lang package and no device libraries that match its clang. The kernels use
  # clang's builtins alone, and the macro only satisfies the runtime's headers.
  set(CMAKE_HIP_COMPILER_ROCM_ROOT "${PROJECT_BINARY_DIR}/rocm")
  file(CONFIGURE OUTPUT "${CMAKE_HIP_COMPILER_ROCM_ROOT}/lib/cmake/hip-lang/hip-lang-config.cmake"
    CONTENT "")
  string(APPEND CMAKE_HIP_FLAGS " --rocm-path=/usr -nogpulib -D__AMDGCN_WAVEFRONT_SIZE=32")
endif()
find_library(QK_HIP_LIBRARY amdhip64 ${only_in_rocm} PATH_SUFFIXES lib)
find_path(QK_HIP_INCLUDE_DIR hip/hip_runtime_api.h ${only_in_rocm} PATH_SUFFIXES include)
if(NOT CMAKE_HIP_COMPILER OR NOT QK_HIP_LIBRARY OR NOT QK_HIP_INCLUDE_DIR)
  message(FATAL_ERROR "GPU_TARGETS=${QK_GPU_TARGETS} needs ROCm 6 or later with its HIP "
    "headers (set ROCM_PATH), or Debian's clang-22, lld-22, clang-tools-22 and libamdhip64-dev.")
endif()

list(GET QK_GPU_TARGETS 0 CMAKE_HIP_ARCHITECTURES)
enable_language(HIP)
set(CMAKE_HIP_STANDARD 20)

add_library(qk_gpu_runtime INTERFACE)
target_link_libraries(qk_gpu_runtime INTERFACE "${QK_HIP_LIBRARY}")
target_include_directories(qk_gpu_runtime SYSTEM INTERFACE "${QK_HIP_INCLUDE_DIR}")
target_compile_definitions(qk_gpu_runtime INTERFACE QK_HIP __HIP_PLATFORM_AMD__)

function(qk_compile_for_gpu library gpu_target)
  get_target_property(sources ${library} SOURCES)
  set_source_files_properties(${sources} PROPERTIES LANGUAGE HIP)
  set_target_properties(${library} PROPERTIES HIP_ARCHITECTURES ${gpu_target})
  target_link_libraries(${library} PRIVATE qk_gpu_runtime)
endfunction()
