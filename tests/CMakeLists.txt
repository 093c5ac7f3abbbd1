# Every <folder>/*_test.cpp goes into qk-tests, with the helpers beside it. A folder that has its
# own CMakeLists.txt builds itself.

find_package(GTest 1.12 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
file(GLOB folder_lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder_list IN LISTS folder_lists)
  cmake_path(GET folder_list PARENT_PATH folder)
  add_subdirectory("${folder}")
  file(GLOB own_sources "${folder}/*.cpp")
  list(REMOVE_ITEM sources ${own_sources})
endforeach()

add_executable(qk-tests ${sources})
target_include_directories(qk-tests PRIVATE .)
target_link_libraries(qk-tests PRIVATE
  qk_internal_headers qk_reference qk_test_stream GTest::gtest nlohmann_json::nlohmann_json)
# The time goes into the kernels and the references, so more would only slow the build.
target_compile_options(qk-tests PRIVATE $<$<CONFIG:Release>:-O1>)

# One process for all the cases, as each start of a GPU runtime takes a second.
add_test(NAME library COMMAND qk-tests --gtest_brief=1)
set_tests_properties(library PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
