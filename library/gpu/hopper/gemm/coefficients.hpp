// The cost model's fitted numbers. `qk-fit-gemm` rewrites them; see docs/tuning.md.
#pragma once

namespace quantkernels::gpu::hopper::gemm {

struct Coefficients {
  // A call's fixed microseconds.

  /// Over the device model's
  double launch = 0.01203;
  /// For each block of a cluster but the first
  double cluster_start = 0.1699;
  /// For each strip of the tile
  double wide_start = 0.1802;
  /// If the blocks fill the GPU
  double full_grid_start = 1.787;
  /// Unless the set-up can run beside the previous kernel
  double exposed_start = 0.7823;

  // The tensor cores, in cycles or as shares of an MMA's time.

  /// Over the data sheet's time
  double mma = 1.007;
  double strip_read = 40.27;
  /// Between a consumer's MMAs
  double mma_latency = 42.1;
  double promotion = 0.307;
  /// How much of the promotion is exposed where a consumer has one strip
  double one_strip = 0.3736;
  double upright_scaling = 0.1139;
  double transposed_scaling = 0.5409;
  double full_scaling = 0.4406;
  /// How much more a lone consumer feels those three
  double own_scaling = 0.9712;
  double least_k_block = 198.8;
  /// The share of a wave's empty part that costs nothing
  double idle_refund = 0.03928;
  /// The chance that two blocks share a multiprocessor while another is free
  double crowding = 0.5114;

  // A narrower b, in cycles for each strip of a k-block.

  double nibble_widening = 222.5;
  double byte_widening = 236.9;
  double widening_to_bytes = 194.7;
  double folding = 79.06;
  /// For each row
  double mixed_promotion = 0.5194;
  double integer_promotion = 1.034;
  /// The share of an MMA's time in which nothing else issues
  double mma_issue = 0.711;
  /// Over the data sheet's time
  double mixed_mma = 1.064;
  /// How much longer the widening takes a warpgroup by itself
  double lone_widening = 3.075;

  // Loads.

  /// Bytes a cycle, into one multiprocessor
  double block_bytes = 81.01;
  /// The same when all of them load
  double fabric_bytes = 29.64;
  /// What each further reader of a tile adds to the loads that are merged into one
  double merged = 0.05605;
  double least_unmerged = 0.4367;
  /// The share of the loads' time that shows even when they are hidden
  double fabric_power = 0.02086;
  /// Cycles
  double load_latency = 2254;
  double first_load = 702.6;

  // DRAM.

  double dram_efficiency = 1.043;
  /// Lost to idle multiprocessors, and to room for blocks that never come
  double dram_idle = 0.06289;
  double dram_vacancy = 0.006952;
  /// In place of `dram_idle` without clusters, when blocks spread less evenly
  double lone_dram_idle = 0.1468;
  /// For the busiest multiprocessor's blocks over the mean, without split-K and with it
  double dram_uneven = 0.06438;
  double split_dram_uneven = 0.1372;
  double dram_power = 0.1024;
  /// A byte of out, over one that is read
  double write_weight = 1.321;
  /// What an operand may fill of L2 and still stay
  double l2_share = 0.2596;

  // The epilogue and split-K's exchange, in cycles.

  double epilogue = 1698;
  double result = 0.09554;
  double further_pass = 2830;
  /// Over another epilogue
  double last_epilogue = 0.2014;
  double exchange = 587.7;
  double exchanged_sum = 0.272;
  double handshake = 1792;
};

}  // namespace quantkernels::gpu::hopper::gemm
