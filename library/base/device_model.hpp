// A GPU's peak speeds. A kernel's cost adds its own efficiencies and overheads to these.
#pragma once

namespace quantkernels::inline base {

/// Rates are for one compute unit, and per microsecond.
struct DeviceModel {
  double clock = 0;        ///< Cycles
  double dram_rate = 0;    ///< Bytes
  double matrix_rate = 0;  ///< FLOPs in 16 bits; twice as many in 8.
  double launch_time = 2;  ///< Microseconds
  double l2_bytes = 0;     ///< Of the whole device

  double l2_rate() const { return 64 * clock; }       ///< Bytes
  double vector_rate() const { return 256 * clock; }  ///< FLOPs in fp32
};

}  // namespace quantkernels::inline base
