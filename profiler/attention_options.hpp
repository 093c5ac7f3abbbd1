// The options that describe an attention problem.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/options.hpp"
#include "reference/attention_case.hpp"

namespace quantkernels::profiler {

class AttentionOptions {
 public:
  explicit AttentionOptions(DType usual_type) { given_.type = usual_type; }

  void declare(Options& options);
  /// Throws std::invalid_argument if the options contradict each other.
  reference::AttentionCase problem() const;

 private:
  void declare_sequences(Options& options);
  void declare_types(Options& options);
  void declare_logits(Options& options);
  void complete_sequences(reference::AttentionCase& problem) const;
  void complete_types(reference::AttentionCase& problem) const;
  void complete_logits(reference::AttentionCase& problem) const;

  /// Holds the options that need no translation.
  reference::AttentionCase given_{.queries = 1024,
                                  .heads = 8,
                                  .head_size = 128,
                                  .out_type = DType::none,
                                  .has_lse = false,
                                  .q = {.headroom_octaves = 1},
                                  .k = {.headroom_octaves = 1},
                                  .v = {.headroom_octaves = 1}};
  std::optional<std::int64_t> batches_;
  std::optional<std::int64_t> keys_;
  std::optional<std::int64_t> kv_heads_;
  std::optional<std::int64_t> value_size_;
  std::vector<std::string> query_lengths_;
  std::vector<std::string> key_lengths_;
  std::string scale_;
  std::string q_scale_;
  std::string v_scale_;
  std::optional<std::int64_t> window_left_;
  std::optional<std::int64_t> window_right_;
  std::int64_t softcap_ = 0;
  bool has_int64_indices_ = false;
  bool is_heads_first_ = false;
  bool is_causal_ = false;
  bool has_alibi_ = false;
  bool has_k_mean_ = false;
};

}  // namespace quantkernels::profiler
