/* Attention forward: out = softmax(softmax_scale * q k^T) v. */
#ifndef QUANTKERNELS_ATTENTION_H
#define QUANTKERNELS_ATTENTION_H

#include "quantkernels/core.h"
#include "quantkernels/dropout.h"

#ifdef __cplusplus
extern "C" {
#endif

/* How finely q, k and v are scaled. The finest of the three decides which instances apply. */
typedef int32_t qk_attention_quant_scale;
enum {
  QK_ATTENTION_NO_SCALE = 0,
  QK_ATTENTION_PERTENSOR = 1, /* One scale per tensor, per head, or per batch and head. */
  QK_ATTENTION_BLOCKSCALE = 2 /* One scale per head and 128 tokens, page or token. */
};

#define QK_ATTENTION_SCALE_BLOCK 128

/* Where the mask's diagonal lies, when a sequence's queries and keys differ in number. */
typedef int32_t qk_mask_alignment;
enum {
  QK_MASK_BOTTOM_RIGHT = 0, /* The last query is aligned with the last key. */
  QK_MASK_TOP_LEFT = 1      /* The first query is aligned with the first key. */
};

/* No bound on this side of a sliding window. */
#define QK_WINDOW_UNBOUNDED (-1)

/* Varlen: cu_seqlens_q drops the batch axis of q, out and lse, and cu_seqlens_k that of k and v.
 * Paged KV cache: k and v are [pages, page size, kv heads, size]. Indices are int32 or int64. */
typedef struct qk_attention_args {
  size_t struct_size;
  qk_operand q;   /* [batch, queries, heads, head size] */
  qk_operand k;   /* [batch, keys, kv heads, head size]; kv heads divide heads (GQA) */
  qk_operand v;   /* [batch, keys, kv heads, value size]; for MLA, a view of k's first columns */
  qk_operand out; /* [batch, queries, heads, value size]; an 8-bit one may have given scales */
  qk_tensor lse;  /* Optional [batch, heads, queries], fp32: each row's log-sum-exp */

  /* Varlen batches and KV caches; all optional. */
  qk_tensor cu_seqlens_q; /* [batch + 1]: each sequence's first token, and then the end */
  qk_tensor cu_seqlens_k; /* The same for k and v */
  qk_tensor kv_lengths;   /* [batch]: each sequence's keys, the new tokens included */
  qk_tensor page_table;   /* [batch, pages of a sequence]; needs kv_lengths */
  int64_t max_seqlen_q;   /* An upper bound on a sequence's queries; 0 takes it from the shapes. */
  int64_t max_seqlen_k;

  /* Score modifiers; all optional. */
  qk_tensor bias;         /* Broadcast to [batch, heads, queries, keys]; a float, or boolean */
  qk_tensor alibi_slopes; /* [heads] or [batch, heads], fp32 */
  qk_tensor sinks;        /* [heads], fp32: a logit that adds to the denominator alone */
  qk_tensor k_mean; /* [batch or 1, 1, kv heads, head size], fp32: the mean subtracted from k */
  int32_t has_softmax_scale; /* Without it the scale is 1 / sqrt(head size). */
  float softmax_scale;
  float softcap; /* If positive, a logit s becomes softcap * tanh(s / softcap). */

  /* The causal and sliding-window mask. */
  int32_t causal;
  qk_mask_alignment mask_alignment;
  int32_t has_window;
  int64_t window_left; /* Keys before the diagonal, or QK_WINDOW_UNBOUNDED */
  int64_t window_right;

  int32_t batch_invariant; /* A sequence's bits do not depend on the rest of the batch. */
  int32_t fast_accumulate; /* Skips FP8 accumulator promotion, and may exceed the error bounds. */

  /* More of the mask; all optional. */
  qk_tensor q_lengths; /* [batch]: each sequence uses its first rows of q, and writes no others */
  qk_tensor left_padding; /* [batch]: each sequence's first keys that are masked */
  int64_t chunk_size;     /* If positive, a query sees only the chunk of keys that it lies in. */

  qk_dropout
      dropout; /* Of the probabilities, by its seed; it takes no mask. lse is not affected. */
} qk_attention_args;

QK_API qk_status qk_attention(const qk_attention_args* args, const qk_context* context);
QK_API qk_status qk_attention_plan(const qk_attention_args* args, const qk_context* context,
                                   qk_plan* plan);
QK_API qk_status qk_attention_instances(const qk_attention_args* args, const qk_context* context,
                                        qk_candidate_visitor visit, void* user_data);

#ifdef __cplusplus
}
#endif

#endif
