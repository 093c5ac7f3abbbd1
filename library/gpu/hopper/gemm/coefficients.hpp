// The cost model's fitted numbers. `qk-fit-gemm` rewrites them; see docs/tuning.md.
#pragma once

namespace quantkernels::gpu::hopper::gemm {

struct Coefficients {
  // A call's fixed microseconds.

  /// Over the device model's
  double launch = 0.07066;
  /// For each block of a cluster but the first
  double cluster_start = 0.1296;
  /// For each strip of the tile
  double wide_start = 0.2918;
  /// If the blocks fill the GPU
  double full_grid_start = 1.677;
  /// Unless the set-up can run beside the previous kernel
  double exposed_start = 0.5298;

  // The tensor cores, in cycles or as shares of an MMA's time.

  /// Over the data sheet's time
  double mma = 1.036;
  double strip_read = 37.62;
  /// Between a consumer's MMAs
  double mma_latency = 39.75;
  double promotion = 0.2893;
  /// How much of the promotion is exposed where a consumer has one strip
  double one_strip = 0.3815;
  double upright_scaling = 0.06847;
  double transposed_scaling = 0.6393;
  double full_scaling = 0.5111;
  /// How much more a lone consumer feels those three
  double own_scaling = 1.187;
  double least_k_block = 215.8;
  /// The share of a wave's empty part that costs nothing
  double idle_refund = 0.0786;
  /// The chance that two blocks share a multiprocessor while another is free
  double crowding = 0.28;

  // Loads.

  /// Bytes a cycle, into one multiprocessor
  double block_bytes = 74.15;
  /// The same when all of them load
  double fabric_bytes = 28.44;
  /// What each further reader of a tile adds to the loads that are merged into one
  double merged = 0.05657;
  double least_unmerged = 0.4261;
  /// The share of the loads' time that shows even when they are hidden
  double fabric_power = 0.03647;
  /// Cycles
  double load_latency = 2295;
  double first_load = 511;

  // DRAM.

  double dram_efficiency = 0.99;
  /// Lost to idle multiprocessors, and to two blocks on one
  double dram_idle = 0.05453;
  double dram_crowding = 0.01862;
  /// In place of `dram_idle` without clusters, when blocks spread less evenly
  double lone_dram_idle = 0.0909;
  double dram_power = 0.03266;
  /// A byte of out, over one that is read
  double write_weight = 1.069;
  /// What an operand may fill of L2 and still stay
  double l2_share = 0.3863;

  // The epilogue and split-K's exchange, in cycles.

  double epilogue = 1205;
  double result = 0.1117;
  double further_pass = 986.7;
  /// Over another epilogue
  double last_epilogue = 0.4127;
  double exchange = 486;
  double exchanged_sum = 0.3069;
  double handshake = 1383;
};

}  // namespace quantkernels::gpu::hopper::gemm
