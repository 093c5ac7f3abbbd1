/* Scaled GEMM: out[m, n] = sum over k of a[m, k] * b[n, k], plus bias[n], then activated. */
#ifndef QUANTKERNELS_GEMM_H
#define QUANTKERNELS_GEMM_H

#include "quantkernels/core.h"
#include "quantkernels/quantize.h"

#ifdef __cplusplus
extern "C" {
#endif

/* How finely a and b are scaled, which decides the instances that apply. */
typedef int32_t qk_gemm_quant_scale;
enum {
  QK_GEMM_NO_SCALE = 0,
  QK_GEMM_PERTENSOR = 1,  /* One scale per matrix */
  QK_GEMM_ROWWISE = 2,    /* Scales constant along K, such as one per row of a and of b */
  QK_GEMM_BLOCKSCALE = 3, /* Scales change along K, as in blocks {1, 128} by {128, 128} */
  QK_GEMM_GROUPWISE = 4   /* The same, with under 128 rows of b to a block, or a 4-bit b */
};

#define QK_GEMM_SCALE_BLOCK 128

/* Where b's gate and up rows lie, for out = activation(gate) * up, which has N / 2 columns. */
typedef int32_t qk_gate_layout;
enum {
  QK_GATE_NONE = 0,
  QK_GATE_FIRST = 1,      /* All gate rows, and then all up rows */
  QK_GATE_INTERLEAVED = 2 /* Even rows are gate, and odd rows are up */
};

typedef struct qk_gemm_args {
  size_t struct_size;
  qk_operand a;   /* [M, K], or [G, M, K] for a batch */
  qk_operand b;   /* [N, K], or [G, N, K] for one matrix per batch entry or group */
  qk_operand out; /* [M, N], or [G, M, N] for a batch. An 8-bit one may have scales. */
  qk_tensor bias; /* Optional [N] or [G, N]: out's type or fp32; for 8 bits fp32, fp16 or bf16 */
  /* Optional int32 or int64 [G + 1], MoE: a's rows from offset g up to offset g + 1 use b[g]. */
  qk_tensor group_offsets;
  /* Optional int32 or int64 [G], for a batch: entry g computes its first row_counts[g] rows. */
  qk_tensor row_counts;
  int32_t accumulate;       /* Adds to out instead of overwriting it. */
  int32_t fast_accumulate;  /* Skips FP8 accumulator promotion, and may exceed the error bounds. */
  int32_t batch_invariant;  /* Makes each row's bits independent of M and of the other rows. */
  int32_t allow_tf32;       /* Allows fp32 operands to be rounded to tf32. */
  qk_activation activation; /* Follows the bias. */
  qk_gate_layout gate;
  int32_t scales_given; /* Reads out's scales, instead of computing one for each block {1, 128}. */
  int32_t reserved;     /* Zero */
  /* Optional int32 or int64 [K] or [G, K], for a 16-bit a with an 8-bit or 4-bit b: b's column j
   * meets a's column k_order[j]. This is GPTQ's activation order. */
  qk_tensor k_order;
  /* Optional int32 or int64 [G + 1], for the experts' weight gradient: out is [G, M, N], and out[g]
   * sums over K from offset g up to offset g + 1. If scales change along K, each offset is K or a
   * multiple of QK_GEMM_SCALE_BLOCK. */
  qk_tensor k_offsets;
} qk_gemm_args;

QK_API qk_status qk_gemm(const qk_gemm_args* args, const qk_context* context);
QK_API qk_status qk_gemm_plan(const qk_gemm_args* args, const qk_context* context, qk_plan* plan);
QK_API qk_status qk_gemm_instances(const qk_gemm_args* args, const qk_context* context,
                                   qk_candidate_visitor visit, void* user_data);

#ifdef __cplusplus
}
#endif

#endif
