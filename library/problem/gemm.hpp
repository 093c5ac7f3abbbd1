// A validated GEMM call, as every back end's kernels take it.
#pragma once

#include <bit>
#include <cstdint>

#include "base/kernel.hpp"
#include "problem/indices.hpp"
#include "quantkernels/formats.hpp"
#include "quantkernels/gemm.hpp"

namespace quantkernels::inline problem {

/// The most that M, N, K or G may be. It leaves room to round up in an int.
inline constexpr int max_gemm_extent = 1 << 30;
/// Past this K, int8 products might overflow the int32 accumulator.
inline constexpr int max_int8_k = (1 << 17) - 1;

/// Whether scales change along K, so that each block of K is scaled before it is added.
constexpr bool scales_vary_along_k(GemmQuantScale mode) {
  return mode == GemmQuantScale::BLOCKSCALE || mode == GemmQuantScale::GROUPWISE;
}

/// One matrix per group. Strides count elements, and are 0 along an axis that all share.
/// The column stride is 1, except in a transposed operand of 16 bits or more, whose row stride is.
struct Matrices {
  void* data;
  std::int64_t group_stride;
  std::int64_t row_stride;
  std::int64_t column_stride;

  template <class T>
  QK_HOST_DEVICE T* at(int group, int row, int column) const {
    return static_cast<T*>(data) + group * group_stride + row * row_stride + column * column_stride;
  }
  /// The byte that holds an even column of a 4-bit operand.
  QK_HOST_DEVICE const std::uint8_t* nibbles_at(int group, int row, int column) const {
    return static_cast<const std::uint8_t*>(data) +
           (group * group_stride + row * row_stride + column) / 2;
  }
  QK_HOST_DEVICE bool is_transposed() const { return column_stride != 1; }
};

/// An operand's scales. A stride is 0 where one scale spans the axis.
struct MatrixScales {
  static constexpr int usual_shift = std::countr_zero(unsigned{gemm_scale_block});

  void* data = nullptr;  ///< Null for an operand without scales.
  std::int64_t group_stride = 0;
  std::int64_t row_stride = 0;
  std::int64_t k_stride = 0;
  int row_shift = 0;          ///< A scale covers 2^row_shift rows,
  int k_shift = usual_shift;  ///< and 2^k_shift of K.
  DType type = DType::fp32;   ///< Or fp16, bf16, e4m3 or e8m0; int8 for zero points

  /// Whether `address` with a k-block of 128 finds each scale, as the tuned main loops need.
  QK_HOST_DEVICE bool are_usual() const { return type == DType::fp32 && k_shift == usual_shift; }

  /// The row and the block must exist.
  QK_HOST_DEVICE std::int64_t index(int group, int row, int k_block = 0) const {
    return group * group_stride + (row >> row_shift) * row_stride + k_block * k_stride;
  }
  /// Of an fp32 scale.
  QK_HOST_DEVICE float* address(int group, int row, int k_block = 0) const {
    return static_cast<float*>(data) + index(group, row, k_block);
  }

  /// The scale of one element.
  float at(int group, int row, int k = 0) const {
    if (data == nullptr) return 1.0F;
    const std::int64_t place = index(group, row, k >> k_shift);
    const auto read = [&]<class T>(T) { return static_cast<float>(static_cast<T*>(data)[place]); };
    switch (type) {
      case DType::fp32: return read(float{});
      case DType::bf16: return read(Bf16{});
      case DType::fp16: return read(Fp16{});
      case DType::e4m3: return read(E4M3{});
      case DType::e8m0: return read(E8M0{});
      default: return read(std::int8_t{});
    }
  }
};

struct IndexRange {
  int begin;
  int end;

  QK_HOST_DEVICE int size() const { return end - begin; }
};

/// A plain GEMM is one group, and a batch is one group per entry. With `group_offsets` the groups
/// share a and out, and with `k_offsets` a and b. Shared matrices have a group stride of 0.
struct GemmProblem {
  static constexpr const char* operation = "gemm";

  int groups;
  int m;  ///< The rows of each a and out.
  int n;  ///< The rows of each b.
  int k;  ///< May be 0, and then the product is 0 and the scales are not to be read.

  DType a_type;
  DType b_type;
  DType out_type;   ///< fp32, fp16, bf16 or 8 bits; int32 for unscaled int8; fp64 for fp64.
  DType bias_type;  ///< `none`, `out_type` or fp32; for an 8-bit out, also fp16 or bf16.
  GemmQuantScale scale_mode;

