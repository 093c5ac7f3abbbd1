// A block's parts of a and of a b that may have 4 bits, and a copy that takes any layout of them.
#pragma once

#include <cstdint>

#include "gpu/common/gemm_tiles.hpp"
#include "gpu/portable/gemm/gather.hpp"

namespace quantkernels::gpu::portable::mixed_gemm {

/// A tile's rows of a, and the bytes of its rows of b.
template <class Shape>
struct Panels {
  using ATile = Shape::ATile;
  using BTile = Shape::BTile;
  static constexpr int per_byte = 8 / Shape::weight_bits;

  QK_DEVICE Panels(const GemmProblem& problem, const WorkTile& tile)
      : a(decltype(a)::of(problem.a, problem.a_type, tile.group, tile.first_row, tile.rows)
              .part(tile.k_begin, tile.k_end - tile.k_begin)),
        b{.corner = per_byte == 2
                        ? problem.b.nibbles_at(tile.group, tile.first_column, tile.k_begin)
                        : problem.b.at<std::uint8_t>(tile.group, tile.first_column, tile.k_begin),
          .row_stride = problem.b.row_stride / per_byte,
          .k_stride = 1,
          .rows = tile.columns,
          .k = a.k / per_byte,
          .type = problem.b_type} {}

  QK_DEVICE bool have_whole_chunks() const {
    return gemm::ChunkCopy<ATile, Shape::threads>::takes(a) &&
           gemm::ChunkCopy<BTile, Shape::threads>::takes(b);
  }

  gemm::OperandPanel<typename ATile::Input> a;
  gemm::OperandPanel<std::uint8_t> b;
};

/// Like a ChunkCopy, but slow, and for a panel of any layout.
template <class Tile, int threads>
class ElementCopy {
  using Panel = gemm::OperandPanel<typename Tile::Input>;

 public:
  QK_DEVICE explicit ElementCopy(const Panel& panel) : rest_(panel) {}

  QK_DEVICE void fill(Tile& tile) {
    gemm::Gather<Tile, threads>::fill_by_elements(tile, rest_);
    rest_ = rest_.part(Tile::k, rest_.k - Tile::k);
  }

 private:
  Panel rest_;
};

}  // namespace quantkernels::gpu::portable::mixed_gemm
