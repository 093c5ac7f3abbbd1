// GEMM on the CPU: an instance gives a `Worker` its engine, and the readers of its formats.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cpu/gemm/four_bit_panels.hpp"
#include "cpu/gemm/four_bit_stream.hpp"
#include "cpu/gemm/worker.hpp"
#include "problem/gemm.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::gemm {
inline namespace HWY_NAMESPACE {

template <class Config, class Engine>
struct GemmWith {
  static_assert(Config::rows % TileShape::row_step == 0);
  static_assert(Config::columns % TileShape::column_step == 0);

  using Problem = GemmProblem;

  static Refusal check(const Problem& problem, const DeviceProperties& /*device*/) {
    if (const Refusal refusal = problem.check_plain_layout()) return refusal;
    if (problem.scale_block_k() >= Engine::least_scale_block) return {};
    return refuse("scales change every {} of K, and this instance needs at least {}",
                  problem.scale_block_k(), Engine::least_scale_block);
  }

  static void run(const Problem& problem, const Launch& launch) {
    Worker<Engine, Sum>::run(problem, readers(problem), {Config::rows, Config::columns},
                             launch.threads);
  }

 private:
  using A = typename Config::A;
  using B = typename Config::B;
  using Arithmetic = typename Engine::Arithmetic;
  using Sum = std::conditional_t<std::is_integral_v<A> && !scales_vary_along_k(Config::scale_mode),
                                 std::int32_t,
                                 std::conditional_t<std::is_same_v<A, double>, double, float>>;

  using Word = typename Engine::Word;

  template <class T, bool adds_offset = false>
  static ReadRuns<Word> reader([[maybe_unused]] bool is_transposed) {
    if constexpr (Arithmetic::per_word == 2 && std::is_same_v<T, Bf16>) {
      if (is_transposed) return read_runs_in_pairs<Arithmetic, T>;
    }
    return read_runs<Arithmetic, T, adds_offset>;
  }

  static GemmReaders<Word, Sum> readers(const Problem& problem) {
    using StreamArithmetic = typename Engine::StreamArithmetic;
    GemmReaders<Word, Sum> readers{
        .a = reader<A>(problem.a.is_transposed() && !problem.k_order.is_present()),
        .streamed_a = read_runs<StreamArithmetic, A>};
    if constexpr (bits_of_type<B> == 4) {
      readers.four_bit_b = pack_four_bit<Arithmetic, B>;
      readers.stream = stream_four_bit<B>;
    } else {
      readers.b = reader<B, Arithmetic::b_offset != 0>(problem.b.is_transposed());
      readers.stream = stream_product<StreamArithmetic, B, Sum>;
    }
    return readers;
  }
};

template <class A, class B>
using ArithmeticFor = std::conditional_t<
    std::is_integral_v<A> && std::is_integral_v<B>, Int8Arithmetic,
    RealArithmetic<std::conditional_t<std::is_same_v<A, double>, double, float>>>;

template <class Config>
using Gemm = GemmWith<Config, VectorEngine<ArithmeticFor<typename Config::A, typename Config::B>>>;

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::gemm
HWY_AFTER_NAMESPACE();
