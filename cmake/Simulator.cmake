# AMD targets on the wave simulator in tests/simulator, which takes the place of HIP's headers and
# runtime. Clang compiles the kernels for the host.

find_program(QK_SIMULATOR_COMPILER NAMES clang++-22 clang++ HINTS /opt/rocm/llvm/bin)
if(NOT QK_GPU_RUNTIME STREQUAL "hip")
  message(FATAL_ERROR "GPU_SIMULATOR needs AMD targets, but GPU_TARGETS is \"${GPU_TARGETS}\". "
    "Add, for example, -DGPU_TARGETS=gfx942.")
elseif(NOT QK_SIMULATOR_COMPILER OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  message(FATAL_ERROR "GPU_SIMULATOR needs an x86-64 machine with AVX2, and clang. Install "
    "clang-22, or name another with -DQK_SIMULATOR_COMPILER=...")
endif()
find_package(OpenMP REQUIRED COMPONENTS CXX)
set(QK_SIMULATOR_DIR "${PROJECT_SOURCE_DIR}/tests/simulator")

# CMake has one C++ compiler, and keeping it for all else lets this build share its other objects.
function(qk_compile_with_clang library)
  set_property(TARGET ${library} PROPERTY CXX_COMPILER_LAUNCHER
    "${PROJECT_SOURCE_DIR}/cmake/replace-compiler"
    ${CMAKE_CXX_COMPILER_LAUNCHER} "${QK_SIMULATOR_COMPILER}" --)
  target_compile_options(${library} PRIVATE -march=x86-64-v3 -fno-math-errno -Wno-psabi)
endfunction()

add_library(qk_simulator_threads OBJECT "${QK_SIMULATOR_DIR}/engine/parallel.cpp")
target_include_directories(qk_simulator_threads PRIVATE "${QK_SIMULATOR_DIR}")
target_link_libraries(qk_simulator_threads PRIVATE OpenMP::OpenMP_CXX)

file(GLOB engine_sources CONFIGURE_DEPENDS "${QK_SIMULATOR_DIR}/engine/*.cpp")
list(FILTER engine_sources EXCLUDE REGEX "/parallel\\.cpp$")
add_library(qk_simulator SHARED ${engine_sources})
qk_compile_with_clang(qk_simulator)
target_include_directories(qk_simulator PUBLIC "${QK_SIMULATOR_DIR}")
target_link_libraries(qk_simulator PRIVATE qk_simulator_threads)
target_link_options(qk_simulator PRIVATE LINKER:-Bsymbolic-functions)
target_compile_options(qk_simulator PRIVATE $<$<CONFIG:Release>:-O2>)
string(JOIN "," default_gpus ${QK_GPU_TARGETS})
set_property(SOURCE "${QK_SIMULATOR_DIR}/engine/devices.cpp"
  PROPERTY COMPILE_DEFINITIONS "QK_DEFAULT_GPUS=\"${default_gpus}\"")

add_library(qk_gpu_runtime INTERFACE)
target_link_libraries(qk_gpu_runtime INTERFACE qk_simulator)
target_compile_definitions(qk_gpu_runtime INTERFACE QK_HIP)

function(qk_compile_for_gpu library gpu_target)
  qk_compile_with_clang(${library})
  string(REGEX REPLACE "^gfx(.+)..$" "\\1" generation ${gpu_target})
  # One function has different bodies for different targets, so each gets its own namespace.
  target_compile_definitions(${library} PRIVATE __${gpu_target}__ __GFX${generation}__
    __HIP_DEVICE_COMPILE__ "QK_SIMULATED_TARGET=\"${gpu_target}\"" gpu=gpu_${gpu_target})
  # Products and sums fuse as in HIP. Unrolling would only slow the compiler.
  target_compile_options(${library} PRIVATE -femulated-tls -ffp-contract=fast
    $<$<CONFIG:Release>:-O1> -Wno-pass-failed "SHELL:-mllvm -pragma-unroll-threshold=0")
  target_link_libraries(${library} PRIVATE qk_gpu_runtime)
endfunction()
