/* Reordering 4-bit weights into the layout that a device multiplies fastest, and back. */
#ifndef QUANTKERNELS_PREPACK_H
#define QUANTKERNELS_PREPACK_H

#include "quantkernels/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The order of the codes, in `extension->layout`. Only the plain one is the same in every release,
 * so store no other. An interleaved operand keeps its shape, its strides and its scales. Its K and
 * its other strides are multiples of 32, and its address of 16 bytes. */
typedef int32_t qk_layout;
enum { QK_LAYOUT_PLAIN = 0, QK_LAYOUT_INTERLEAVED = 1 };

/* The layout in which `device` multiplies these weights fastest, by activations of `a_type`. Like a
 * plan, it reads no tensor's data. */
QK_API qk_status qk_fastest_layout(const qk_operand* weights, qk_dtype a_type, qk_device device,
                                   qk_layout* layout);

typedef struct qk_prepack_args {
  size_t struct_size;
  qk_tensor input;  /* int4 or e2m1 codes, [N, K] or [G, N, K] */
  qk_tensor output; /* Of the same type and shape; it may be the input itself. */
  qk_layout input_layout;
  qk_layout output_layout; /* Not the input's */
} qk_prepack_args;

QK_API qk_status qk_prepack(const qk_prepack_args* args, const qk_context* context);
QK_API qk_status qk_prepack_plan(const qk_prepack_args* args, const qk_context* context,
                                 qk_plan* plan);
QK_API qk_status qk_prepack_instances(const qk_prepack_args* args, const qk_context* context,
                                      qk_candidate_visitor visit, void* user_data);

#ifdef __cplusplus
}
#endif

#endif
