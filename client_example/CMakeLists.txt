# A project of its own, built against the installed package:
#   cmake -S client_example -B build/client_example -DCMAKE_PREFIX_PATH=<prefix>
cmake_minimum_required(VERSION 3.25)
project(quantkernels_examples LANGUAGES C CXX)

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(quantkernels 0.1 REQUIRED)
add_subdirectory(support)

if(quantkernels_CK_ENABLE_FP8 OR quantkernels_CK_ENABLE_BF16 OR quantkernels_CK_ENABLE_FP16)
  add_executable(attention attention.cpp)
  target_link_libraries(attention PRIVATE quantkernels::quantkernels support)
else()
  message(STATUS "attention needs fp8, bf16 or fp16, but DTYPES is ${quantkernels_DTYPES}")
endif()

if(quantkernels_CK_ENABLE_FP8 OR quantkernels_CK_ENABLE_INT8)
  add_executable(gemm gemm.cpp)
  target_link_libraries(gemm PRIVATE quantkernels::quantkernels)
else()
  message(STATUS "gemm needs fp8 or int8, but DTYPES is ${quantkernels_DTYPES}")
endif()

if((quantkernels_CK_ENABLE_INT4 OR quantkernels_CK_ENABLE_FP4) AND quantkernels_CK_ENABLE_BF16)
  add_executable(four_bit four_bit.cpp)
  target_link_libraries(four_bit PRIVATE quantkernels::quantkernels)
else()
  message(STATUS "four_bit needs bf16 with int4 or fp4, but DTYPES is ${quantkernels_DTYPES}")
endif()

if(quantkernels_CK_ENABLE_BF16)
  add_executable(moe moe.cpp)
  target_link_libraries(moe PRIVATE quantkernels::quantkernels)
else()
  message(STATUS "moe needs bf16, but DTYPES is ${quantkernels_DTYPES}")
endif()

if(quantkernels_CK_ENABLE_FP8 AND quantkernels_CK_ENABLE_BF16)
  add_executable(norm_gemm norm_gemm.cpp)
  target_link_libraries(norm_gemm PRIVATE quantkernels::quantkernels)

  add_executable(serving serving.cpp support/toy_model.cpp)
  target_link_libraries(serving PRIVATE quantkernels::quantkernels graph)
else()
  message(STATUS "norm_gemm and serving need fp8 and bf16, but DTYPES is ${quantkernels_DTYPES}")
endif()

if(quantkernels_CK_ENABLE_FP8)
  add_executable(minimal minimal.c)
  target_link_libraries(minimal PRIVATE quantkernels::quantkernels)

  add_executable(pick_fastest pick_fastest.cpp)
  target_link_libraries(pick_fastest PRIVATE quantkernels::quantkernels support)
else()
  message(STATUS "minimal and pick_fastest need fp8, but DTYPES is ${quantkernels_DTYPES}")
endif()
