// The vector work on one row of a tile. See QuantizeRows and DequantizeRows.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "cpu/quantize/tiles.hpp"
#include "cpu/simd/formats.hpp"

HWY_BEFORE_NAMESPACE();

// Its templates are instantiated with this target's vectors, so they need its instructions too.
#include "numerics/activations.hpp"

namespace quantkernels::cpu::quantize {
inline namespace HWY_NAMESPACE {

static_assert(lanes <= row_slack);

template <class Input>
void widen_row(const void* from, std::int64_t offset, std::int64_t stride, int count, float* to) {
  const Input* const row = static_cast<const Input*>(from) + offset;
  int done = 0;
  for (; stride == 1 && done + lanes <= count; done += lanes) store(load(row + done), to + done);
  for (; done < count; done += lanes) {
    std::array<Input, lanes> gathered{};
    const int present = std::min(lanes, count - done);
    for (int lane = 0; lane < present; ++lane) gathered[lane] = row[(done + lane) * stride];
    store(load(gathered.data()), to + done);
  }
}

struct VectorMath {
  using Value = Floats;

  HWY_INLINE static Floats splat(float value) { return floats(value); }
  HWY_INLINE static Floats min(Floats a, Floats b) { return hn::Min(a, b); }
  HWY_INLINE static Floats max(Floats a, Floats b) { return hn::Max(a, b); }
  HWY_INLINE static Floats abs(Floats x) { return hn::Abs(x); }
  HWY_INLINE static Floats if_negative(Floats x, Floats yes, Floats no) {
    return hn::IfThenElse(hn::Lt(x, floats(0.0F)), yes, no);
  }
  HWY_INLINE static Floats shift_to_exponent(Floats x) {
    return as_floats(hn::ShiftLeft<23>(as_ints(x)));
  }

  HWY_INLINE static Floats fma(Floats a, Floats b, Floats c) {
#if QK_HAS_VECTORS
    return hn::MulAdd(a, b, c);
#else
    // Highway's emulation rounds twice.
    for (int lane = 0; lane < lanes; ++lane) {
      c = hn::InsertLane(
          c, lane,
          std::fma(hn::ExtractLane(a, lane), hn::ExtractLane(b, lane), hn::ExtractLane(c, lane)));
    }
    return c;
#endif
  }
};

template <Activation activation>
void activate_row_with(float* values, const float* up, int count) {
  for (int done = 0; done < count; done += lanes) {
    const Floats gate = Activations<VectorMath>::apply<activation>(load(values + done));
    store(up != nullptr ? hn::Mul(gate, load(up + done)) : gate, values + done);
  }
}

inline void activate_row(Activation activation, float* values, const float* up, int count) {
  if (activation == Activation::silu) activate_row_with<Activation::silu>(values, up, count);
  if (activation == Activation::gelu) activate_row_with<Activation::gelu>(values, up, count);
  if (activation == Activation::gelu_tanh) {
    activate_row_with<Activation::gelu_tanh>(values, up, count);
  }
}

HWY_INLINE Ints first_magnitudes(const float* values, int count) {
  return hn::IfThenElseZero(hn::FirstN(IntTag(), count), magnitudes(load(values)));
}

/// Compares bits as integers; see MagnitudeBits.
inline void raise_maxima(const float* values, int count, int block, float* maxima) {
  if (block == 1) {
    for (int done = 0; done < count; done += lanes) {
      const Ints sizes = first_magnitudes(values + done, std::min(lanes, count - done));
      store(as_floats(hn::Max(sizes, as_ints(load(maxima + done)))), maxima + done);
    }
    return;
  }
  for (int first = 0; first < count; first += block, ++maxima) {
    const int end = std::min(first + block, count);
    Ints largest = as_ints(floats(*maxima));
    int done = first;
    for (; done + 2 * lanes <= end; done += 2 * lanes) {
      largest = hn::Max(largest, hn::Max(magnitudes(load(values + done)),
                                         magnitudes(load(values + done + lanes))));
    }
    for (; done < end; done += lanes) {
      largest = hn::Max(largest, first_magnitudes(values + done, std::min(lanes, end - done)));
    }
    *maxima = hn::GetLane(as_floats(hn::MaxOfLanes(IntTag(), largest)));
  }
}

template <class Encoder>
HWY_INLINE void store_codes(Floats values, Ints nan_code, std::uint8_t* codes) {
  const TagOf<std::uint8_t> bytes;
  const Ints wide = hn::IfThenElse(is_nan(values), nan_code, Encoder::encode(values));
  hn::StoreU(hn::TruncateTo(bytes, hn::BitCast(TagOf<std::uint32_t>(), wide)), bytes, codes);
}

template <class Encoder>
void encode_row_with(const EncodeRow& row, bool nan_to_zero) {
  const auto [values, count, block, multipliers, codes, upcoming, input_bytes] = row;
  const Ints nan_code = ints(nan_to_zero ? 0 : Encoder::nan_code);
  const int whole_end = count - lanes + 1;
  const int step = block == 1 ? lanes : block;
  for (int first = 0, index = 0; first < count; first += step, ++index) {
    const Floats multiplier = block == 1 ? load(multipliers + first) : floats(multipliers[index]);
    const int end = std::min(first + step, count);
    // A vector may run on into the next block, which then writes its own codes over those.
    std::int64_t done = first;
    for (; done < std::min(end, whole_end); done += lanes) {
      __builtin_prefetch(upcoming + done * input_bytes, 0, 2);
      store_codes<Encoder>(hn::Mul(load(values + done), multiplier), nan_code, codes + done);
    }
    if (done < end) {
      std::array<std::uint8_t, lanes> last{};
      store_codes<Encoder>(hn::Mul(load(values + done), multiplier), nan_code, last.data());
      std::memcpy(codes + done, last.data(), end - done);
    }
  }
}

template <class Output>
void encode_row(const EncodeRow& row, CastOptions cast) {
  const auto with = [&]<class Encoder>(Encoder)
                        HWY_ATTR { encode_row_with<Encoder>(row, cast.nan_to_zero); };
  if constexpr (std::is_same_v<Output, std::int8_t>) {
    with(Int8Encoder());
  } else if constexpr (!std::is_same_v<Output, HiF8>) {
    with(Fp8Encoder<Output>());
  } else if (cast.is_hybrid) {
    with(HiF8Encoder<Output, true>());
  } else {
    with(HiF8Encoder<Output, false>());
  }
}

template <class Input>
void decode_row(const std::uint8_t* codes, int count, int block, const float* scales, float* to) {
  const int step = block == 1 ? lanes : block;
  for (int first = 0; first < count; first += step) {
    const Floats scale = block == 1 ? load(scales + first) : floats(*scales++);
    const int end = std::min(first + step, count);
    for (int done = first; done < end; done += lanes) {
      const bool is_whole = done + lanes <= count;
      std::array<std::uint8_t, lanes> last{};
      if (!is_whole) std::memcpy(last.data(), codes + done, count - done);
      const Floats values = hn::Mul(decode<Input>(is_whole ? codes + done : last.data()), scale);
      store(as_floats(hn::IfThenElse(is_nan(values), ints(detail::fp32_nan), as_ints(values))),
            to + done);
    }
  }
}

template <class Output>
void narrow_row(const float* values, int count, void* to, std::int64_t offset,
                std::int64_t stride) {
  Output* const row = static_cast<Output*>(to) + offset;
  int done = 0;
  for (; stride == 1 && done + lanes <= count; done += lanes) {
    store(load(values + done), row + done);
  }
  for (; done < count; done += lanes) {
    std::array<Output, lanes> narrowed{};
    store(load(values + done), narrowed.data());
    const int present = std::min(lanes, count - done);
    for (int lane = 0; lane < present; ++lane) row[(done + lane) * stride] = narrowed[lane];
  }
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::quantize
HWY_AFTER_NAMESPACE();
