# The extension module. A wheel holds the installed library, headers and CMake package beside it.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  RESULT_VARIABLE nanobind_missing OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
if(nanobind_missing)
  message(FATAL_ERROR "PYTHON_PACKAGE needs nanobind, which ${Python_EXECUTABLE} lacks. "
    "Install it there, or name another Python with -DPython_EXECUTABLE=...")
endif()
find_package(nanobind CONFIG REQUIRED)

set(package "${CMAKE_CURRENT_BINARY_DIR}/quantkernels")
set(generated "${QK_GENERATED_DIR}/python")
configure_file(_configured.py.in "${generated}/_configured.py" @ONLY)
file(GLOB generated_modules "${generated}/*.py")
file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
# STABLE_ABI takes effect only in an abi3 wheel, which asks for that component of Python.
nanobind_add_module(qk_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  ${sources} "${generated}/operations.cpp")
target_include_directories(qk_python PRIVATE native)
target_link_libraries(qk_python PRIVATE quantkernels)
target_compile_options(qk_python PRIVATE $<$<CONFIG:Release>:-O2>)
set_target_properties(qk_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY "${package}"
  INSTALL_RPATH "$ORIGIN/lib" BUILD_WITH_INSTALL_RPATH ON)

if(SKBUILD)
  install(TARGETS qk_python DESTINATION . COMPONENT python)
  install(FILES ${generated_modules} DESTINATION . COMPONENT python)
  # A wheel turns each symbolic link into a copy. So the library has one name, and what
  # -lquantkernels finds is a linker script.
  get_target_property(abi quantkernels SOVERSION)
  set_target_properties(quantkernels PROPERTIES VERSION ${abi})
  install(CODE "
    file(REMOVE \"\${CMAKE_INSTALL_PREFIX}/lib/libquantkernels.so\")
    file(WRITE \"\${CMAKE_INSTALL_PREFIX}/lib/libquantkernels.so\"
      \"INPUT(libquantkernels.so.${abi})\\n\")" COMPONENT python)
else()
  # Links, so that an edit to the Python sources needs no build.
  file(MAKE_DIRECTORY "${package}")
  file(GLOB modules CONFIGURE_DEPENDS LIST_DIRECTORIES true quantkernels/*)
  list(FILTER modules EXCLUDE REGEX "__pycache__$")
  foreach(path IN LISTS modules generated_modules ITEMS "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
    cmake_path(GET path FILENAME name)
    file(CREATE_LINK "${path}" "${package}/${name}" SYMBOLIC)
  endforeach()
endif()
