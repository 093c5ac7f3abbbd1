// How long a GEMM takes with a given tiling. benchmarks/gemm_cost measures tilings and fits this.
#pragma once

#include <algorithm>
#include <cmath>

#include "gpu/hopper/gemm/candidates.hpp"
#include "gpu/hopper/gemm/coefficients.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// The tiles of a problem, and what each block does with one, on average.
struct Workload {
  double height;  ///< Of a group, in clusters
  double width;
  double units;  ///< A cluster's rectangles, in all the groups
  double rows;   ///< That a tile has
  int k_blocks;  ///< Of a split

  Workload(Tile tile, const GemmProblem& problem, const Tiling& tiling)
      : width(ceil_div(problem.n, tiling.columns * tiling.cluster.columns)),
        k_blocks(ceil_div(ceil_div(problem.typical_k(), tile.block_k()), tiling.cluster.splits)) {
    const int unit_rows = tiling.rows * tiling.cluster.rows;
    const int groups =
        problem.has_group_offsets ? std::min(problem.groups, problem.m) : problem.groups;
    const double group_rows = problem.has_group_offsets ? 1.0 * problem.m / groups : problem.m;
    // An uneven group leaves half a unit empty on average.
    height = problem.has_group_offsets ? std::max(1.0, group_rows / unit_rows + 0.5)
                                       : ceil_div(problem.m, unit_rows);
    units = groups * height * width;
    rows =
        problem.has_group_offsets ? group_rows / (height * tiling.cluster.rows) + 4 : tiling.rows;
  }
};

/// How a launch fills the GPU.
struct Occupancy {
  double slots;     ///< The clusters that fit at once
  double clusters;  ///< Those that run
  double blocks;
  double waves;

  Occupancy(const Candidate& candidate, const Workload& load, const DeviceProperties& device)
      : slots(resident_clusters(candidate, device)),
        clusters(std::min(load.units, slots)),
        blocks(clusters * candidate.tiling.cluster.blocks()),
        waves(std::ceil(load.units / clusters)) {}

  /// With PDL, the blocks start beside the previous kernel's, which in a model is often as large.
  bool fits_twice() const { return 2 * clusters <= slots; }

  /// How much more than its share the busiest GPC gets. Timings jump just past half of the slots,
  /// as if clusters that wait for the previous kernel's fill the GPCs that come free first.
  double gpc_excess() const { return fits_twice() ? 0 : slots / clusters - 1; }
};

class CostModel {
 public:
  CostModel(Tile tile, const GemmProblem& problem, const DeviceProperties& device,
            const Coefficients& coefficients = {})
      : tile_(tile), problem_(problem), device_(device), fit_(coefficients) {}

  double microseconds(const Candidate& candidate, const SharedLayout& layout) const {
    const Tiling& tiling = candidate.tiling;
    const Workload load(tile_, problem_, tiling);
    const Occupancy grid(candidate, load, device_);
    const double sharers = blocks_sharing(candidate, load, grid);

    const double fabric = fabric_cycles(tiling, load, grid);
    // A stage is free only once every block that shares its loads has read it.
    const double latency =
        fit_.load_latency *
        (1 + fit_.multicast_latency * std::log2(tiling.cluster.rows * tiling.cluster.columns));
    const double k_block = overlapped(
        mma_cycles(tiling, load, sharers),
        sharers * (load.rows * tile_.a_row_bytes() + tiling.columns * tile_.b_row_bytes()) /
            fit_.block_bytes,
        fabric, latency / (layout.stages - 1), fit_.least_k_block);
    const double cycles = fit_.first_load + grid.waves * load.k_blocks * k_block +
                          (grid.waves - 1) * epilogue_cycles(tiling, load, layout);
    const double dram = dram_microseconds(candidate, load, grid);
    const double exposed_cycles =
        fit_.fabric_power * fabric * load.k_blocks * load.units / grid.clusters +
        fit_.last_result * weighted_results(tiling, load) + split_cycles(tiling, load, layout);
    return start_microseconds(tiling, grid) + overlapped(cycles / device_.model.clock, dram) +
           fit_.dram_power * dram + exposed_cycles / device_.model.clock;
  }

 private:
  /// A smooth maximum: times that are close overlap less well.
  template <class... Times>
  static double overlapped(Times... times) {
    const auto fourth = [](double time) { return time * time * time * time; };
    return std::sqrt(std::sqrt(std::sqrt(((fourth(times) * fourth(times)) + ...))));
  }

