// A trial of append_kv.
#pragma once

#include "quantkernels/append_kv.hpp"
#include "reference/trial.hpp"

namespace quantkernels::reference {

struct AppendCase {
  std::int64_t tokens = 11;
  std::int64_t heads = 0;  ///< Of q; 0 leaves it out.
  std::int64_t kv_heads = 2;
  std::int64_t head_size = 128;
  std::int64_t value_size = 128;  ///< 0 leaves v out.
  std::int64_t page_size = 4;
  DType type = DType::bf16;
  DType key_type = DType::e4m3;
  DType value_type = DType::e4m3;
  DType query_type = DType::e4m3;
  Dims cache_block{0, 0, 1, 0};
  Dims query_block{0, 1, 0};
  bool token_scales_given = false;
  std::int64_t pairs = 0;  ///< 0 leaves the rotary embedding out.
  std::int64_t rotary_offset = 0;
  std::int64_t axes = 0;  ///< 0 leaves rotary_axes out.
  bool is_interleaved = false;
  bool has_fp32_table = false;
  bool hadamard = false;
  std::int64_t means = 0;  ///< 0, 1 or `tokens`
  bool has_smoothing = false;
  DType index_type = DType::int32;
  bool skips_tokens = true;
  std::uint64_t seed = 1;
};

struct AppendTrial {
  static constexpr std::int64_t table_rows = 37;

  explicit AppendTrial(const AppendCase& described);
  void draw();
  AppendKvArgs args(const Placer& place) const;
  Accuracy check(std::span<const HostTensor> written) const;

  AppendCase problem;
  TrialTensor q, k, v, slots, positions, cos, sin, rotary_axes, k_mean, smoothing;
  TrialOperand k_cache, v_cache, q_out;
};

}  // namespace quantkernels::reference
