// The GEMM's epilogue: scales, bias, out's old value and one rounding. `Sum` is the accumulator's
// type: float, std::int32_t or double.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/integers.hpp"
#include "formats/built_types.hpp"
#include "formats/traits.hpp"
#include "gpu/arch/convert.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::inline common {

/// Whether the epilogue applies the scales. The main loop applies those that change along K.
QK_DEVICE bool scales_in_epilogue(const GemmProblem& problem) {
  return problem.k > 0 && !scales_vary_along_k(problem.scale_mode);
}

QK_DEVICE bool has_byte_scales(DType type) { return type == DType::e8m0 || type == DType::e4m3; }

QK_DEVICE int bytes_of_scale(DType type) {
  return type == DType::fp32 ? 4 : has_byte_scales(type) ? 1 : 2;
}

/// A scale of 16 bits or 8.
QK_DEVICE float widen_scale(std::uint32_t bits, DType type) {
  if (type == DType::bf16) return widen(Bf16{static_cast<std::uint16_t>(bits)});
  if (type == DType::fp16) return widen(Fp16{static_cast<std::uint16_t>(bits)});
  const auto byte = static_cast<std::uint8_t>(bits);
  return type == DType::e8m0 ? widen(E8M0{byte}) : widen(E4M3{byte});
}

QK_DEVICE float load_scale(const void* scales, std::int64_t index, DType type) {
  if (type == DType::fp32) return static_cast<const float*>(scales)[index];
  return widen_scale(has_byte_scales(type) ? static_cast<const std::uint8_t*>(scales)[index]
                                           : static_cast<const std::uint16_t*>(scales)[index],
                     type);
}

QK_DEVICE float load_row_scale(const GemmProblem& problem, int group, int row) {
  const MatrixScales& scales = problem.a_scales;
  if (!scales_in_epilogue(problem) || scales.data == nullptr) return 1.0F;
  return load_scale(scales.data, scales.index(group, row), scales.type);
}

/// 0 without a bias. `Value` is int32 or double for an out of that type.
template <class Value = float>
QK_DEVICE Value load_bias(const GemmProblem& problem, int group, int column) {
  const Matrices& bias = problem.bias;
  if constexpr (std::is_same_v<Value, float> && is_built<DType::fp16>) {
    if (problem.bias_type == DType::fp16) return widen(*bias.at<Fp16>(group, 0, column));
  }
  if constexpr (std::is_same_v<Value, float> && is_built<DType::bf16>) {
    if (problem.bias_type == DType::bf16) return widen(*bias.at<Bf16>(group, 0, column));
  }
  return problem.bias_type == dtype_of<Value> ? *bias.at<Value>(group, 0, column) : Value{};
}

/// Fused by hand, so that every kernel and path rounds alike.
QK_DEVICE float scale_and_add(float sum, float row_scale, float column_scale, float bias) {
  return __builtin_fmaf(sum * row_scale, column_scale, bias);
}

/// Calls `use(Out{})` with out's type.
template <class Sum, class Use>
QK_DEVICE void with_out_type(const GemmProblem& problem, Use use) {
  if constexpr (std::is_same_v<Sum, double>) {
    use(double{});
  } else {
    if constexpr (std::is_same_v<Sum, std::int32_t>) {
      if (problem.out_type == DType::int32) return use(std::int32_t{});
    }
    if constexpr (is_built<DType::bf16>) {
      if (problem.out_type == DType::bf16) return use(Bf16{});
    }
    if constexpr (is_built<DType::fp16>) {
      if (problem.out_type == DType::fp16) return use(Fp16{});
    }
    use(float{});
  }
}

/// Elements that move together, in as few accesses as their size allows.
template <class T, int count>
struct alignas(count * sizeof(T) < 16 ? count * sizeof(T) : 16) Vector {
  T at[count];
};