  /// The blocks on the busiest multiprocessor. Where two fit, some get both even if others idle.
  double blocks_sharing(const Candidate& candidate, const Workload& load,
                        const Occupancy& grid) const {
    if (grid.blocks > device_.compute_units) {
      const double all_blocks = load.units * candidate.tiling.cluster.blocks();
      return std::ceil(all_blocks / device_.compute_units) / grid.waves;
    }
    return candidate.resident_blocks > 1 ? 1 + fit_.crowding * filled_share(grid) : 1;
  }

  double filled_share(const Occupancy& grid) const {
    return std::min(grid.blocks / device_.compute_units, 1.0);
  }

  double start_microseconds(const Tiling& tiling, const Occupancy& grid) const {
    return fit_.cluster_start * (tiling.cluster.blocks() - 1) +
           fit_.wide_start * tile_.fixed_size() / strip_size +
           fit_.full_grid_start * filled_share(grid) + (grid.fits_twice() ? 0 : fit_.late_start) +
           (tile_.has_block_scales() ? fit_.scale_start : 0);
  }

  /// Of one k-block: the tensor cores' time, or a consumer's own if that is longer.
  double mma_cycles(const Tiling& tiling, const Workload& load, double sharers) const {
    const double size = tile_.is_upright() ? tiling.columns
                        : tile_.is_mixed() ? tile_.size_for(static_cast<int>(load.rows))
                                           : load.rows;
    const double strip =
        size * strip_size * tile_.a_row_bytes() * device_.model.clock / device_.model.matrix_rate;
    if (tile_.is_mixed()) return mixed_cycles(size, strip, sharers * tile_.consumers());
    // Each MMA also reads its strip from shared memory.
    const int strips = tile_.strips() * tile_.consumers();
    const double tensor = strips * (strip * fit_.mma + fit_.strip_read);
    const double scales = tile_.accumulation == Accumulation::fully_scaled ? fit_.full_scaling
                          : !tile_.has_block_scales()                      ? 0
                          : tile_.is_upright() ? fit_.upright_scaling
                                               : fit_.transposed_scaling;
    const double promotion = tile_.accumulation == Accumulation::in_place ? 0 : fit_.promotion;
    const double own = tile_.strips() * (strip * (1 + promotion) + fit_.mma_latency) *
                       (1 + scales * fit_.own_scaling);
    const double shared = tile_.strips() == 1 ? fit_.one_strip : 0;
    return std::max(sharers * tensor * (1 + scales + shared * promotion), own);
  }

  /// The same for a narrower b, on a multiprocessor with so many `strips`. An MMA takes issue slots
  /// from the widening, and a warpgroup waits for its own.
  double mixed_cycles(double size, double strip, double strips) const {
    const double widening = tile_.weight_bits == 8     ? fit_.byte_widening
                            : tile_.operand_bytes == 1 ? fit_.widening_to_bytes
                                                       : fit_.nibble_widening;
    const double scaling =
        tile_.accumulation == Accumulation::folded ? fit_.folding
        : tile_.sums_in_place()
            ? 0
            : size * (tile_.operand_bytes == 1 ? fit_.integer_promotion : fit_.mixed_promotion);
    const double issue = widening + scaling;
    return overlapped(strips * (issue + fit_.mma_issue * strip), strips * strip * fit_.mixed_mma,
                      fit_.lone_widening * issue + strip);
  }

  /// Of one k-block of every block, between L2 and the GPCs. Multicast divides an operand's
  /// traffic. Without it, a GPC merges some of the loads that its blocks have in common.
  double fabric_cycles(const Tiling& tiling, const Workload& load, const Occupancy& grid) const {
    const Cluster cluster = tiling.cluster;
    const double clusters = grid.clusters;
    const double height = height_in_flight(tiling, load, clusters);
    const auto share = [&](int multicast, double readers) {
      if (multicast > 1) return 1.0 / multicast;
      return std::max(1 / (1 + fit_.merged * std::max(readers - 1, 0.0)), fit_.least_unmerged);
    };
    const double bytes = load.rows * tile_.a_row_bytes() *
                             share(cluster.columns, std::min(load.width, clusters / height)) +
                         tiling.columns * tile_.b_row_bytes() * share(cluster.rows, height);
    constexpr int sector_bytes = 32;
    const bool splits_sectors = problem_.typical_k() % (sector_bytes / tile_.operand_bytes) != 0;
    return grid.blocks * bytes * (splits_sectors ? 1 + fit_.split_sectors : 1) *
           (1 + fit_.gpc_excess * grid.gpc_excess()) / (device_.compute_units * fit_.fabric_bytes);
  }

