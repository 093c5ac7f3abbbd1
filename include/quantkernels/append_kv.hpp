// Writing new keys and values into a cache.
#pragma once

#include <cstdint>

#include "quantkernels/append_kv.h"
#include "quantkernels/call.hpp"
#include "quantkernels/tensor.hpp"

namespace quantkernels {

/// Which columns a rotary embedding turns together.
enum class RotaryLayout : qk_rotary_layout {
  half_split = QK_ROTARY_HALF_SPLIT,
  interleaved = QK_ROTARY_INTERLEAVED,
};

struct Rotary {
  Tensor positions{};  ///< [tokens], int32 or int64
  Tensor cos{};        ///< [positions, pairs]; fp32 or the inputs' type
  Tensor sin{};
  RotaryLayout layout = RotaryLayout::half_split;
  std::int64_t offset = 0;  ///< The first of the 2 × pairs columns that turn
};

/// `qk_append_kv_args` describes each field.
struct AppendKvArgs {
  Tensor k{};         ///< [tokens, kv heads, head size]
  Tensor v{};         ///< [tokens, kv heads, value size]; absent for a latent cache
  Tensor slots{};     ///< [tokens]: page × page size + place, or −1
  Operand k_cache{};  ///< [pages, page size, kv heads, head size]
  Operand v_cache{};
  Tensor q{};
  Operand q_out{};
  Rotary rotary{};
  bool hadamard = false;
  Tensor k_mean{};
  bool token_scales_given = false;

  static constexpr auto c_run = qk_append_kv;
  static constexpr auto c_plan = qk_append_kv_plan;
  static constexpr auto c_instances = qk_append_kv_instances;

  qk_append_kv_args to_c() const {
    return {sizeof(qk_append_kv_args),
            k.to_c(),
            v.to_c(),
            slots.to_c(),
            k_cache.to_c(),
            v_cache.to_c(),
            q.to_c(),
            q_out.to_c(),
            rotary.positions.to_c(),
            rotary.cos.to_c(),
            rotary.sin.to_c(),
            k_mean.to_c(),
            rotary.offset,
            static_cast<qk_rotary_layout>(rotary.layout),
            hadamard ? 1 : 0,
            token_scales_given ? 1 : 0,
            0};
  }
};

inline void append_kv(const AppendKvArgs& args, const Context& context = {}) { run(args, context); }

}  // namespace quantkernels
