// An attention call's inputs on the host, and where each sequence's tokens lie in them.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "quantkernels/attention.hpp"
#include "reference/host_tensor.hpp"

namespace quantkernels::reference {

/// Consecutive tokens, without the end.
struct Tokens {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return end - begin; }
  bool contains(std::int64_t token) const { return begin <= token && token < end; }
};

/// One entry of the batch. Its tokens begin at 0 unless they are packed.
struct SequenceTokens {
  std::int64_t index;
  Tokens queries;
  Tokens keys;
  std::int64_t padding = 0;
};

/// AttentionArgs' inputs, on the host.
struct AttentionInputs {
  HostOperand q{};
  HostOperand k{};
  HostOperand v{};
  bool causal = false;
  MaskAlignment alignment = MaskAlignment::bottom_right;
  std::optional<float> softmax_scale{};
  std::optional<Window> window{};
  std::int64_t chunk_size = 0;
  float softcap = 0;
  Dropout dropout{};  ///< Without its tensors
  HostTensor bias{};
  HostTensor alibi_slopes{};
  HostTensor sinks{};
  HostTensor k_mean{};
  HostTensor out_scales{};  ///< One, or one per head, of out's rank.

  HostTensor cu_seqlens_q{};
  HostTensor cu_seqlens_k{};
  HostTensor q_lengths{};
  HostTensor kv_lengths{};
  HostTensor left_padding{};
  HostTensor page_table{};
  HostTensor q_block_offsets{};
  HostTensor k_block_offsets{};
  HostTensor v_block_offsets{};
  std::int64_t max_seqlen_q = 0;
  std::int64_t max_seqlen_k = 0;

  std::int64_t latent_size = 0;  ///< If not 0, v is absent, and stands for this many columns of k.
  bool batch_invariant = false;

  std::int64_t batches() const;
  std::int64_t heads() const;
  std::int64_t kv_heads() const;
  std::int64_t head_size() const;
  std::int64_t value_size() const;
  double scale() const;
  Dims out_shape() const;
  Dims lse_shape() const;

  SequenceTokens sequence(std::int64_t index) const;
  /// For each token of q, across its batches, whether it is in a sequence.
  std::vector<bool> used_queries() const;
  /// The key that a query is aligned with. Here and below, both count from their sequence's start.
  std::int64_t diagonal_key(const SequenceTokens& sequence, std::int64_t query) const;
  Tokens visible_keys(const SequenceTokens& sequence, std::int64_t query) const;
  /// What is added to the logit at [batch, head, query, key].
  double bias_at(const Dims& position) const;
  /// What dropout multiplies the probability at such a position by.
  double dropout_factor(const Dims& position) const;
  /// A key's number among all the tokens of k, across its batches or pages.
  std::int64_t slot_of(const SequenceTokens& sequence, std::int64_t key) const;

  /// These give real values. A key has its mean restored.
  void read_query(const SequenceTokens& sequence, std::int64_t query, std::int64_t head,
                  std::span<double> real) const;
  void read_key(const SequenceTokens& sequence, std::int64_t key, std::int64_t kv_head,
                std::span<double> real) const;
  void read_value(const SequenceTokens& sequence, std::int64_t key, std::int64_t kv_head,
                  std::span<double> real) const;

  /// Everything but the values and scales of q, k and v, and the tensors that are written.
  AttentionArgs options(const std::function<Tensor(const HostTensor&)>& place) const;
};

/// The operand that is a view of the first `size` columns of `k`.
Operand first_columns(const Operand& k, std::int64_t size);

/// Axes are matched from the last, and one of size 1 serves every index.
double broadcast_at(const HostTensor& tensor, const Dims& position);

}  // namespace quantkernels::reference
