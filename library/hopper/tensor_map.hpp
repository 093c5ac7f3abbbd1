// Describing a tensor to the copy engine (TMA), on the host.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>
#include <string>

#include "gpu/arch/vendor.hpp"

namespace quantkernels::hopper {

/// The copy engine needs a tensor's address and strides to be multiples of this many bytes.
inline constexpr int tma_alignment = 16;
inline constexpr std::int64_t tma_stride_limit = std::int64_t{1} << 40;

struct OuterAxis {
  std::int64_t size;
  std::int64_t stride;  ///< In elements. Ignored when the size is 1.
};

template <class Element>
bool suits_tma(const OuterAxis& axis) {
  const std::int64_t bytes = axis.stride * std::int64_t{sizeof(Element)};
  return axis.size <= 1 || (bytes > 0 && bytes < tma_stride_limit && bytes % tma_alignment == 0);
}

/// Looked up through the runtime, so that the library does not link the driver.
inline auto* tensor_map_encoder() {
  static auto* const encoder = [] {
    void* function = nullptr;
    gpu::check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                                cudaEnableDefault, nullptr),
               "find the driver's tensor map encoder");
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  return encoder;
}

/// A map from which `Tile::load` takes rows of the first outer axis. What lies outside reads as 0.
template <class Tile, std::size_t outer_rank>
CUtensorMap make_tensor_map(void* data, std::int64_t columns,
                            const std::array<OuterAxis, outer_rank>& outer) {
  constexpr std::size_t element_bytes = sizeof(typename Tile::Element);
  std::array<cuuint64_t, outer_rank + 1> sizes{static_cast<cuuint64_t>(columns)};
  std::array<cuuint64_t, outer_rank> strides{};
  for (std::size_t axis = 0; axis < outer_rank; ++axis) {
    sizes[axis + 1] = outer[axis].size;
    strides[axis] = outer[axis].size > 1 ? outer[axis].stride * element_bytes : tma_alignment;
  }
  const std::array<cuuint32_t, 5> box{Tile::panel_columns, Tile::rows, 1, 1, 1};
  const std::array<cuuint32_t, 5> steps{1, 1, 1, 1, 1};

  CUtensorMap map;
  const auto encode = [&] {
    return tensor_map_encoder()(
        &map, element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16,
        sizes.size(), data, sizes.data(), strides.data(), box.data(), steps.data(),
        CU_TENSOR_MAP_INTERLEAVE_NONE,
        Tile::row_bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CUresult result = encode();
  if (result == CUDA_ERROR_INVALID_CONTEXT) {
    // A thread has no context until its first real runtime call. Selecting its device gives it one.
    int device = 0;
    gpu::check(cudaGetDevice(&device), "find the current GPU");
    gpu::check(cudaSetDevice(device), "select the GPU");
    result = encode();
  }
  if (result != CUDA_SUCCESS) {
    throw Error(Status::device_error,
                "failed to describe a tensor to the GPU: driver error " + std::to_string(result));
  }
  return map;
}

}  // namespace quantkernels::hopper
