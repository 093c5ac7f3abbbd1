/* Appending to a KV cache, with RoPE and quantisation. */
#ifndef QUANTKERNELS_APPEND_KV_H
#define QUANTKERNELS_APPEND_KV_H

#include "quantkernels/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Which columns RoPE rotates as a pair. */
typedef int32_t qk_rotary_layout;
enum {
  QK_ROTARY_HALF_SPLIT = 0, /* i with i + pairs, as in Llama and GPT-NeoX */
  QK_ROTARY_INTERLEAVED = 1 /* 2i with 2i + 1, as in GPT-J */
};

/* A token with this slot is not stored. */
#define QK_NO_SLOT (-1)

/* q and k get RoPE and then the Hadamard rotation. Then k_mean is subtracted from k, and last
 * comes the smoothing. Each destination has the inputs' type, or the call's one 8-bit type. */
typedef struct qk_append_kv_args {
  size_t struct_size;
  qk_tensor k;        /* [tokens, kv heads, head size]; fp32, fp16 or bf16 */
  qk_tensor v;        /* [tokens, kv heads, value size]; absent for MLA */
  qk_tensor slots;    /* [tokens], int32 or int64: page * page size + offset, or QK_NO_SLOT */
  qk_operand k_cache; /* [pages, page size, kv heads, head size] */
  qk_operand v_cache;
  qk_tensor q;      /* Optional [tokens, heads, head size] */
  qk_operand q_out; /* With q, and of its shape; it may be q itself. */

  /* Optional RoPE, on the 2 * pairs columns from rotary_offset. */
  qk_tensor positions; /* [tokens], or [axes, tokens] with rotary_axes; int32 or int64 */
  qk_tensor cos;       /* [positions, pairs]; fp32 or the inputs' type */
  qk_tensor sin;
  qk_tensor k_mean; /* Optional [tokens or 1, 1, kv heads, head size], fp32 */
  int64_t rotary_offset;
  qk_rotary_layout rotary_layout;
  int32_t hadamard;

  /* Scales per token and head are computed unless this is set. Coarser ones are always read. */
  int32_t token_scales_given;
  int32_t reserved; /* Zero */

  qk_tensor rotary_axes; /* Optional [pairs], int32 or int64: each pair's row of positions */
  qk_tensor smoothing;   /* Optional [kv heads, head size], fp32: divides k, and multiplies q. */
} qk_append_kv_args;

QK_API qk_status qk_append_kv(const qk_append_kv_args* args, const qk_context* context);
QK_API qk_status qk_append_kv_plan(const qk_append_kv_args* args, const qk_context* context,
                                   qk_plan* plan);
QK_API qk_status qk_append_kv_instances(const qk_append_kv_args* args, const qk_context* context,
                                        qk_candidate_visitor visit, void* user_data);

#ifdef __cplusplus
}
#endif

#endif
