# AMD: CMake's HIP language, with a ROCm installation or with Debian's clang and HIP runtime.

qk_find_hip()
if(NOT QK_HIP_FOUND)
  message(FATAL_ERROR "${QK_GPU_TARGETS} (from ${QK_GPU_ORIGIN}) needs ROCm 6 or later with its HIP "
    "headers (set ROCM_PATH), or Debian's clang-22, lld-22, clang-tools-22 and libamdhip64-dev. "
    "Or configure with -DGPU_TARGETS=none.")
endif()

if(QK_ROCM_ROOT)
  set(CMAKE_HIP_COMPILER_ROCM_ROOT "${QK_ROCM_ROOT}")
  set(oldest_runtime 6.0)
else()
  set(oldest_runtime 6.3)  # The first to load clang 22's code objects.
  # Debian has no hip-lang package and no device libraries that match its clang. The kernels use
  # clang's builtins alone, and the macro only satisfies the runtime's headers.
  set(CMAKE_HIP_COMPILER_ROCM_ROOT "${PROJECT_BINARY_DIR}/rocm")
  file(CONFIGURE OUTPUT "${CMAKE_HIP_COMPILER_ROCM_ROOT}/lib/cmake/hip-lang/hip-lang-config.cmake"
    CONTENT "")
  string(APPEND CMAKE_HIP_FLAGS " --rocm-path=/usr -nogpulib -D__AMDGCN_WAVEFRONT_SIZE=32")
endif()

file(READ "${QK_HIP_INCLUDE_DIR}/hip/hip_version.h" version_header)
string(REGEX MATCH "HIP_VERSION_MAJOR +([0-9]+).*HIP_VERSION_MINOR +([0-9]+)" _ "${version_header}")
set(QK_HIP_VERSION "${CMAKE_MATCH_1}.${CMAKE_MATCH_2}")
if(QK_HIP_VERSION VERSION_LESS oldest_runtime)
  message(WARNING "HIP ${QK_HIP_VERSION} is for compiling only: it cannot load these kernels on a "
    "GPU. To run them, install ROCm 6 or later, set ROCM_PATH, and configure a new build folder.")
endif()

# The loader does not search ROCm's folder, and installing drops the build's RUNPATH.
cmake_path(GET QK_HIP_LIBRARY PARENT_PATH runtime_folder)
if(NOT runtime_folder MATCHES "^(/usr)?/lib(64|/${CMAKE_LIBRARY_ARCHITECTURE})?$")
  list(APPEND CMAKE_INSTALL_RPATH "${runtime_folder}")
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
