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
