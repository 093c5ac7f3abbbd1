# Finds a ROCm installation, or else Debian's clang and HIP runtime, and sets QK_HIP_FOUND.
# With NO_CACHE it leaves no trace in the cache.
macro(qk_find_hip)
  find_path(QK_ROCM_ROOT lib/cmake/hip-lang/hip-lang-config.cmake
    HINTS ENV ROCM_PATH PATHS /opt/rocm NO_DEFAULT_PATH ${ARGN})
  if(QK_ROCM_ROOT)
    # Nothing comes from elsewhere, as the system may also have the headers of another HIP.
    set(only_in_rocm HINTS "${QK_ROCM_ROOT}" NO_DEFAULT_PATH)
    find_program(CMAKE_HIP_COMPILER clang++ ${only_in_rocm} ${ARGN}
      PATH_SUFFIXES llvm/bin lib/llvm/bin bin)
  else()
    find_program(CMAKE_HIP_COMPILER clang++-22 ${ARGN})
  endif()
  find_library(QK_HIP_LIBRARY amdhip64 ${only_in_rocm} ${ARGN} PATH_SUFFIXES lib)
  find_path(QK_HIP_INCLUDE_DIR hip/hip_runtime_api.h ${only_in_rocm} ${ARGN} PATH_SUFFIXES include)
  set(QK_HIP_FOUND OFF)
  if(CMAKE_HIP_COMPILER AND QK_HIP_LIBRARY AND QK_HIP_INCLUDE_DIR)
    set(QK_HIP_FOUND ON)
  endif()
endmacro()
