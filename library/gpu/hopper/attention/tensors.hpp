// What Hopper's attention kernels ask of a problem's tensors, and how they show them to TMA.
#pragma once

#include <numeric>
#include <tuple>

#include "gpu/hopper/async/tensor_map.hpp"
#include "gpu/hopper/attention/epilogue.hpp"
#include "gpu/hopper/attention/shared.hpp"

namespace quantkernels::gpu::hopper::attention {

inline TmaTensor tma_source(const char* name, const HeadTensor& tensor, int batches, int tokens,
                            int heads, int columns) {
  return {name,
          tensor.data,
          columns,
          {{{tokens, tensor.token_stride},
            {heads, tensor.head_stride},
            {batches, tensor.batch_stride}}}};
}

/// K or V.
inline TmaTensor cache_source(const AttentionProblem& problem, const char* name,
                              const HeadTensor& tensor, int columns) {
  const int batches = problem.is_paged()                  ? problem.pages
                      : problem.cu_seqlens_k.is_present() ? 1
                                                          : problem.batches;
  return tma_source(name, tensor, batches, problem.key_tokens, problem.kv_heads, columns);
}

template <class Shape>
int keys_per_copy(const AttentionProblem& problem) {
  return problem.is_paged() ? std::gcd(problem.key_tokens, Shape::keys) : Shape::keys;
}

/// One widened tile serves as both K and V.
inline Refusal check_codes_of_mla(const AttentionProblem& problem) {
  if (problem.head_size % 16 != 0) {
    return refuse("k has a head size of {}, and this instance needs a multiple of 16",
                  problem.head_size);
  }
  const auto place = [](const HeadScales& scales) {
    return std::tie(scales.data, scales.batch_stride, scales.block_stride, scales.head_stride,
                    scales.token_shift, scales.block_offsets.data);
  };
  if (problem.has_fine_scales() && place(problem.k_scales) != place(problem.v_scales)) {
    return refuse("v's scales are not k's own, which this instance needs under BLOCKSCALE");
  }
  return {};
}

template <class Shape>
Refusal check_cache(const AttentionProblem& problem) {
  if (problem.key_tokens == 0 || (problem.is_paged() && problem.pages == 0)) {
    return refuse("k has no keys, and TMA needs at least one");
  }
  const TmaTensor k = cache_source(problem, "k", problem.k, problem.head_size);
  const TmaTensor v = cache_source(problem, "v", problem.v, problem.value_size);
  if (const Refusal refusal = k.check(sizeof(typename Shape::KeyCache))) return refusal;
  if (const Refusal refusal = v.check(sizeof(typename Shape::ValueCache))) return refusal;
  if constexpr (!Shape::uses_tma) return check_codes_of_mla(problem);
  const int keys = keys_per_copy<Shape>(problem);
  if (keys * std::min(Shape::ArrivingKeys::row_bytes, Shape::ArrivingValues::row_bytes) % 128 !=
      0) {
    return refuse("k has pages of {} keys, and this instance needs an even number",
                  problem.key_tokens);
  }
  for (const HeadScales& scales : {problem.k_scales, problem.v_scales}) {
    const bool differ_by_page = scales.batch_stride != 0 || scales.block_stride != 0;
    if (!Shape::has_widener && (scales.is_per_token() || (keys < Shape::keys && differ_by_page))) {
      return refuse("k's or v's scales change within {} keys, and this instance takes one for all",
                    Shape::keys);
    }
  }
  return {};
}

inline Refusal check_out(const AttentionProblem& problem) {
  if (problem.out_type == DType::e4m3fnuz) {
    return refuse("out is e4m3fnuz, which this instance does not write");
  }
  const HeadTensor& out = problem.out;
  const int store_bytes = store_width * size_of(problem.out_type);
  if (!is_aligned(out.data, store_bytes)) {
    return refuse("out is not aligned to {} bytes, which this instance needs", store_bytes);
  }
  for (const std::int64_t step :
       {std::int64_t{problem.value_size}, out.token_stride, out.head_stride, out.batch_stride}) {
    if (step % store_width == 0) continue;
    return refuse("out has a head size or stride of {}, and this instance needs multiples of {}",
                  step, store_width);
  }
  return {};
}

template <class Shape>
CacheParameters cache_parameters(const AttentionProblem& problem, const Launch& call) {
  const int keys = keys_per_copy<Shape>(problem);
  const TmaTensor k = cache_source(problem, "k", problem.k, problem.head_size);
  const TmaTensor v = cache_source(problem, "v", problem.v, problem.value_size);
  CacheParameters parameters{.problem = problem,
                             .keys_per_copy = keys,
                             .copies_per_tile = Shape::keys / keys,
                             .index_error = call.index_error};
  if constexpr (Shape::uses_tma) {
    parameters.k = make_tensor_map<typename Shape::ArrivingKeys>(k, keys);
    parameters.v = make_tensor_map<typename Shape::ArrivingValues>(v, keys);
  }
  return parameters;
}

}  // namespace quantkernels::gpu::hopper::attention
