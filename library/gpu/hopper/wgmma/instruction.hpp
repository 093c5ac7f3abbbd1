// The wgmma instruction. Inline PTX must name every register, so the generator writes a header for
// each width, "generated/wgmma/n<width>.hpp", and includes those that an instance declares.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/arch/thread.hpp"

namespace quantkernels::gpu::hopper::inline wgmma {

template <class Element>
using SumOf = std::conditional_t<std::is_same_v<Element, std::int8_t>, std::int32_t, float>;

/// The axis along which an operand's elements are adjacent. Only 16-bit types may be MN-major.
enum class Major : std::uint8_t { k, mn };

/// d (+)= a × b, where d is 64 × n and K is 32 bytes. `issue<a_major, b_major>(d, a, b, adds)`
/// takes a descriptor for b, and for a either a descriptor or four registers.
template <class A, class B, int n>
struct Wgmma;

}  // namespace quantkernels::gpu::hopper::inline wgmma
