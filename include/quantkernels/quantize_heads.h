/* Quantising attention's Q or K, with a Hadamard rotation and mean subtraction against outliers. */
#ifndef QUANTKERNELS_QUANTIZE_HEADS_H
#define QUANTKERNELS_QUANTIZE_HEADS_H

#include "quantkernels/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* output = quantise((rotate(input) - mean) * channel_factors).
 * The rotation is orthogonal, so q.k is unchanged when
 * both are rotated. Give attention the keys' mean as k_mean. */
typedef struct qk_quantize_heads_args {
  size_t struct_size;
  qk_tensor input;      /* [batch, tokens, heads, head size]; fp32, fp16 or bf16 */
  qk_operand output;    /* e4m3, e4m3fnuz or int8, with scales that attention takes */
  qk_tensor mean;       /* Optional [batch, 1, heads, head size], fp32: gets each sequence's. */
  qk_tensor cu_seqlens; /* Optional varlen [batch + 1]; input and output have no batch axis. */
  int32_t hadamard;
  int32_t scales_given;      /* Reads the scales instead of computing them. */
  int32_t mean_given;        /* Reads the mean, which the whole batch may then share. */
  int32_t reserved;          /* Zero */
  qk_tensor channel_factors; /* Optional [heads or kv heads, head size], fp32 */
} qk_quantize_heads_args;

QK_API qk_status qk_quantize_heads(const qk_quantize_heads_args* args, const qk_context* context);
QK_API qk_status qk_quantize_heads_plan(const qk_quantize_heads_args* args,
                                        const qk_context* context, qk_plan* plan);
QK_API qk_status qk_quantize_heads_instances(const qk_quantize_heads_args* args,
                                             const qk_context* context, qk_candidate_visitor visit,
                                             void* user_data);

#ifdef __cplusplus
}
#endif

#endif
