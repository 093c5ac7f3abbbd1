find_package(fmt 9 REQUIRED)
find_package(hwy 1.0.3 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(qk_internal_headers INTERFACE)
target_include_directories(qk_internal_headers INTERFACE
  . "${PROJECT_BINARY_DIR}" "${PROJECT_SOURCE_DIR}/include" "${PROJECT_BINARY_DIR}/include")

# The profiler shares these, and the library exports only its API.
set(tuning_file_sources base/messages.cpp dispatch/tuning_file.cpp)
add_library(qk_tuning_file OBJECT ${tuning_file_sources})
target_link_libraries(qk_tuning_file
  PUBLIC qk_internal_headers PRIVATE fmt::fmt-header-only nlohmann_json::nlohmann_json)
target_compile_options(qk_tuning_file PRIVATE $<$<CONFIG:Release>:-O1>)

file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}"
  api/*.cpp cpu/*.cpp dispatch/*.cpp)
list(REMOVE_ITEM host_sources ${tuning_file_sources})
add_library(quantkernels SHARED
  ${host_sources} $<TARGET_OBJECTS:qk_tuning_file> "${QK_GENERATED_DIR}/registry.cpp")
add_library(quantkernels::quantkernels ALIAS quantkernels)
target_include_directories(quantkernels INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
  "$<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>"
  "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_link_libraries(quantkernels PRIVATE
  qk_internal_headers fmt::fmt-header-only OpenMP::OpenMP_CXX)
# Speed comes from the instances; at -O3 this code only takes longer to compile.
target_compile_options(quantkernels PRIVATE $<$<CONFIG:Release>:-O2>)
set(exports "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
target_link_options(quantkernels PRIVATE "LINKER:--version-script=${exports}" LINKER:--no-undefined)
set_target_properties(quantkernels PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS "${exports}" LINKER_LANGUAGE CXX)

if(QK_GPU_RUNTIME)
  target_sources(quantkernels PRIVATE gpu/arch/runtime.cpp)
  target_link_libraries(quantkernels PRIVATE qk_gpu_runtime)
else()
  target_sources(quantkernels PRIVATE gpu/arch/no_runtime.cpp)
endif()

if(QK_WGMMA_TARGETS)
  target_sources(quantkernels PRIVATE gpu/hopper/gemm/plan.cpp)
endif()

# Most of a host file's time goes into its headers, so they are compiled together. The runtime
# stays apart, with its vendor's macros, and so does the registry, which changes with every table.
set_target_properties(quantkernels qk_tuning_file PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(gpu/arch/runtime.cpp "${QK_GENERATED_DIR}/registry.cpp"
  gpu/hopper/gemm/plan.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Under INSTANCE_FILTER it is one function of thousands of calls, which takes long to optimise.
set_source_files_properties("${QK_GENERATED_DIR}/registry.cpp" PROPERTIES COMPILE_OPTIONS -O0)

# One object library of instances per target.
foreach(target IN LISTS QK_CPU_TARGETS QK_GPU_TARGETS)
  if(NOT QK_SOURCES_${target})
    continue()
  endif()
  set(instances qk_instances_${target})
  add_library(${instances} OBJECT ${QK_SOURCES_${target}})
  target_link_libraries(${instances} PRIVATE qk_internal_headers)
  target_sources(quantkernels PRIVATE $<TARGET_OBJECTS:${instances}>)
  if(target IN_LIST QK_GPU_TARGETS)
    qk_compile_for_gpu(${instances} ${target})
  else()
    # Highway is used through its headers alone. Products and sums are fused only where the code
    # says so, which keeps every back end's casts bit for bit the same.
    target_include_directories(${instances} SYSTEM PRIVATE
      $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)
    target_compile_options(${instances} PRIVATE -ffp-contract=off)
    target_link_libraries(${instances} PRIVATE OpenMP::OpenMP_CXX)
  endif()
endforeach()
