/* Merging attention's partial results over disjoint sets of keys, by their LSE. */
#ifndef QUANTKERNELS_MERGE_ATTENTION_H
#define QUANTKERNELS_MERGE_ATTENTION_H

#include "quantkernels/core.h"

#ifdef __cplusplus
extern "C" {
#endif

#define QK_MAX_ATTENTION_PARTS 32

/* One attention call's output and LSE. Both lack the batch axis in a varlen batch. */
typedef struct qk_attention_part {
  qk_tensor out; /* [batch, queries, heads, value size]; fp32, fp16 or bf16 */
  qk_tensor lse; /* [batch, heads, queries], fp32 */
} qk_attention_part;

typedef struct qk_merge_attention_args {
  size_t struct_size;
  const qk_attention_part* parts; /* In host memory. They share their shape and type. */
  int64_t part_count;             /* 1 to QK_MAX_ATTENTION_PARTS */
  qk_tensor out;                  /* fp32, fp16 or bf16; it may be a part's own. */
  qk_tensor lse;                  /* Optional; likewise */
} qk_merge_attention_args;

QK_API qk_status qk_merge_attention(const qk_merge_attention_args* args, const qk_context* context);
QK_API qk_status qk_merge_attention_plan(const qk_merge_attention_args* args,
                                         const qk_context* context, qk_plan* plan);
QK_API qk_status qk_merge_attention_instances(const qk_merge_attention_args* args,
                                              const qk_context* context, qk_candidate_visitor visit,
                                              void* user_data);

#ifdef __cplusplus
}
#endif

#endif
