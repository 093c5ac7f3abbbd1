/* Attention forward: out = softmax(softmax_scale * q k^T) v. */
#ifndef QUANTKERNELS_ATTENTION_H
#define QUANTKERNELS_ATTENTION_H

#include "quantkernels/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* How finely q, k and v are scaled. The finest of the three decides which instances apply. */
typedef int32_t qk_attention_quant_scale;
enum {
  QK_ATTENTION_NO_SCALE = 0,
  QK_ATTENTION_PERTENSOR = 1, /* One scale per tensor, per head, or per batch and head. */
  QK_ATTENTION_BLOCKSCALE = 2 /* One scale per 128 tokens and head: block {1, 128, 1, 0}. */
};

#define QK_ATTENTION_SCALE_BLOCK 128

/* Where the causal diagonal lies when queries and keys differ in number. */
typedef int32_t qk_mask_alignment;
enum {
  QK_ALIGN_BOTTOM_RIGHT = 0, /* The last query is level with the last key. */
  QK_ALIGN_TOP_LEFT = 1      /* The first query is level with the first key. */
};

typedef struct qk_attention_args {
  size_t struct_size;
  qk_operand q;   /* [batch, queries, heads, head size] */
  qk_operand k;   /* [batch, keys, kv heads, head size]; kv heads divide heads */
  qk_operand v;   /* [batch, keys, kv heads, value size] */
  qk_operand out; /* [batch, queries, heads, value size]; fp32, fp16 or bf16, without scales */
  qk_tensor lse;  /* Optional [batch, heads, queries], fp32: each row's log-sum-exp */
  int32_t causal;
  qk_mask_alignment alignment;
  int32_t has_softmax_scale; /* Without it the scale is 1 / sqrt(head size). */
  float softmax_scale;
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
