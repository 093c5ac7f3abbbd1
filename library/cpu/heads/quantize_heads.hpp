// quantize_heads on the CPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cpu/heads/row.hpp"
#include "cpu/threads.hpp"
#include "cpu/varlen.hpp"
#include "problem/quantize_heads.hpp"

namespace quantkernels::cpu::heads {

template <class Config>
class QuantizeHeads {
 public:
  using Problem = QuantizeHeadsProblem;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }

  static void run(const Problem& problem, const Launch& launch) {
    for (int index = 0; problem.cu_seqlens.is_present() && index < problem.batches; ++index) {
      check_starts("cu_seqlens", problem.cu_seqlens, index, problem.tokens);
    }
    std::vector<float> sums(problem.computes_mean ? problem.scratch_words() : 0);
    std::vector<MagnitudeBits> maxima(problem.computes_wide_scales ? problem.units() : 0);
    const auto for_each_unit = [&](const auto& visit) {
      parallel_for(problem.units(), launch.threads,
                   [&](std::int64_t index, int /*worker*/) { visit(Unit(problem, index), index); });
    };

    if (problem.computes_mean) {
      for_each_unit([&](const Unit& unit, std::int64_t at) { unit.sum(&sums[at * problem.size]); });
      for (std::int64_t at = 0; at < problem.mean_count(); ++at) {
        problem.finish_mean(at, sums.data());
      }
    }
    if (problem.computes_wide_scales) {
      for_each_unit([&](const Unit& unit, std::int64_t at) { maxima[at] = unit.amax(); });
      for (std::int64_t at = 0; at < problem.wide_scale_count(); ++at) {
        problem.finish_wide_scale(at, problem.wide_amax(at, maxima.data(), 0, 1));
      }
    }
    for_each_unit([](const Unit& unit, std::int64_t /*at*/) { unit.write(); });
  }

 private:
  class Unit {
   public:
    Unit(const Problem& problem, std::int64_t index)
        : problem_(problem),
          tile_index_(index / problem.heads),
          tile_(problem.tile(tile_index_)),
          head_(static_cast<int>(index % problem.heads)) {}

    void sum(float* sums) const {
      for (int token = tile_.first; token < end(); ++token) rotated(token).add_to(sums);
    }

    MagnitudeBits amax() const {
      MagnitudeBits amax = 0;
      for (int token = tile_.first; token < end(); ++token) {
        amax = std::max(amax, prepared(token).amax());
      }
      return amax;
    }

    void write() const {
      const bool is_per_token = problem_.reach == ScaleReach::token;
      const bool computes_shared = problem_.output.computes_scales && !is_per_token;
      if (tile_.tokens == 0 && !computes_shared) return;
      const float shared = is_per_token ? 0 : multiplier(tile_.first, computes_shared ? amax() : 0);
      for (int token = tile_.first; token < end(); ++token) {
        const HeadRow row = prepared(token);
        row.store(problem_.output.values.row<typename Config::Codes>(tile_.sequence, token, head_),
                  is_per_token ? multiplier(token, row.amax()) : shared);
      }
    }

   private:
    int end() const { return tile_.first + tile_.tokens; }

    float multiplier(int token, MagnitudeBits amax) const {
      return problem_.multiplier(tile_index_, tile_, token, head_, amax, true);
    }

    HeadRow rotated(int token) const {
      HeadRow row(problem_.input.row<const typename Config::Input>(tile_.sequence, token, head_),
                  problem_.size);
      row.rotate(problem_.hadamard);
      return row;
    }

    HeadRow prepared(int token) const {
      HeadRow row = rotated(token);
      if (problem_.mean.is_present) row.subtract(problem_.mean.address(tile_.sequence, head_));
      if (problem_.factors.is_present()) row.multiply(problem_.factors.row(head_));
      return row;
    }

    const Problem& problem_;
    std::int64_t tile_index_;
    TokenTile tile_;
    int head_;
  };
};

}  // namespace quantkernels::cpu::heads
