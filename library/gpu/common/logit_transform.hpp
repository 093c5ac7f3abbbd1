// What every GPU kernel does to a tile of base-2 logits before the softmax: the score modifiers
// (soft cap, bias and ALiBi), and the mask.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

#include "gpu/arch/convert.hpp"
#include "gpu/arch/saturating_fma.hpp"
#include "gpu/common/soft_cap.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu::inline common {

inline constexpr float minus_infinity = -std::numeric_limits<float>::infinity();
inline constexpr float lowest_float = std::numeric_limits<float>::lowest();
inline constexpr float log2_e = std::numbers::log2e_v<float>;

/// A lane's share of a tile in registers. Its column j is `first_column() + column_offset(j)`.
template <class Tile>
concept LogitTile = requires(Tile tile, int i, int j) {
  requires Tile::lane_rows > 0 && Tile::lane_columns > 0;
  { tile(i, j) } -> std::same_as<float&>;
  { Tile::first_column() + Tile::column_offset(j) } -> std::same_as<int>;
};

/// Calls `visit(logit, i, column_offset)` for each of a lane's logits.
template <LogitTile Tile, class Visit>
QK_DEVICE void for_each_logit(Tile& logits, Visit visit) {
  QK_UNROLL for (int i = 0; i < Tile::lane_rows; ++i) {
    QK_UNROLL for (int j = 0; j < Tile::lane_columns; ++j) {
      visit(logits(i, j), i, Tile::column_offset(j));
    }
  }
}

/// A row that pads a tile names one that exists.
struct LogitRow {
  int query;
  int head;
};

/// Which score modifiers a kernel has code for.
enum class Modifiers : std::uint8_t {
  usual,  ///< Those that `check_usual_modifiers` takes, fully unrolled.
  any,    ///< The rest too, in rolled loops. The tile needs `rotate_fragments`.
  exact,  ///< Likewise, with a soft cap that is as accurate as fp32.
};

inline Refusal check_usual_modifiers(const AttentionProblem& problem) {
  constexpr int largest_cap = SoftCap::largest_modest_cap / 2;
  if (problem.softcap > largest_cap) {
    return refuse("softcap is above {}, which this instance does not take", largest_cap);
  }
  if (problem.bias.is_present() && problem.bias.key_stride != 1 && problem.keys > 1) {
    return refuse("bias has a stride of {} between keys, and this instance needs 1",
                  problem.bias.key_stride);
  }
  return {};
}

/// The tile's columns are the keys from `first_key` on, and `row_of(i)` gives a lane's LogitRow i.
template <class RowOf>
class LogitTransform {
 public:
  QK_DEVICE LogitTransform(const AttentionProblem& problem, const Sequence& sequence, int first_key,
                           RowOf row_of)
      : problem_(problem), sequence_(sequence), first_key_(first_key), row_of_(row_of) {}

  /// Applies whichever modifiers the problem has. Unless `usual`, the sequence must have a key. A
  /// kernel that is short of registers loads a usual bias in several `parts`.
  template <Modifiers modifiers, int parts = 1, LogitTile Tile>
  QK_DEVICE void modify(Tile& logits) const {
    modify<modifiers, parts>(logits, problem_.softcap);
  }
  /// With a copy of `problem.softcap`.
  template <Modifiers modifiers, int parts = 1, LogitTile Tile>
  QK_DEVICE void modify(Tile& logits, float softcap) const {
    if (softcap != 0) cap<modifiers>(logits, softcap * log2_e);
    if constexpr (modifiers != Modifiers::usual) {
      if (problem_.bias.is_present()) {
        logits.rotate_fragments([&](int column) { add_strided_bias(logits, column); });
      }
    } else {
      if (problem_.bias.type == DType::fp32) add_bias<float, parts>(logits);
      if (problem_.bias.type == DType::fp16) add_bias<Fp16, parts>(logits);
      if (problem_.bias.type == DType::bf16) add_bias<Bf16, parts>(logits);
      if (problem_.bias.type == DType::boolean) add_bias<MaskByte, parts>(logits);
    }
    if (problem_.alibi_slopes.is_present) add_alibi(logits);
  }

  /// Gives −∞ to the masked keys, whatever their logits were.
  template <bool takes_chunks = true, LogitTile Tile>
  QK_DEVICE void mask(Tile& logits) const {
    QK_UNROLL for (int i = 0; i < Tile::lane_rows; ++i) {
      const auto is_masked =
          masked_columns<Tile>(problem_.visible_keys<takes_chunks>(sequence_, row_of_(i).query));
      QK_UNROLL for (int j = 0; j < Tile::lane_columns; ++j) {
        if (is_masked(j)) logits(i, j) = minus_infinity;
      }
    }
  }

 private:
  template <class Tile>
  QK_DEVICE auto masked_columns(KeyRange visible) const {
    if constexpr (requires { Tile::columns_before(0); }) {
      // One instruction turns several bits into predicates, which halves the cost.
      const unsigned bits = Tile::columns_before(visible.end - first_key_) &
                            ~Tile::columns_before(visible.begin - first_key_);
      return [=](int j) { return (bits & 1U << j) == 0; };
    } else {
      // A key before the range wraps to a number beyond it.
      const int past_begin = first_key_ + Tile::first_column() - visible.begin;
      const auto count = static_cast<unsigned>(visible.end - visible.begin);
      return [=](int j) {
        return static_cast<unsigned>(past_begin + Tile::column_offset(j)) >= count;
      };
    }
  }

