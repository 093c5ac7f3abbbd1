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

class CostModel {
 public:
  CostModel(Tile tile, const GemmProblem& problem, const DeviceProperties& device,
            const Coefficients& coefficients = {})
      : tile_(tile), problem_(problem), device_(device), fit_(coefficients) {}

  double microseconds(const Candidate& candidate, const SharedLayout& layout) const {
    const Tiling& tiling = candidate.tiling;
    const Workload load(tile_, problem_, tiling);
    const double clusters = std::min<double>(load.units, resident_clusters(candidate, device_));
    const double blocks = clusters * tiling.cluster.blocks();
    // Where two blocks fit, some multiprocessors get both even if others idle.
    const double whole_waves = std::ceil(load.units / clusters);
    const double all_blocks = load.units * tiling.cluster.blocks();
    const double sharers =
        blocks > device_.compute_units ? std::ceil(all_blocks / device_.compute_units) / whole_waves
        : candidate.resident_blocks > 1 ? 1 + fit_.crowding * blocks / device_.compute_units
                                        : 1;
    // The clock rises while some multiprocessors idle.
    const double waves = whole_waves - fit_.idle_refund * (whole_waves - load.units / clusters);

    const double fabric = fabric_cycles(tiling, load, clusters);
    const double k_block = overlapped(
        mma_cycles(tiling, load, sharers),
        sharers * (load.rows * tile_.a_row_bytes() + tiling.columns * tile_.b_row_bytes()) /
            fit_.block_bytes,
        fabric, fit_.load_latency / (layout.stages - 1), fit_.least_k_block);
    const double epilogue = epilogue_cycles(tiling, load, layout);
    const double cycles =
        fit_.first_load + waves * load.k_blocks * k_block + (waves - 1) * epilogue;
    // Each multiprocessor can wait for only so many bytes from DRAM.
    const double idle = std::max(device_.compute_units / blocks - 1, 0.0);
    // Those with an extra block are still waiting when the rest are done.
    const double uneven =
        blocks > device_.compute_units ? sharers * device_.compute_units / blocks - 1 : 0;
    // Room that is kept for a block that never comes holds no loads.
    const double slots = 1.0 * candidate.resident_blocks * device_.compute_units;
    const double vacant = candidate.resident_blocks > 1 ? slots / blocks - 1 : 0;
    const double dram =
        dram_bytes(tiling, load, clusters) *
        (1 + (tiling.cluster.blocks() == 1 ? fit_.lone_dram_idle : fit_.dram_idle) * idle +
         (tiling.cluster.splits > 1 ? fit_.split_dram_uneven : fit_.dram_uneven) * uneven +
         fit_.dram_vacancy * vacant) /
        (fit_.dram_efficiency * device_.dram_rate());

    const double start = device_.model.launch_time * fit_.launch +
                         fit_.cluster_start * (tiling.cluster.blocks() - 1) +
                         fit_.wide_start * tile_.fixed_size() / strip_size +
                         fit_.full_grid_start * std::min(blocks / device_.compute_units, 1.0) +
                         (candidate.resident_blocks == 1 ? fit_.exposed_start : 0);
    return start + overlapped(cycles / device_.model.clock, dram) + fit_.dram_power * dram +
           (fit_.fabric_power * fabric * load.k_blocks * load.units / clusters +
            fit_.last_epilogue * epilogue + split_cycles(tiling, load, layout)) /
               device_.model.clock;
  }

 private:
  /// A smooth maximum: times that are close overlap less well.
  template <class... Times>
  static double overlapped(Times... times) {
    const auto fourth = [](double time) { return time * time * time * time; };
    return std::sqrt(std::sqrt(std::sqrt(((fourth(times) * fourth(times)) + ...))));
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
  double fabric_cycles(const Tiling& tiling, const Workload& load, double clusters) const {
    const Cluster cluster = tiling.cluster;
    const double blocks = clusters * cluster.blocks();
    const double height = height_in_flight(tiling, load, clusters);
    const auto share = [&](int multicast, double readers) {
      if (multicast > 1) return 1.0 / multicast;
      return std::max(1 / (1 + fit_.merged * std::max(readers - 1, 0.0)), fit_.least_unmerged);
    };
    const double bytes = load.rows * tile_.a_row_bytes() *
                             share(cluster.columns, std::min(load.width, clusters / height)) +
                         tiling.columns * tile_.b_row_bytes() * share(cluster.rows, height);
    return blocks * bytes / (device_.compute_units * fit_.fabric_bytes);
  }

  static double height_in_flight(const Tiling& tiling, const Workload& load, double clusters) {
    const double band = 1.0 * Schedule::band_rows / (tiling.rows * tiling.cluster.rows);
    return std::min({load.height, clusters, std::max(band, clusters / load.width)});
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

  double epilogue_cycles(const Tiling& tiling, const Workload& load,
                         const SharedLayout& layout) const {
    const double results =
        (tile_.is_upright() ? tile_.rows : load.rows / tiling.cluster.splits) * tiling.columns;
    const int size = SharedLayout::staged_part(tile_, tiling, problem_);
    const bool is_heavy = problem_.has_nonlinear_epilogue() || size_of(staging_type(problem_)) == 4;
    return fit_.epilogue + (is_heavy ? 2 : 1) * results * fit_.result +
           (ceil_div(size, layout.staged_size) - 1) * fit_.further_pass;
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
