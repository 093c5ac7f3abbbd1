// Divides a GEMM's output into tiles for the threads. The tiling changes no result, because there
// is no split-K and the order of a sum depends on K alone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "cpu/scratch.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::cpu::gemm {

struct TileShape {
  static constexpr int row_step = 32;
  static constexpr int column_step = 64;

  int rows;
  int columns;
};

/// A part of one group's out.
struct Tile {
  int group;
  int first_row;
  int rows;
  int first_column;
  int columns;
  int rows_in_group;
};

class Schedule {
 public:
  /// Throws if the offsets, row counts or `k_order` are out of range.
  Schedule(const GemmProblem& problem, TileShape limit, int threads);

  /// No tile is larger. Both sizes are multiples of their steps.
  TileShape shape() const { return shape_; }

  /// Calls `body` for each tile, with `scratch_bytes` that no other thread uses meanwhile.
  void for_each_tile(std::size_t scratch_bytes,
                     const std::function<void(const Tile&, Arena)>& body) const;

 private:
  Tile tile(std::int64_t index) const;

  const GemmProblem& problem_;
  int threads_;
  int workers_;
  TileShape shape_;
  std::int64_t tiles_;
  /// Where groups differ in size, how many rows of tiles there are up to the end of each.
  std::vector<std::int64_t> tile_row_ends_;
};

}  // namespace quantkernels::cpu::gemm
