// One timed tiling, as `qk-time-gemm-tilings` writes it and `qk-fit-gemm` reads it.
#pragma once

#include <array>
#include <istream>
#include <ostream>

#include "gpu/hopper/gemm/cost.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// Tiles compete for the same problems if they agree in this. A narrower b has a choice of ways to
/// accumulate.
using Family = std::array<int, 3>;

inline Family family_of(const Tile& tile) {
  return {tile.operand_bytes, tile.weight_bits,
          tile.is_mixed() ? 0 : static_cast<int>(tile.accumulation)};
}

/// A problem with a bf16 out. Several groups divide M unevenly.
struct Sample {
  int m = 0, n = 0, k = 0, groups = 1;
  Tile tile{};
  Candidate candidate{};
  double microseconds = 0;

  GemmProblem problem() const {
    GemmProblem problem{};
    problem.groups = groups;
    problem.has_group_offsets = groups > 1;
    problem.m = m;
    problem.n = n;
    problem.k = k;
    problem.out_type = DType::bf16;
    return problem;
  }

  /// Calls `use` with the fields, in the order of a line. The enumerations go as numbers.
  template <class Use>
  void with_fields(Use use) {
    int form = static_cast<int>(tile.form);
    int accumulation = static_cast<int>(tile.accumulation);
    auto& [rows, columns, cluster] = candidate.tiling;
    use(m, n, k, groups, form, tile.rows, tile.columns, tile.step, tile.operand_bytes, accumulation,
        tile.weight_bits, rows, columns, cluster.rows, cluster.columns, cluster.splits,
        candidate.resident_blocks, microseconds);
    tile.form = static_cast<Form>(form);
    tile.accumulation = static_cast<Accumulation>(accumulation);
  }
};

/// A file's first line.
template <class Use>
void with_fields(DeviceProperties& device, Use use) {
  use(device.compute_units, device.model.clock, device.model.dram_rate, device.model.matrix_rate,
      device.model.l2_bytes);
}

inline auto read_from(std::istream& stream) {
  return [&stream](auto&... fields) { (stream >> ... >> fields); };
}

inline auto write_to(std::ostream& stream) {
  return [&stream](auto first, auto... others) {
    ((stream << first), ..., (stream << ' ' << others)) << '\n';
  };
}

}  // namespace quantkernels::gpu::hopper::gemm
