# The conformance tests on each simulated target, and tests of the simulator itself, which
# cmake/Simulator.cmake builds.

if(NOT GPU_SIMULATOR)
  return()
endif()

add_executable(qk-simulator-tests instructions_test.cpp faults_test.cpp)
qk_compile_for_gpu(qk-simulator-tests gfx942)
target_link_libraries(qk-simulator-tests PRIVATE GTest::gtest_main)
target_compile_options(qk-simulator-tests PRIVATE $<$<CONFIG:Release>:-O0>)
add_test(NAME simulator.models COMMAND qk-simulator-tests --gtest_brief=1)
set_tests_properties(simulator.models PROPERTIES ENVIRONMENT
  "QK_SIMULATED_GPUS=gfx90a,gfx942,gfx950,gfx1100,gfx1201")

get_target_property(library_sources quantkernels SOURCES)
list(FILTER library_sources INCLUDE REGEX "TARGET_OBJECTS")
file(GENERATE OUTPUT library_objects.txt
  CONTENT "$<JOIN:$<TARGET_OBJECTS:quantkernels>;${library_sources},\n>\n")
foreach(name mutants selection report)
  add_test(NAME simulator.${name} WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMAND "${Python3_EXECUTABLE}" -B -m pytest -q -rs -p no:cacheprovider test_${name}.py)
  set_tests_properties(simulator.${name} PROPERTIES
    ENVIRONMENT "QK_BUILD_DIR=${PROJECT_BINARY_DIR};OMP_WAIT_POLICY=passive")
endforeach()

# The fuzzer, on one target: gfx942 if it is built.
set(fuzzed_target gfx942)
if(NOT fuzzed_target IN_LIST QK_GPU_TARGETS)
  list(GET QK_GPU_TARGETS 0 fuzzed_target)
endif()
add_test(NAME simulator.robustness COMMAND qk-tests --gtest_brief=1
  "--gtest_filter=Fuzz.*/gpu:Promises.*/gpu:LargeSizes.*/gpu")
set_tests_properties(simulator.robustness PROPERTIES
  ENVIRONMENT "QK_SIMULATED_GPUS=${fuzzed_target};OMP_NUM_THREADS=1")

# A test's name ends in its instance's, or has "/gpu" if it leaves the choice to the library. Those
# try long contexts and large grids, and attention's own take most of a minute for each instance.
foreach(target IN LISTS QK_GPU_TARGETS)
  set(environment "QK_SIMULATED_GPUS=${target};OMP_WAIT_POLICY=passive")
  add_test(NAME simulator.${target}
    COMMAND qk-tests --gtest_brief=1
      "--gtest_filter=*_${target}:Devices.*/gpu:GemmEpilogue.*/gpu:Moe*/gpu*:TunedGpu.*")
  set_tests_properties(simulator.${target} PROPERTIES
    COST 100 ENVIRONMENT "${environment};OMP_NUM_THREADS=1;QK_TEST_SAMPLE=attention")
  add_test(NAME simulator.${target}.long
    COMMAND qk-tests --gtest_brief=1 "--gtest_filter=*_${target}:*/gpu*")
  set_tests_properties(simulator.${target}.long PROPERTIES LABELS long ENVIRONMENT "${environment}")
endforeach()
