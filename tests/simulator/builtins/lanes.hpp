// The builtins that place a thread, synchronise it, and move values between a wave's lanes.
#pragma once

#include <cstdint>

#include "builtins/vectors.hpp"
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

template <class T>
T from_lane(T value, int lane) {
  return held_by<T>(exchange(bits_of(value)), lane);
}

/// The lane that a DPP control reads, or -1 for none. A row is 16 lanes.
inline int dpp_source(int control, int lane) {
  const int row = lane & ~15;
  const int place = lane & 15;
  const int amount = control & 15;
  if (control < 0x100) return (lane & ~3) | (control >> 2 * (lane & 3) & 3);
  switch (control & ~15) {
    case 0x100: return place + amount < 16 ? lane + amount : -1;
    case 0x110: return place >= amount ? lane - amount : -1;
    case 0x120: return row | ((place - amount) & 15);
    case 0x150: return row | amount;
    case 0x160: return lane ^ amount;
    default: break;
  }
  switch (control) {
    case 0x140: return lane ^ 15;
    case 0x141: return lane ^ 7;
    case 0x142: return row - 1;
    case 0x143: return lane >= 32 ? 31 : -1;
    default: fault("this DPP control is not modelled");
  }
}

inline int selected_in_row(unsigned low, unsigned high) {
  return static_cast<int>((std::uint64_t{high} << 32U | low) >> 4 * (lane_id() & 15) & 15U);
}

/// Swaps the odd groups of `lanes` of the first register with the even ones of the second.
inline U32x2 swapped(unsigned first, unsigned second, int lanes) {
  const bool is_odd = (lane_id() & lanes) != 0;
  const unsigned other = from_lane(is_odd ? first : second, lane_id() ^ lanes);
  return is_odd ? U32x2{other, second} : U32x2{first, other};
}

inline std::uint64_t ballot(bool vote) {
  const Exchanged& wave = exchange_in_branch(vote ? 1 : 0);
  std::uint64_t votes = 0;
  for (int lane = 0; lane < 64; ++lane) votes |= (wave.values[lane] & 1U) << lane;
  return votes & wave.active;
}

inline namespace builtins {

inline unsigned __builtin_amdgcn_workitem_id_x() { return thread_id(); }
inline unsigned __builtin_amdgcn_workgroup_id_x() { return block_id(); }
inline unsigned __builtin_amdgcn_workgroup_size_x() { return block_size(); }
inline unsigned __builtin_amdgcn_grid_size_x() { return grid_size() * block_size(); }
inline unsigned __builtin_amdgcn_wavefrontsize() { return chip().wave_size; }

inline unsigned __builtin_amdgcn_mbcnt_lo(unsigned mask, unsigned sum) {
  return sum + __builtin_popcountll(mask & ((std::uint64_t{1} << lane_id()) - 1));
}
inline unsigned __builtin_amdgcn_mbcnt_hi(unsigned mask, unsigned sum) {
  return sum + __builtin_popcountll(mask & ((std::uint64_t{1} << lane_id()) - 1) >> 32U);
}

inline void __builtin_amdgcn_s_barrier() { wait_at_barrier(); }
/// Simulated lanes are not in lockstep, so an exchange through LDS within a wave needs this.
inline void __builtin_amdgcn_wave_barrier() { exchange(0); }

// Hints to the compiler's scheduler and to the hardware's.
inline void __builtin_amdgcn_sched_barrier(int /*mask*/) {}
inline void __builtin_amdgcn_sched_group_barrier(int /*mask*/, int /*size*/, int /*group*/) {}
inline void __builtin_amdgcn_iglp_opt(int /*strategy*/) {}
inline void __builtin_amdgcn_s_setprio(int /*priority*/) {}
inline void __builtin_amdgcn_s_sleep(int /*time*/) {}

inline int __builtin_amdgcn_ds_bpermute(int address, int value) {
  return from_lane(value, address >> 2 & (chip().wave_size - 1));
}

inline int __builtin_amdgcn_ds_swizzle(int value, int pattern) {
  const int lane = lane_id();
  if (pattern >= 0xC000) fault("ds_swizzle's rotations are not modelled");
  if (pattern >= 0x8000) return from_lane(value, dpp_source(pattern & 0xFF, lane));
  return from_lane(value, (lane & 32) | ((((lane & pattern) | pattern >> 5) ^ pattern >> 10) & 31));
}

template <class T>
T __builtin_amdgcn_update_dpp(T old, T value, int control, int rows, int banks, bool zeroes) {
  const Exchanged& wave = exchange(bits_of(value));
  const int lane = lane_id();
  if ((rows >> lane / 16 & banks >> lane / 4 % 4 & 1) == 0) return old;
  const int source = dpp_source(control, lane);
  if (source >= 0 && wave.has(source)) return held_by<T>(wave, source);
  return zeroes ? T{} : old;
}

template <class T>
T __builtin_amdgcn_mov_dpp(T value, int control, int rows, int banks, bool zeroes) {
  T undefined;
  __builtin_memset(&undefined, 0xFF, sizeof(T));
  return __builtin_amdgcn_update_dpp(undefined, value, control, rows, banks, zeroes);
}

inline unsigned __builtin_amdgcn_permlane16(unsigned /*old*/, unsigned value, unsigned low,
                                            unsigned high, bool /*fetches*/, bool /*zeroes*/) {
  return from_lane(value, (lane_id() & ~15) | selected_in_row(low, high));
}

inline unsigned __builtin_amdgcn_permlanex16(unsigned /*old*/, unsigned value, unsigned low,
                                             unsigned high, bool /*fetches*/, bool /*zeroes*/) {
  return from_lane(value, ((lane_id() & ~15) ^ 16) | selected_in_row(low, high));
}

inline U32x2 __builtin_amdgcn_permlane16_swap(unsigned a, unsigned b, bool /*fetches*/,
                                              bool /*zeroes*/) {
  return swapped(a, b, 16);
}

inline U32x2 __builtin_amdgcn_permlane32_swap(unsigned a, unsigned b, bool /*fetches*/,
                                              bool /*zeroes*/) {
  return swapped(a, b, 32);
}

inline int __builtin_amdgcn_readlane(int value, int lane) {
  return from_lane(value, lane & (chip().wave_size - 1));
}

inline int __builtin_amdgcn_readfirstlane(int value) {
  const Exchanged& wave = exchange_in_branch(bits_of(value));
  return held_by<int>(wave, __builtin_ctzll(wave.active));
}

inline unsigned __builtin_amdgcn_ballot_w32(bool vote) {
  return static_cast<unsigned>(ballot(vote));
}
inline std::uint64_t __builtin_amdgcn_ballot_w64(bool vote) { return ballot(vote); }

}  // namespace builtins
}  // namespace simulator
