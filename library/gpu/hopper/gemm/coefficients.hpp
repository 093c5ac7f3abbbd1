// The cost model's fitted numbers. `qk-fit-gemm` rewrites them; see docs/tuning.md.
#pragma once

namespace quantkernels::gpu::hopper::gemm {

struct Coefficients {
  // A call's fixed microseconds.

  /// For each block of a cluster but the first
  double cluster_start = 0.05941;
  /// For each strip of the tile
  double wide_start = 0.2901;
  /// If the blocks fill the GPU
  double full_grid_start = 0.6059;
  /// Unless they fit beside the previous kernel's
  double late_start = 0.6813;
  /// With block scales
  double scale_start = 0.3848;

  // The tensor cores, in cycles or as shares of an MMA's time.

  /// Over the data sheet's time
  double mma = 0.9936;
  double strip_read = 31.73;
  /// Between a consumer's MMAs
  double mma_latency = 43.48;
  double promotion = 0.1638;
  /// How much of the promotion is exposed where a consumer has one strip
  double one_strip = 0.5437;
  double upright_scaling = 0.1117;
  double transposed_scaling = 0.5113;
  double full_scaling = 0.3949;
  /// How much more a lone consumer feels those three
  double own_scaling = 1.603;
  double least_k_block = 172.9;
  /// The chance that two blocks share a multiprocessor while another is free
  double crowding = 0.5127;

  // A narrower b, in cycles for each strip of a k-block.

  double nibble_widening = 210.3;
  double byte_widening = 211.6;
  double widening_to_bytes = 188.7;
  double folding = 80.35;
  /// For each row
  double mixed_promotion = 0.5416;
  double integer_promotion = 0.9872;
  /// The share of an MMA's time in which nothing else issues
  double mma_issue = 0.7354;
  /// Over the data sheet's time
  double mixed_mma = 0.9599;
  /// How much longer the widening takes a warpgroup by itself
  double lone_widening = 3.058;

  // Loads.

  /// Bytes a cycle, into one multiprocessor
  double block_bytes = 80.16;
  /// The same when all of them load
  double fabric_bytes = 34.84;
  /// What each further reader of a tile adds to the loads that are merged into one
  double merged = 0.03004;
  double least_unmerged = 0.5655;
  /// The extra for rows that begin within a sector of L2
  double split_sectors = 0.4978;
  /// How much of the busiest GPC's excess shows
  double gpc_excess = 0.6634;
  /// The share of the loads' time that shows even when they are hidden
  double fabric_power = 0.06179;
  /// Cycles
  double load_latency = 1502;
  /// The extra for each doubling of the blocks that share loads
  double multicast_latency = 0.2984;
  /// Cycles
  double first_load = 2251;

  // DRAM.

  double dram_efficiency = 1.223;
  /// Lost to idle multiprocessors, and to those that are idle in the last wave
  double dram_idle = 0.1809;
  double dram_last_wave = 0.4852;
  /// Bytes a cycle that a GPC draws, for each of its multiprocessors
  double gpc_bytes = 25.81;
  /// The busiest GPC's excess from clusters that are packed two to a multiprocessor
  double packing = 0.5961;
  double dram_power = 0.1652;
  /// A byte of out, over one that is read
  double write_weight = 1.207;
  /// What an operand may fill of L2 and still stay
  double l2_share = 0.1351;

  // The epilogue and split-K's exchange, in cycles.

  double epilogue = 1612;
  double result = 0.05854;
  double further_pass = 2352;
  /// In a block's last tile, which hides nothing
  double last_result = 0.08533;
  /// For each tile of a ragged group
  double group_tile = 2421;
  double exchange = 854.2;
  double exchanged_sum = 0.3435;
  double handshake = 1529;
};

}  // namespace quantkernels::gpu::hopper::gemm
