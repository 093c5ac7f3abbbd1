/* Layer norm and RMS norm over the last axis, with the steps that surround them in a transformer:
 *
 *   z = dropout(input + input_bias) + residual
 *   y = ((z - mean) * rstd * weight + bias) * smoothing,  rstd = 1 / sqrt(variance + eps)
 *
 * A "vector" below is [width], in fp32 or the input's type. A "statistic" has one element per row:
 * the input's shape without its last axis, in fp32, or in fp64 for an fp64 input. */
#ifndef QUANTKERNELS_NORM_H
#define QUANTKERNELS_NORM_H

#include "quantkernels/core.h"
#include "quantkernels/dropout.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t qk_norm_kind;
enum {
  QK_NORM_LAYER = 0,
  QK_NORM_RMS = 1 /* No mean and no bias */
};

#define QK_NORM_MAX_WIDTH 1048576
#define QK_NORM_SCALE_BLOCK 128

/* `output` and `sum` may each alias `input` or `residual` exactly, to work in place. */
typedef struct qk_norm_args {
  size_t struct_size;
  qk_norm_kind kind;
  int32_t zero_centered_weight; /* Multiplies by 1 + weight. */
  qk_tensor input;              /* [..., width]; fp32, fp16, bf16 or fp64 */
  qk_tensor input_bias;         /* Optional vector */
  qk_tensor residual;           /* Optional, like the input */
  qk_tensor weight;             /* Optional vector */
  qk_tensor bias;               /* Optional vector */
  qk_tensor smoothing;          /* Optional vector */
  /* Like the input, or in FP8 or int8. Its scales are per row or per 128 columns of a row; given
   * ones may also span any of the other axes. Without scales, an 8-bit output is a plain cast. */
  qk_operand output;
  qk_tensor sum;  /* Optional, like the input: gets z. The norm uses z unrounded. */
  qk_tensor mean; /* Optional statistic */
  qk_tensor rstd; /* Optional statistic */
  qk_tensor amax; /* Optional, one fp32: gets max |y|, before any scale or cast. */
  qk_dropout dropout;
  double eps;
  int32_t has_eps;         /* Without it, eps is 1e-5, or 1e-6 for RMS norm. */
  int32_t dropout_after;   /* Applies the dropout to y instead of the input. */
  int32_t scales_given;    /* Reads the output's scales instead of computing them. */
  int32_t pow2;            /* As for qk_quantize */
  float max_value;         /* As for qk_quantize */
  int32_t accumulate_amax; /* Keeps the larger of this amax and the value already there. */
  /* As for qk_quantize: rotates y before an 8-bit output's scales and cast, and before amax. The
   * sum and the statistics are not rotated. Not for fp64. */
  int64_t hadamard;
} qk_norm_args;

QK_API qk_status qk_norm(const qk_norm_args* args, const qk_context* context);
QK_API qk_status qk_norm_plan(const qk_norm_args* args, const qk_context* context, qk_plan* plan);
QK_API qk_status qk_norm_instances(const qk_norm_args* args, const qk_context* context,
                                   qk_candidate_visitor visit, void* user_data);

/* The gradients of qk_norm, each optional. Fields of the same name take what the forward call took.
 * `grad_input` and `grad_residual` may each alias `grad_output` or `grad_sum` exactly.
 * The vectors' gradients are summed over the rows in a fixed order, and need workspace on a GPU. */
typedef struct qk_norm_backward_args {
  size_t struct_size;
  qk_norm_kind kind;
  int32_t zero_centered_weight;
  qk_tensor input;     /* z: the forward call's sum, or its input if nothing was added or dropped */
  qk_tensor weight;    /* Optional vector */
  qk_tensor smoothing; /* Optional vector */
  qk_tensor mean;      /* For layer norm */
  qk_tensor rstd;
  qk_tensor grad_output; /* Like the input. For a quantised output, that of its real values. */
  qk_tensor grad_sum;    /* Optional, like the input: what reaches z along the residual stream */
  qk_tensor grad_input;  /* Like the input */
  qk_tensor grad_input_bias; /* Vector */
  qk_tensor grad_residual;   /* Like the input. Equals grad_input unless dropout comes before. */
  qk_tensor grad_weight;     /* Vector */
  qk_tensor grad_bias;       /* Vector */
  qk_dropout dropout;
  int32_t dropout_after;
  int32_t reserved; /* Zero */
} qk_norm_backward_args;

QK_API qk_status qk_norm_backward(const qk_norm_backward_args* args, const qk_context* context);
QK_API qk_status qk_norm_backward_plan(const qk_norm_backward_args* args, const qk_context* context,
                                       qk_plan* plan);
QK_API qk_status qk_norm_backward_instances(const qk_norm_backward_args* args,
                                            const qk_context* context, qk_candidate_visitor visit,
                                            void* user_data);

#ifdef __cplusplus
}
#endif

#endif
