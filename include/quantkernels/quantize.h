/* Conversion between real values and a quantised operand, with any block shape. */
#ifndef QUANTKERNELS_QUANTIZE_H
#define QUANTKERNELS_QUANTIZE_H

#include "quantkernels/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Per block: scale = amax / the format's largest value, and value = cast(input * (1 / scale)). */
typedef struct qk_quantize_args {
  size_t struct_size;
  qk_tensor input;      /* fp32, fp16 or bf16 */
  qk_operand output;    /* The input's shape. Without scales this is a plain saturating cast. */
  int64_t scales_given; /* Reads output.scales instead of computing them. */
} qk_quantize_args;

QK_API qk_status qk_quantize(const qk_quantize_args* args, const qk_context* context);
QK_API qk_status qk_quantize_plan(const qk_quantize_args* args, const qk_context* context,
                                  qk_plan* plan);
QK_API qk_status qk_quantize_instances(const qk_quantize_args* args, const qk_context* context,
                                       qk_candidate_visitor visit, void* user_data);

/* output = value * scale */
typedef struct qk_dequantize_args {
  size_t struct_size;
  qk_operand input;
  qk_tensor output; /* The input's shape; fp32, fp16 or bf16 */
} qk_dequantize_args;

QK_API qk_status qk_dequantize(const qk_dequantize_args* args, const qk_context* context);
QK_API qk_status qk_dequantize_plan(const qk_dequantize_args* args, const qk_context* context,
                                    qk_plan* plan);
QK_API qk_status qk_dequantize_instances(const qk_dequantize_args* args, const qk_context* context,
                                         qk_candidate_visitor visit, void* user_data);

#ifdef __cplusplus
}
#endif

#endif