/// The first of these columns must exist, and those past N repeat it.
template <int count>
QK_DEVICE Vector<float, count> load_column_scales(const GemmProblem& problem, int group,
                                                  int first) {
  const MatrixScales& scales = problem.b_scales;
  Vector<float, count> loaded;
  // Each choice is made once for all the columns, so that their loads overlap.
  const auto fill = [&](DType type) {
    QK_UNROLL for (int i = 0; i < count; ++i) {
      const int column = i < problem.n - first ? first + i : first;
      loaded.at[i] = load_scale(scales.data, scales.index(group, column), type);
    }
  };
  if (!scales_in_epilogue(problem) || scales.data == nullptr) {
    QK_UNROLL for (float& scale : loaded.at) scale = 1.0F;
  } else if (scales.type == DType::fp32) {
    fill(DType::fp32);
  } else {
    fill(scales.type);
  }
  return loaded;
}

/// `count` adjacent columns of one group's out. The first must exist; those past N are left alone.
template <class Out, int count>
class OutColumns {
  static constexpr bool is_integer = std::is_same_v<Out, std::int32_t>;
  using Value = std::conditional_t<is_half<Out>, float, Out>;

 public:
  QK_DEVICE OutColumns(const GemmProblem& problem, int group, int first,
                       const Vector<float, count>& scales)
      : top_(problem.out.at<Out>(group, 0, first)),
        row_stride_(problem.out.row_stride),
        columns_left_(problem.n - first),
        accumulates_(problem.accumulate),
        scales_(scales) {
    const auto fill = [&](auto load) {
      QK_UNROLL for (int i = 0; i < count; ++i) biases_[i] =
          load(i < columns_left_ ? first + i : first);
    };
    if (problem.bias_type == dtype_of<Value>) {
      fill([&](int column) { return *problem.bias.at<Value>(group, 0, column); });
    } else if (is_half<Out> && problem.bias_type == dtype_of<Out>) {
      fill([&](int column) { return widen(*problem.bias.at<Out>(group, 0, column)); });
    }
  }

  template <class Sum>
  QK_DEVICE void store(int row, float row_scale, const Vector<Sum, count>& sums) const {
    Out* out = top_ + row * row_stride_;
    Value values[count];
    QK_UNROLL for (int i = 0; i < count; ++i) values[i] = finish(sums.at[i], row_scale, i);
    if (accumulates_) {
      QK_UNROLL for (int i = 0; i < count; ++i) {
        if (i < columns_left_) values[i] = add(values[i], out[i]);
      }
    }

    const Vector<Out, count> results = round(values);
    if (count <= columns_left_ && is_aligned(out, alignof(Vector<Out, count>))) {
      *reinterpret_cast<Vector<Out, count>*>(out) = results;
    } else {
      QK_UNROLL for (int i = 0; i < count; ++i) {
        if (i < columns_left_) out[i] = results.at[i];
      }
    }
  }

 private:
  template <class Sum>
  QK_DEVICE Value finish(Sum sum, float row_scale, int i) const {
    if constexpr (std::is_same_v<Value, float>) {
      return scale_and_add(static_cast<float>(sum), row_scale, scales_.at[i], biases_[i]);
    } else {
      return add(sum, biases_[i]);
    }
  }

  QK_DEVICE static Value add(Value value, Out other) {
    if constexpr (is_integer) {  // Wraps.
      return static_cast<Value>(static_cast<std::uint32_t>(value) +
                                static_cast<std::uint32_t>(other));
    } else if constexpr (is_half<Out>) {
      return value + widen(other);
    } else {
      return value + other;
    }
  }

  QK_DEVICE static Vector<Out, count> round(const Value (&values)[count]) {
    if constexpr (!is_half<Out>) {
      return detail::bit_cast<Vector<Out, count>>(values);
    } else {
      std::uint32_t pairs[count / 2];
      QK_UNROLL for (int i = 0; i < count / 2; ++i) pairs[i] = pack<Out>(&values[2 * i]);
      return detail::bit_cast<Vector<Out, count>>(pairs);
    }
  }

  Out* top_;
  std::int64_t row_stride_;
  int columns_left_;
  bool accumulates_;
  Vector<float, count> scales_;
  Value biases_[count]{};
};

}  // namespace quantkernels::gpu::inline common
