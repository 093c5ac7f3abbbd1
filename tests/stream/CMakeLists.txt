# Apart from qk-tests, so that no other test file depends on the GPU's runtime.
add_library(qk_test_stream STATIC stream.cpp)
target_link_libraries(qk_test_stream PRIVATE
  qk_internal_headers $<TARGET_NAME_IF_EXISTS:qk_gpu_runtime>)
