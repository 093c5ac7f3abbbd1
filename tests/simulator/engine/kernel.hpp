// What the simulator offers to a running kernel. Each builtin is written over these.
#pragma once

#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)
namespace simulator {

struct Kernel {
  const char* target;
  std::size_t parameter_bytes;
  void (*run)(const void* parameters);
};

/// More than any target's LDS.
inline constexpr std::size_t dynamic_lds_marker = 1 << 20;

struct Chip {
  const char* target;
  const char* features;  ///< As they follow the target in the device's name.
  int wave_size;
  std::size_t lds_bytes;
  bool has_fnuz = false;
  /// Its matrix and dot instructions read fp16 and bf16 subnormals as zero.
  bool flushes_halves = false;
};

[[gnu::const]] const Chip& chip();
[[gnu::const]] unsigned thread_id();
[[gnu::const]] unsigned block_id();
[[gnu::const]] int lane_id();

/// Ends the launch with an error that names the thread.
[[noreturn]] void fault(const char* what);

void wait_at_barrier();

/// By lane, what each brings to an instruction; null for lanes that do not take part.
using WaveOperands = void* const*;
using WaveInstruction = void (*)(WaveOperands);

/// Waits for the rest of the wave, and has the instruction run once for all of it.
void issue(WaveInstruction instruction, void* operands);

/// Valid until the lane next waits.
struct Exchanged {
  std::uint64_t active;
  std::uint64_t values[64];  ///< Poison for a lane that is not active.
};

/// Shows a value to the other lanes, and gives theirs. No running lane may be in another branch.
const Exchanged& exchange(std::uint64_t value);
/// The same, among the lanes of one branch.
const Exchanged& exchange_in_branch(std::uint64_t value);

}  // namespace simulator
#pragma GCC visibility pop
