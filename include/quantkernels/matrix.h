/* The shapes and types of a processor's matrix (MMA) instructions. */
#ifndef QUANTKERNELS_MATRIX_H
#define QUANTKERNELS_MATRIX_H

#include "quantkernels/core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t qk_matrix_type;
enum {
  QK_MATRIX_TYPE_BF16 = 1,
  QK_MATRIX_TYPE_FP16 = 2,
  QK_MATRIX_TYPE_TF32 = 3,
  QK_MATRIX_TYPE_FP32 = 4,
  QK_MATRIX_TYPE_FP64 = 5,
  QK_MATRIX_TYPE_SINT8 = 6,
  QK_MATRIX_TYPE_SINT16 = 7,
  QK_MATRIX_TYPE_SINT32 = 8,
  QK_MATRIX_TYPE_SINT64 = 9,
  QK_MATRIX_TYPE_UINT8 = 10,
  QK_MATRIX_TYPE_UINT16 = 11,
  QK_MATRIX_TYPE_UINT32 = 12,
  QK_MATRIX_TYPE_UINT64 = 13,
  QK_MATRIX_TYPE_E4M3 = 14,
  QK_MATRIX_TYPE_E5M2 = 15,
  QK_MATRIX_TYPE_E4M3FNUZ = 16,
  QK_MATRIX_TYPE_E5M2FNUZ = 17,
  QK_MATRIX_TYPE_HIF8 = 18,
  QK_MATRIX_TYPE_SINT4 = 19,
  QK_MATRIX_TYPE_UINT4 = 20,
  QK_MATRIX_TYPE_E2M1 = 21,
  QK_MATRIX_TYPE_E8M0 = 22
};

/* "matrix_type::bf16", or "unknown" for a value that names no type. Lives as long as the library.
 */
QK_API const char* qk_matrix_type_name(qk_matrix_type type);

/* D = A x B + C, where A is M x K and B is K x N. For each dimension, a maximum that is not 0
 * allows any size from 1 up to it; otherwise the size is exact. The struct lives until the visitor
 * returns, and its strings as long as the library. */
typedef struct qk_matrix_combination {
  size_t struct_size;
  size_t max_msize;
  size_t max_nsize;
  size_t max_ksize;
  size_t msize;
  size_t nsize;
  size_t ksize;
  qk_matrix_type atype;
  qk_matrix_type btype;
  qk_matrix_type ctype;
  qk_matrix_type dtype;
  const char* target;      /* "gfx942" */
  const char* instruction; /* "v_mfma_f32_16x16x16_bf16" */
  const char*
      used_by; /* Operations with instances in this build that issue it, separated by ';'. */
  /* A block-scaled instruction takes a scale for each scale_block of K, in each row of A and each
   * column of B. Both are 0 for any other. */
  uint32_t scale_block;
  qk_matrix_type scale_type;
} qk_matrix_combination;

/* Receives each row. Among rows of the same types, the unscaled come first. Among those of the same
 * scales, the largest shape does. */
typedef void (*qk_matrix_visitor)(const qk_matrix_combination* combination, void* user_data);

/* The rows of a target such as "sm_90", "gfx942" or "amx", whatever this build or machine has.
 * A target without matrix units has none. */
QK_API qk_status qk_target_matrix_combinations(const char* target, qk_matrix_visitor visit,
                                               void* user_data);

QK_API qk_status qk_device_matrix_combinations(qk_device device, qk_matrix_visitor visit,
                                               void* user_data);

#ifdef __cplusplus
}
#endif

#endif
