/* Delayed scaling: each step casts with a multiplier from earlier steps' amax history. */
#ifndef QUANTKERNELS_DELAYED_SCALING_H
#define QUANTKERNELS_DELAYED_SCALING_H

#include "quantkernels/core.h"
#include "quantkernels/quantize.h"

#ifdef __cplusplus
extern "C" {
#endif

/* output = cast(input * multiplier), which saturates, and amax = max |input|, in one pass. */
typedef struct qk_quant_max_args {
  size_t struct_size;
  qk_tensor input;      /* fp32, fp16 or bf16 */
  qk_tensor multiplier; /* One fp32, on the device */
  qk_tensor output;     /* The input's shape, in an 8-bit type */
  qk_tensor amax;       /* One fp32, or one of the input's type, for which a GPU needs workspace */
  qk_tensor scale;      /* Optional, one fp32: gets 1 / multiplier, the output's scale. */
  qk_tensor transposed; /* Optional: gets output with its last two axes swapped. */
  int32_t accumulate_amax; /* Keeps the larger of this amax and the value already there. */
  qk_rounding rounding;
  int32_t nan_to_zero;
  int32_t reserved; /* Zero */
} qk_quant_max_args;

QK_API qk_status qk_quant_max(const qk_quant_max_args* args, const qk_context* context);
QK_API qk_status qk_quant_max_plan(const qk_quant_max_args* args, const qk_context* context,
                                   qk_plan* plan);
QK_API qk_status qk_quant_max_instances(const qk_quant_max_args* args, const qk_context* context,
                                        qk_candidate_visitor visit, void* user_data);

/* For each tensor, multiplier = largest / max(history) / 2^margin, over the finite entries. A
 * maximum of zero keeps the old multiplier. Then the history shifts by one; entry 0 becomes 0. */
typedef struct qk_update_multipliers_args {
  size_t struct_size;
  qk_tensor history; /* fp32 [tensors, length]; entry 0 is this step's amax. Read and written. */
  qk_tensor multipliers; /* fp32 [tensors]. Read and written. */
  qk_dtype dtype;        /* The 8-bit type whose largest value is `largest` */
  int32_t margin;        /* -16 to 16 */
  qk_tensor max_values;  /* Optional fp32 [tensors]: replaces `largest`, as for mixed formats. */
  qk_tensor scales;      /* Optional fp32 [tensors]: gets 1 / multiplier. */
} qk_update_multipliers_args;

QK_API qk_status qk_update_multipliers(const qk_update_multipliers_args* args,
                                       const qk_context* context);
QK_API qk_status qk_update_multipliers_plan(const qk_update_multipliers_args* args,
                                            const qk_context* context, qk_plan* plan);
QK_API qk_status qk_update_multipliers_instances(const qk_update_multipliers_args* args,
                                                 const qk_context* context,
                                                 qk_candidate_visitor visit, void* user_data);

#ifdef __cplusplus
}
#endif

#endif
