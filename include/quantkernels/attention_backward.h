/* Attention's gradients. P is recomputed from q, k and the LSE, and the bits repeat. */
#ifndef QUANTKERNELS_ATTENTION_BACKWARD_H
#define QUANTKERNELS_ATTENTION_BACKWARD_H

#include "quantkernels/attention.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Tokens that are in no sequence are not written. Every call needs workspace. */
typedef struct qk_attention_backward_args {
  size_t struct_size;
  qk_tensor q; /* These five are those of the forward call. q, k and v have one real type. */
  qk_tensor k;
  qk_tensor v;
  qk_tensor out;
  qk_tensor lse;
  qk_tensor grad_out; /* out's shape, and q's type */
  qk_tensor grad_lse; /* Optional, like lse */

  qk_tensor grad_q; /* Like q, k and v. A GQA group's gradients are summed. */
  qk_tensor grad_k;
  qk_tensor grad_v;
  qk_tensor grad_sinks; /* Optional, like sinks */
  /* Optional fp32 [batch or 1, heads or 1, queries, keys]. The gradient is added to it. */
  qk_tensor grad_bias;

  /* The rest repeat the forward call's. */
  qk_tensor cu_seqlens_q;
  qk_tensor cu_seqlens_k;
  qk_tensor q_lengths;
  qk_tensor kv_lengths;
  qk_tensor left_padding;
  int64_t max_seqlen_q;
  int64_t max_seqlen_k;
  qk_tensor bias;
  qk_tensor alibi_slopes;
  qk_tensor sinks;
  int32_t has_softmax_scale;
  float softmax_scale;
  float softcap;
  int32_t causal;
  qk_mask_alignment mask_alignment;
  int32_t has_window;
  int64_t window_left;
  int64_t window_right;
  int64_t chunk_size;
  qk_dropout dropout;
} qk_attention_backward_args;

QK_API qk_status qk_attention_backward(const qk_attention_backward_args* args,
                                       const qk_context* context);
QK_API qk_status qk_attention_backward_plan(const qk_attention_backward_args* args,
                                            const qk_context* context, qk_plan* plan);
QK_API qk_status qk_attention_backward_instances(const qk_attention_backward_args* args,
                                                 const qk_context* context,
                                                 qk_candidate_visitor visit, void* user_data);

#ifdef __cplusplus
}
#endif

#endif