  static double height_in_flight(const Tiling& tiling, const Workload& load, double clusters) {
    const double band = 1.0 * Schedule::band_rows / (tiling.rows * tiling.cluster.rows);
    return std::min({load.height, clusters, std::max(band, clusters / load.width)});
  }

  /// DRAM's own time, or the busiest GPC's for its part of those bytes.
  double dram_microseconds(const Candidate& candidate, const Workload& load,
                           const Occupancy& grid) const {
    const double bytes = dram_bytes(candidate.tiling, load, grid.clusters);
    // Each multiprocessor can wait for only so many bytes, so those without work cost some rate.
    const double idle = std::max(device_.compute_units / grid.blocks - 1, 0.0);
    const double last_wave_idle = grid.waves * grid.clusters / load.units - 1;
    const double rate = fit_.dram_efficiency * device_.dram_rate() /
                        (1 + fit_.dram_idle * idle + fit_.dram_last_wave * last_wave_idle);
    const bool packs = candidate.resident_blocks > 1 && candidate.tiling.cluster.blocks() > 1 &&
                       grid.gpc_excess() == 0;
    const double excess = packs ? fit_.packing * filled_share(grid) : grid.gpc_excess();
    const double gpc_rate = fit_.gpc_bytes * device_.compute_units * device_.model.clock;
    return overlapped(bytes / rate, bytes * (1 + excess) / gpc_rate);
  }

  /// An operand that does not stay in L2 is read again by each wave that needs it.
  double dram_bytes(const Tiling& tiling, const Workload& load, double clusters) const {
    const double groups = load.units / (load.height * load.width);
    const double row_bytes = 1.0 * problem_.typical_k() * tile_.operand_bytes;
    const double b_bytes = problem_.n * row_bytes * tile_.b_row_bytes() / tile_.a_row_bytes();
    const double rows = problem_.has_group_offsets ? problem_.m / groups : problem_.m;
    const double height = height_in_flight(tiling, load, clusters);
    const double band = rows * height / load.height;
    const auto missed = [&](double bytes) {
      return std::clamp(bytes / (fit_.l2_share * device_.model.l2_bytes) - 1, 0.0, 1.0);
    };
    const double a_reads =
        1 + missed(band * row_bytes) * std::max(load.width * height / clusters - 1, 0.0);
    const double b_reads = 1 + missed(b_bytes) * (load.height / height - 1);
    return groups *
           (row_bytes * rows * a_reads + b_bytes * b_reads +
            fit_.write_weight * rows * problem_.out_columns() * size_of(problem_.out_type));
  }

  /// A block's results, each of which counts twice if it is activated or has 32 bits.
  double weighted_results(const Tiling& tiling, const Workload& load) const {
    const bool is_heavy = problem_.has_nonlinear_epilogue() || size_of(staging_type(problem_)) == 4;
    const double rows = tile_.is_upright() ? tile_.rows : load.rows / tiling.cluster.splits;
    return (is_heavy ? 2 : 1) * rows * tiling.columns;
  }

  /// What a tile's epilogue adds before the next tile's main loop.
  double epilogue_cycles(const Tiling& tiling, const Workload& load,
                         const SharedLayout& layout) const {
    const int passes =
        ceil_div(SharedLayout::staged_part(tile_, tiling, problem_), layout.staged_size);
    return fit_.epilogue + fit_.result * weighted_results(tiling, load) +
           (passes - 1) * fit_.further_pass + (problem_.has_group_offsets ? fit_.group_tile : 0);
  }

  double split_cycles(const Tiling& tiling, const Workload& load,
                      const SharedLayout& layout) const {
    if (tiling.cluster.splits == 1) return 0;
    return fit_.exchange + load.rows * tiling.columns * fit_.exchanged_sum +
           (layout.inbox == 0 ? fit_.handshake : 0);
  }

  Tile tile_;
  const GemmProblem& problem_;
  const DeviceProperties& device_;
  Coefficients fit_;
};

}  // namespace quantkernels::gpu::hopper::gemm
