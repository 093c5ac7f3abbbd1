// A validated call of route, and the rules of its choice.
#pragma once

#include <cstdint>

#include "base/kernel.hpp"
#include "problem/real_table.hpp"
#include "quantkernels/moe.hpp"

namespace quantkernels::inline problem {

/// An integer in the order of the float that it stands for. NaN is highest, so that it is chosen
/// and shows in the weights.
using Priority = std::uint32_t;
/// Below every float's.
inline constexpr Priority excluded = 0;

QK_HOST_DEVICE inline Priority priority_of(float value) {
  constexpr std::uint32_t sign = 0x80000000U;
  const auto bits = detail::bit_cast<std::uint32_t>(value);
  if ((bits & ~sign) > 0x7F800000U) return ~0U;
  return bits > sign ? ~bits : bits | sign;  // The two zeros tie.
}

QK_HOST_DEVICE inline float value_of(Priority priority) {
  constexpr std::uint32_t sign = 0x80000000U;
  return detail::bit_cast<float>(priority >= sign ? priority & ~sign : ~priority);
}

struct RouteProblem {
  static constexpr const char* operation = "route";

  std::int64_t tokens;
  int experts;
  int top_k;
  int groups;  ///< 0 if there are none
  int top_groups;
  Scoring scoring;
  bool renormalize;
  float scale;

  RealTable logits;
  RealTable bias;  ///< One row
  RealTable weights;
  void* ids;
  std::int64_t id_stride;
  std::int64_t id_column_stride;
  DType id_type;

  QK_HOST_DEVICE int group_size() const { return experts / groups; }

  /// Without a bias the logits decide, since distinct ones may round to one score.
  template <class Score>
  QK_HOST_DEVICE Priority priority(int expert, float logit, const Score& score_of) const {
    return priority_of(bias.is_present() ? score_of(logit) + bias.at(0, expert) : logit);
  }

  /// `priorities` are those of all a token's experts.
  QK_HOST_DEVICE Priority group_priority(const Priority* priorities, int group) const {
    Priority best = excluded;
    Priority second = excluded;
    for (int expert = group * group_size(); expert < (group + 1) * group_size(); ++expert) {
      const Priority lesser = priorities[expert] < best ? priorities[expert] : best;
      best = priorities[expert] < best ? best : priorities[expert];
      second = lesser < second ? second : lesser;
    }
    if (!bias.is_present() || second == excluded) return best;
    return priority_of(value_of(best) + value_of(second));
  }

  /// A chosen expert's score, or NaN if that was the reason for choosing it.
  QK_HOST_DEVICE static float shown_score(float score, Priority priority) {
    return priority == ~0U ? value_of(priority) : score;
  }

  /// `total` is that of the token's chosen scores, which may all have underflowed.
  QK_HOST_DEVICE void store(std::int64_t token, int place, int expert, float score,
                            float total) const {
    weights.set(token, place, (renormalize && total != 0 ? score / total : score) * scale);
    const std::int64_t index = token * id_stride + place * id_column_stride;
    if (id_type == DType::int64) {
      static_cast<std::int64_t*>(ids)[index] = expert;
    } else {
      static_cast<std::int32_t*>(ids)[index] = expert;
    }
  }

  InstanceKey key() const { return InstanceKey({logits.type}); }
  bool is_empty() const { return tokens == 0 || top_k == 0; }
};

}  // namespace quantkernels::inline problem
