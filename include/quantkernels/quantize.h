/* Conversion between real values and a quantised operand, with any block shape. */
#ifndef QUANTKERNELS_QUANTIZE_H
#define QUANTKERNELS_QUANTIZE_H

#include "quantkernels/core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t qk_rounding;
enum {
  QK_ROUNDING_DEFAULT = 0,      /* Nearest away for hif8, and nearest even for the others. */
  QK_ROUNDING_NEAREST_EVEN = 1, /* All but hif8 */
  QK_ROUNDING_NEAREST_AWAY = 2, /* hif8 */
  QK_ROUNDING_HYBRID = 3        /* hif8 */
};

/* How a computed e8m0 scale becomes a power of two. */
typedef int32_t qk_scale_rounding;
enum {
  QK_SCALE_ROUNDING_UP = 0,   /* amax / the format's largest value, rounded up; it never clips. */
  QK_SCALE_ROUNDING_FLOOR = 1 /* OCP's rule: 2^(floor(log2 amax) - the format's largest exponent) */
};

typedef int32_t qk_activation;
enum {
  QK_ACTIVATION_NONE = 0,
  QK_ACTIVATION_SILU = 1,
  QK_ACTIVATION_GELU = 2,
  QK_ACTIVATION_GELU_TANH = 3, /* GELU's tanh approximation */
  /* gpt-oss's, for a gated GEMM: (clamp(up, -7, 7) + 1) * g * sigmoid(1.702 g), g = min(gate, 7) */
  QK_ACTIVATION_CLAMPED_SWIGLU = 4
};

/* Per block: scale = amax / max_value, and value = cast(x * (1 / scale)), which saturates.
 * x is the input, or activation(input) * up, after any Hadamard rotation. The types of the output
 * and its scales, with its zero points or tensor scale, choose among int4, MX and NVFP4. */
typedef struct qk_quantize_args {
  size_t struct_size;
  qk_tensor input;      /* fp32, fp16 or bf16 */
  qk_operand output;    /* The input's shape, in 8 or 4 bits. Without scales, a plain cast. */
  int32_t scales_given; /* Reads the scales and zero points instead of computing them. */
  qk_rounding rounding;
  int32_t nan_to_zero;
  int32_t pow2;    /* Rounds each computed scale up to a power of two. */
  float max_value; /* 0 is the format's largest value, or 15 for hif8. */
  qk_activation activation;
  qk_tensor up; /* Optional, with an activation: the input's shape and type. */
  /* Optional: x with its last two axes swapped, quantised to output's type in its own blocks.
   * Without scales of its own it shares output's, and holds the same codes. */
  qk_operand transposed;
  /* Optional int32 [sequences + 1]: varlen sequences' starts along axis 0. Blocks restart there,
   * and sequence i's first row of scales is cu_seqlens[i] / block[0] + i, or block_offsets[i]. */
  qk_tensor cu_seqlens;
  /* 32, 64 or 128 rotates each so many elements along the input's last axis, whose size it must
   * divide; 0 does not. The scales and the transposed copy are those of the rotated values. */
  int64_t hadamard;
  qk_scale_rounding scale_rounding;
  int32_t tensor_scale_given; /* Reads the output's tensor scale, even if scales are computed. */
} qk_quantize_args;

QK_API qk_status qk_quantize(const qk_quantize_args* args, const qk_context* context);
QK_API qk_status qk_quantize_plan(const qk_quantize_args* args, const qk_context* context,
                                  qk_plan* plan);
QK_API qk_status qk_quantize_instances(const qk_quantize_args* args, const qk_context* context,
                                       qk_candidate_visitor visit, void* user_data);

/* output = (value - zero point) * scale * tensor scale */
typedef struct qk_dequantize_args {
  size_t struct_size;
  qk_operand input;
  qk_tensor output;     /* The input's shape; fp32, fp16 or bf16 */
  qk_tensor cu_seqlens; /* Optional, as for qk_quantize */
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
