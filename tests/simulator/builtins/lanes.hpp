// The builtins that place a thread, synchronise it, and move values between a wave's lanes.
#pragma once

#include <cstdint>

#include "engine/kernel.hpp"

namespace simulator {

/// As a lane's register holds it.
template <class T>
std::uint64_t bits_of(T value) {
  std::uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  return bits;
}

template <class T>
T held_by(const Exchanged& wave, int lane) {
  T value;
  __builtin_memcpy(&value, &wave.values[lane], sizeof(T));
  return value;
}

inline namespace builtins {

inline unsigned __builtin_amdgcn_workitem_id_x() { return thread_id(); }
inline unsigned __builtin_amdgcn_workgroup_id_x() { return block_id(); }

inline void __builtin_amdgcn_s_barrier() { wait_at_barrier(); }
/// Simulated lanes are not in lockstep, so an exchange through LDS within a wave needs this.
inline void __builtin_amdgcn_wave_barrier() { exchange(0); }

/// Hints to the compiler's scheduler, and to the sequencer.
inline void __builtin_amdgcn_sched_barrier(int /*mask*/) {}
inline void __builtin_amdgcn_s_setprio(int /*priority*/) {}

inline std::uint64_t __builtin_amdgcn_ballot_w64(bool condition) {
  const Exchanged& wave = exchange(bits_of(condition));
  std::uint64_t lanes = 0;
  for (int lane = 0; lane < chip().wave_size; ++lane) lanes |= wave.values[lane] << lane;
  return lanes;
}

inline int __builtin_amdgcn_ds_bpermute(int address, int value) {
  return held_by<int>(exchange(bits_of(value)), address >> 2 & (chip().wave_size - 1));
}

inline int __builtin_amdgcn_readfirstlane(int value) {
  const Exchanged& wave = exchange_in_branch(bits_of(value));
  return held_by<int>(wave, __builtin_ctzll(wave.active));
}

}  // namespace builtins
}  // namespace simulator
