// TMA loads of a sequence's rows, which read zeros past its end and never its neighbour's rows.
#pragma once

#include <cstdint>
#include <numeric>

#include "gpu/hopper/async/tensor_map.hpp"
#include "gpu/hopper/async/tma.hpp"
#include "problem/attention_tensors.hpp"

namespace quantkernels::gpu::hopper::attention_backward {

/// TMA clips only at the end of an axis. So a load lines its sequence's end up with that of a very
/// long axis of rows, a second axis says where in memory the sequence ends, and a third takes the
/// first one's length back off, by wrapping around 2^64. Moving the map's address back instead
/// would fault, as TMA touches that address for rows that are out of bounds.
struct RaggedRows {
  static constexpr int axis_size = 1 << 30;
  /// Times `axis_size`, this many 16-bit elements are 2^64 bytes.
  static constexpr std::int64_t wrapping_stride = std::int64_t{1} << 33;

  struct Source {
    const char* name;
    HeadTensor tensor;
    int batches, tokens, heads, columns;

    std::int64_t batch_stride() const { return batches > 1 ? tensor.batch_stride : 0; }
    std::int64_t head_stride() const { return heads > 1 ? tensor.head_stride : 0; }
    /// The second axis's stride.
    std::int64_t unit() const {
      return std::gcd(std::gcd(batch_stride(), head_stride()), tensor.token_stride);
    }
    std::int64_t last_end() const {
      return ((batches - 1) * batch_stride() + (heads - 1) * head_stride() +
              tokens * tensor.token_stride) /
             unit();
    }

    TmaTensor for_tma() const {
      return {name,
              tensor.data,
              columns,
              {{{axis_size, tensor.token_stride},
                {last_end() + 1, unit()},
                {axis_size + 1, wrapping_stride - tensor.token_stride}}}};
    }

    Refusal check() const {
      if (tensor.token_stride <= 0 || tensor.token_stride >= wrapping_stride) {
        return refuse("{} needs several tokens here, less than 2^33 elements apart", name);
      }
      if (last_end() > axis_size) return refuse("{} spans over 2^30 rows; split the batch", name);
      return for_tma().check(sizeof(Bf16));
    }
  };

  template <class Tile>
  static RaggedRows of(const Source& source) {
    const auto in_units = [&](std::int64_t stride) {
      return static_cast<int>(stride / source.unit());
    };
    return {make_tensor_map<Tile>(source.for_tma()), in_units(source.batch_stride()),
            in_units(source.head_stride()), in_units(source.tensor.token_stride)};
  }

  /// Of the `left` rows from `token` on, it loads as many as fit.
  template <class Tile>
  QK_DEVICE void load(Tile& tile, int batch, int head, int token, int left,
                      Barrier& arrival) const {
    const int end = batch * batch_units + head * head_units + (token + left) * token_units;
    tma_load(tile, map, {0, axis_size - left, end, axis_size}, arrival);
  }

  CUtensorMap map;
  int batch_units, head_units, token_units;
};

}  // namespace quantkernels::gpu::hopper::attention_backward
