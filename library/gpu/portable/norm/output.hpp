// The forward norm's output: the steps after the statistics, the scales and the cast.
#pragma once

#include <cstdint>
#include <functional>

#include "formats/built_types.hpp"
#include "gpu/arch/float_maximum.hpp"
#include "gpu/common/rotate.hpp"
#include "gpu/portable/norm/dropout.hpp"
#include "gpu/portable/norm/reduce.hpp"

namespace quantkernels::gpu::portable::norm {

template <class Tile>
class ForwardOutput {
 public:
  using Real = typename RowFragment<Tile>::Real;
  using Values = typename RowFragment<Tile>::Values;

  QK_DEVICE ForwardOutput(const NormProblem& problem, const ThreadCoord<Tile>& coord,
                          const RowFragment<Tile>& fragment)
      : problem_(problem), coord_(coord), fragment_(fragment) {}

  QK_DEVICE static bool needs_row_amax(const NormProblem& problem) {
    return problem.scale_source == NormScales::computed && !problem.has_block_scales;
  }

  /// Turns z − mean into y, and rotates that if the tile does. The whole wave calls it.
  QK_DEVICE void normalize(Values& values, Real rstd, const FragmentDropout<Tile>& dropout) const {
    // A rotation leaves few instructions to spare, so its factors take in rstd where they can.
    const bool defers_rstd = Tile::rotates && !problem_.bias.is_present;
    if (!defers_rstd) unrolled<Tile::values>([&](int i) { values.at[i] *= rstd; });
    const Real offset = problem_.weight_offset;
    if (Tile::rotates && offset == 0) {
      fragment_.combine(values, problem_.weight, std::multiplies{});
    } else {
      fragment_.combine(values, problem_.weight,
                        [&](Real value, Real weight) { return value * (weight + offset); });
    }
    fragment_.combine(values, problem_.bias, std::plus{});
    dropout.apply(DropoutPlace::after, values);
    fragment_.combine(values, problem_.smoothing, std::multiplies{});
    if constexpr (Tile::rotates) {
      Hadamard hadamard = problem_.hadamard;
      if (defers_rstd) hadamard.gain *= rstd;
      unrolled<blocks>([&](int block) {
        LaneRotation<size, block_vectors>::apply(hadamard,
                                                 values.at + block * block_vectors * size);
      });
    }
  }

  /// Among `count` of the thread's vectors.
  template <int count = Tile::vectors>
  QK_DEVICE MagnitudeBits largest(const Values& y, int first = 0) const {
    MagnitudeBits amax = 0;
    unrolled<count>([&](int index) {
      if (!fragment_.has(first + index)) return;
      unrolled<size>([&](int i) {
        const auto value = static_cast<float>(y.at[(first + index) * size + i]);
        if constexpr (Tile::rotates) {
          amax = larger_magnitude(amax, value);
        } else {
          amax = larger(amax, magnitude_of(value));
        }
      });
    });
    return amax;
  }

  /// The whole wave calls it. `row_amax` matters only if `needs_row_amax`.
  QK_DEVICE void store(const Values& y, MagnitudeBits row_amax) const {
    if (!Tile::rotates && problem_.output_type == problem_.type)
      return fragment_.store(problem_.output, y);

    const Registers<float, blocks> multipliers = settle_scales(y, row_amax);
    Registers<float, Tile::values> scaled;
    unrolled<Tile::values>([&](int i) {
      scaled.at[i] = static_cast<float>(y.at[i]) * multipliers.at[i / (block_vectors * size)];
    });
    store_codes(cast<E4M3, E5M2, E4M3Fnuz, E5M2Fnuz, std::int8_t>(scaled));
  }

 private:
  static constexpr int size = Tile::vector_size;
  static constexpr int block_size = NormProblem::scale_block;
  /// A block of the output is `block_vectors` vectors in each of `block_lanes` lanes.
  static constexpr int block_lanes = Tile::block_lanes;
  static constexpr int block_vectors = block_size / (block_lanes * size);
  static constexpr int blocks = Tile::vectors / block_vectors;
  using Codes = Registers<std::uint32_t, Tile::values / 4>;

  /// Reads or writes the scales, and gives each block's multiplier. A block's lanes all hold the
  /// same blocks, so each does the divisions for one.
  QK_DEVICE Registers<float, blocks> settle_scales(const Values& y, MagnitudeBits amax) const {
    const int own = coord_.rank % blocks;
    float* place = fragment_.template row_of<float>(problem_.scales);
    bool exists = fragment_.row_exists();
    bool is_writer = coord_.rank == 0;
    if (problem_.has_block_scales) {
      unrolled<blocks>([&](int block) {
        const MagnitudeBits of_block =
            largest_in_sub_group(largest<block_vectors>(y, block * block_vectors), block_lanes);
        if (block == own) amax = of_block;
      });
      const unsigned column = fragment_.column(own * block_vectors);
      place += column / block_size * problem_.block_stride;
      exists = exists && column / block_size * block_size < problem_.width + 0U;
      is_writer = coord_.rank % block_lanes < blocks;
    }

    float scale = 1;
    if (problem_.scale_source == NormScales::computed) {
      scale = problem_.rule.scale_for(amax);
      if (exists && is_writer) *place = scale;
    } else if (problem_.scale_source == NormScales::given && exists) {
      scale = *place;
    }
    const float multiplier = 1.0F / scale;
    Registers<float, blocks> multipliers;
    unrolled<blocks>([&](int block) {
      multipliers.at[block] = shuffle_xor(multiplier, problem_.has_block_scales ? own ^ block : 0);
    });
    return multipliers;
  }

  template <class... Formats>
  QK_DEVICE Codes cast(const Registers<float, Tile::values>& scaled) const {
    Codes codes{};
    static_cast<void>((try_cast<Formats>(scaled, codes) || ...));
    return codes;
  }

  template <class Format>
  QK_DEVICE bool try_cast(const Registers<float, Tile::values>& scaled, Codes& codes) const {
    if (!is_built<dtype_of<Format>> || problem_.output_type != dtype_of<Format>) return false;
    unrolled<Tile::values / 4>(
        [&](int word) { codes.at[word] = pack<Format>(scaled.at + 4 * word); });
    return true;
  }

  QK_DEVICE void store_codes(const Codes& codes) const {
    auto* const line =
        fragment_.template row_of<std::uint8_t>(problem_.output) + fragment_.column(0);
    unrolled<Tile::vectors>([&](int vector) {
      if (!fragment_.has(vector)) return;
      std::uint8_t* const to = line + vector * coord_.step_lanes() * size;
      if constexpr (size == 1) {
        *to = static_cast<std::uint8_t>(codes.at[vector / 4] >> 8 * (vector % 4));
      } else {
        Words<size / 4> words;
        unrolled<size / 4>([&](int word) { words.at[word] = codes.at[vector * size / 4 + word]; });
        store_words(to, words);
      }
    });
  }

  const NormProblem& problem_;
  const ThreadCoord<Tile>& coord_;
  const RowFragment<Tile>& fragment_;
};

}  // namespace quantkernels::gpu::portable::norm
