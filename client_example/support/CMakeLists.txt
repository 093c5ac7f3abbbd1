# The command line, the file format and the reference. quantkernels itself needs none of this.
find_package(CLI11 2 REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)

add_library(support STATIC options.cpp recording.cpp reference.cpp safetensors.cpp)
target_link_libraries(support
  PUBLIC quantkernels::quantkernels
  PRIVATE CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
target_compile_definitions(support PRIVATE
  SAMPLE_FILE="${PROJECT_SOURCE_DIR}/data/smollm2_layer15.safetensors")
# Optimising the argument parser would take longer than compiling all the rest.
set_source_files_properties(options.cpp PROPERTIES COMPILE_OPTIONS -O0)

# A graph is the one thing that needs the GPU's own runtime.
add_library(graph STATIC graph.cpp)
target_link_libraries(graph PUBLIC quantkernels::quantkernels)
if(quantkernels_GPU_RUNTIME STREQUAL "cuda")
  find_package(CUDAToolkit)
  if(CUDAToolkit_FOUND)
    target_link_libraries(graph PRIVATE CUDA::cudart_static)
    target_compile_definitions(graph PRIVATE HAS_CUDA)
  endif()
elseif(quantkernels_GPU_RUNTIME STREQUAL "hip")
  find_library(hip_library amdhip64 HINTS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES lib)
  find_path(hip_headers hip/hip_runtime_api.h HINTS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES include)
  if(hip_library AND hip_headers)
    target_link_libraries(graph PRIVATE "${hip_library}")
    target_include_directories(graph SYSTEM PRIVATE "${hip_headers}")
    target_compile_definitions(graph PRIVATE HAS_HIP __HIP_PLATFORM_AMD__)
  endif()
endif()