  Matrices a, b, out;
  Matrices bias;  ///< One row, with any column stride.
  MatrixScales a_scales, b_scales;
  MatrixScales out_scales;  ///< Their K is out's columns. They are written unless `scales_given`.
  float out_largest;        ///< What a computed scale brings a block's amax to.
  Activation activation;
  GateLayout gate;

  Indices group_bounds;  ///< The offsets or the counts
  bool has_group_offsets;
  bool has_row_counts;
  bool has_k_offsets;

  bool accumulate;
  bool fast_accumulate;
  bool batch_invariant;
  bool allow_tf32;
  bool scales_given;

  // These are only for a b that is narrower than a.
  bool is_b_interleaved;
  MatrixScales b_zero_points;    ///< With the blocks of `b_scales`
  MatrixScales b_tensor_scales;  ///< fp32, by group alone
  Indices k_order;               ///< By group, and b's column. Then a has 16 bits.

  QK_HOST_DEVICE bool groups_differ() const { return has_group_offsets || has_row_counts; }

  /// Whether a × bᵀ + bias is activated or quantised. Then nothing accumulates.
  bool has_nonlinear_epilogue() const {
    return activation != Activation::none || detail::format_of(out_type).is_quantized;
  }

  QK_HOST_DEVICE bool has_zero_points() const { return b_zero_points.type == DType::int8; }
  QK_HOST_DEVICE bool is_gated() const { return gate != GateLayout::none; }
  QK_HOST_DEVICE int out_columns() const { return is_gated() ? n / 2 : n; }

  /// With a gate, `count` columns of out come from two runs of as many rows of b. This is where run
  /// 0 or 1 begins. They are the gate and the up rows, or the two halves of the interleaved rows.
  QK_HOST_DEVICE int first_b_row(int first_column, int count, int run) const {
    return gate == GateLayout::interleaved ? 2 * first_column + run * count
                                           : first_column + run * (n / 2);
  }

  /// How much of K is summed before the scales change: 32, 64 or 128, or for a narrower b also
  /// 16.
  QK_HOST_DEVICE int scale_block_k() const {
    return 1 << (a_scales.k_shift < b_scales.k_shift ? a_scales.k_shift : b_scales.k_shift);
  }

  /// The rows of a and out that a group computes.
  QK_HOST_DEVICE IndexRange rows_of(int group) const {
    if (has_row_counts) return {0, bound(group, 0, m)};
    return has_group_offsets ? between_offsets(group, m) : IndexRange{0, m};
  }

  /// The part of K that a group sums.
  QK_HOST_DEVICE IndexRange k_of(int group) const {
    return has_k_offsets ? between_offsets(group, k) : IndexRange{0, k};
  }

  /// Each of `k_offsets` is K or a multiple of this, so that no group begins inside a scale's
  /// block.
  int k_offset_step() const { return scales_vary_along_k(scale_mode) ? gemm_scale_block : 1; }

  /// The K per group that `cost` uses.
  int typical_k() const { return has_k_offsets && groups > 0 ? (k + groups - 1) / groups : k; }

  /// The rows per group that `cost` and split-K use. Under `batch_invariant` neither
  /// they, nor `check`, nor the order of a sum may depend on `m`.
  int typical_rows() const {
    if (batch_invariant) return 512;
    return has_group_offsets && groups > 0 ? (m + groups - 1) / groups : m;
  }

  Refusal check_plain_layout() const {
    return is_b_interleaved ? refuse("b is prepacked, and this instance takes the plain layout")
                            : Refusal{};
  }

  InstanceKey key() const { return {{a_type, b_type}, scale_mode}; }
  bool is_empty() const { return groups == 0 || m == 0 || n == 0; }

 private:
  /// Offsets and counts that are out of range are clamped, and a GPU reports them afterwards. So an
  /// int64's low half is enough.
  QK_HOST_DEVICE int bound(int index, int least, int most) const {
    return clamped(static_cast<int>(group_bounds.low_half(index, 0)), least, most);
  }

  QK_HOST_DEVICE IndexRange between_offsets(int group, int most) const {
    const int begin = bound(group, 0, most);
    return {begin, bound(group + 1, begin, most)};
  }
};

}  // namespace quantkernels::inline problem
