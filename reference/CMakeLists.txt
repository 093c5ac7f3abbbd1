# Seeded inputs, float64 references and error bounds, for the tests and the profiler.

find_package(OpenMP REQUIRED COMPONENTS CXX)

file(GLOB reference_sources CONFIGURE_DEPENDS *.cpp)
add_library(qk_reference STATIC ${reference_sources})
target_include_directories(qk_reference PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(qk_reference PUBLIC quantkernels PRIVATE OpenMP::OpenMP_CXX)
target_compile_options(qk_reference PRIVATE -ffp-contract=off $<$<CONFIG:Release>:-O2>)