  template <Modifiers modifiers, class Tile>
  QK_DEVICE void cap(Tile& logits, float limit) const {
    const SoftCap capped(limit);
    if (modifiers == Modifiers::usual ||
        (modifiers == Modifiers::any && limit <= SoftCap::largest_modest_cap)) {
      for_each_logit(logits, [&](float& logit, int, int) { logit = capped.by_exponential(logit); });
    } else if constexpr (modifiers != Modifiers::usual) {
      logits.rotate_fragments([&](int /*column*/) {
        QK_UNROLL for (int i = 0; i < Tile::lane_rows; ++i) {
          QK_UNROLL for (int j = 0; j < Tile::fragment_columns; ++j) logits(i, j) =
              capped(logits(i, j));
        }
      });
    }
  }

  /// Models mask with the lowest float, which must stay finite in base 2.
  QK_DEVICE static float with_bias(float logit, float bias) {
    return saturating_fma(bias, log2_e, logit);
  }

  template <class Bias>
  QK_DEVICE static float value_of(Bias bias) {
    if constexpr (std::is_same_v<Bias, MaskByte>) {
      return static_cast<float>(bias);
    } else {
      return widen(bias);
    }
  }

  template <class Bias>
  QK_DEVICE const Bias* bias_row(int i) const {
    const LogitRow row = row_of_(i);
    return problem_.bias.row<Bias>(sequence_.index, row.head, row.query);
  }

  template <class Bias, int parts, class Tile>
  QK_DEVICE void add_bias(Tile& logits) const {
    constexpr int part_columns = Tile::lane_columns / parts;
    const int lane_key = first_key_ + Tile::first_column();
    const int keys_left = sequence_.keys - lane_key;
    QK_UNROLL for (int first = 0; first < Tile::lane_columns; first += part_columns) {
      // The branch keeps the assembler from starting all the loads at once.
      if (first > 0 && Tile::column_offset(first) >= keys_left) break;
      QK_UNROLL for (int i = 0; i < Tile::lane_rows; ++i) {
        const Bias* bias = bias_row<Bias>(i) + lane_key;
        QK_UNROLL for (int j = first; j < first + part_columns; ++j) {
          const int column = Tile::column_offset(j);
          logits(i, j) =
              with_bias(logits(i, j), value_of(column < keys_left ? bias[column] : Bias{}));
        }
      }
    }
  }

  /// To the tile's first fragment, which holds the keys from `column` on.
  template <class Tile>
  QK_DEVICE void add_strided_bias(Tile& logits, int column) const {
    const int lane_key = first_key_ + column + Tile::first_column();
    float bias[Tile::lane_rows][Tile::fragment_columns];
    const auto load = [&]<class Bias>(Bias) {
      QK_UNROLL for (int i = 0; i < Tile::lane_rows; ++i) {
        const Bias* from = bias_row<Bias>(i);
        QK_UNROLL for (int j = 0; j < Tile::fragment_columns; ++j) {
          const int key = lane_key + Tile::column_offset(j);
          bias[i][j] = value_of(
              from[(key < sequence_.keys ? key : sequence_.keys - 1) * problem_.bias.key_stride]);
        }
      }
    };
    problem_.bias.type == DType::fp32      ? load(float{})
    : problem_.bias.type == DType::boolean ? load(MaskByte{})
                                           : load(Bf16{});
    QK_UNROLL for (int i = 0; i < Tile::lane_rows; ++i) {
      QK_UNROLL for (int j = 0; j < Tile::fragment_columns; ++j) {
        // An fp16 was read as the upper half of a float.
        const Fp16 upper{static_cast<std::uint16_t>(conversion::bits_of(bias[i][j]) >> 16U)};
        logits(i, j) =
            with_bias(logits(i, j), problem_.bias.type == DType::fp16 ? widen(upper) : bias[i][j]);
      }
    }
  }

  template <class Tile>
  QK_DEVICE void add_alibi(Tile& logits) const {
    QK_UNROLL for (int i = 0; i < Tile::lane_rows; ++i) {
      const LogitRow row = row_of_(i);
      const float slope = problem_.alibi_slopes.at(sequence_.index, row.head) * log2_e;
      const auto ahead =
          static_cast<float>(first_key_ + Tile::first_column() - row.query - sequence_.diagonal);
      QK_UNROLL for (int j = 0; j < Tile::lane_columns; ++j) {
        const float distance = __builtin_fabsf(ahead + static_cast<float>(Tile::column_offset(j)));
        logits(i, j) = __builtin_fmaf(-slope, distance, logits(i, j));
      }
    }
  }

  const AttentionProblem& problem_;
  const Sequence& sequence_;
  int first_key_;
  RowOf row_of_;
};

}  // namespace quantkernels::gpu::inline common
