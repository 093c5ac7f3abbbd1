# SANITIZER: clang compiles the library's own code with a sanitizer, and links everything.
#
# The tests and their float64 references stay as in any other build, so they keep their speed and
# come from ccache.

string(TOLOWER "${SANITIZER}" sanitizer)
if(sanitizer STREQUAL "address")
  set(sanitize -fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
elseif(sanitizer STREQUAL "thread")
  set(sanitize -fsanitize=thread)
else()
  message(FATAL_ERROR "SANITIZER is \"${SANITIZER}\"; use address or thread, or leave it empty.")
endif()
if(QK_GPU_RUNTIME AND NOT GPU_SIMULATOR)
  message(FATAL_ERROR "SANITIZER is for the CPU and the wave simulator; add -DGPU_TARGETS=none or "
    "-DGPU_SIMULATOR=ON.")
endif()

find_program(QK_SANITIZER_COMPILER NAMES clang++-22 clang++ REQUIRED)
set(with_clang "${PROJECT_SOURCE_DIR}/cmake/replace-compiler")
foreach(language C CXX)
  set(CMAKE_${language}_LINKER_LAUNCHER "${with_clang}" "${QK_SANITIZER_COMPILER}" --)
endforeach()
add_link_options(${sanitize})

# LLVM's OpenMP runtime serves gcc's calls too, and its Archer tells TSan how threads synchronise.
file(REAL_PATH "${QK_SANITIZER_COMPILER}" clang_path)
cmake_path(GET clang_path PARENT_PATH clang_folder)
find_library(OpenMP_gomp_LIBRARY omp HINTS "${clang_folder}/../lib" REQUIRED)

# Call it once the library's targets exist.
function(qk_sanitize_library)
  get_property(libraries DIRECTORY library PROPERTY BUILDSYSTEM_TARGETS)
  list(REMOVE_ITEM libraries qk_internal_headers)
  if(GPU_SIMULATOR)
    list(APPEND libraries qk_simulator)
  endif()
  foreach(library IN LISTS libraries)
    set_property(TARGET ${library} PROPERTY CXX_COMPILER_LAUNCHER
      "${with_clang}" ${CMAKE_CXX_COMPILER_LAUNCHER} "${QK_SANITIZER_COMPILER}" --)
    target_compile_options(${library} PRIVATE ${sanitize} -O1 -gline-tables-only -Wno-pass-failed)
    if(sanitizer STREQUAL "thread" AND library MATCHES "simulator|gfx")
      # TSan's own record of the stack cannot follow the simulator's fibres.
      target_compile_options(${library} PRIVATE -fno-sanitize-thread-func-entry-exit)
    elseif(library MATCHES "gfx")
      # GPU kernels work out an absent tensor's addresses too, and then do not use them.
      target_compile_options(${library} PRIVATE -fno-sanitize=pointer-overflow)
    endif()
  endforeach()
  # The sanitizer's runtime comes with the program.
  target_link_options(quantkernels PRIVATE LINKER:-z,undefs)
endfunction()
