/* A mixture-of-experts (MoE) layer: choosing each token's experts, and running them. */
#ifndef QUANTKERNELS_MOE_H
#define QUANTKERNELS_MOE_H

#include "quantkernels/core.h"
#include "quantkernels/gemm.h"

#ifdef __cplusplus
extern "C" {
#endif

#define QK_MAX_EXPERTS 1024
#define QK_MAX_EXPERT_GROUPS 32
/* An id that adds nothing, as for an expert that another rank holds. */
#define QK_NO_EXPERT (-1)

/* How a router's logits become scores. */
typedef int32_t qk_scoring;
enum { QK_SCORING_SOFTMAX = 0, QK_SCORING_SIGMOID = 1 };

/* Each token's top k experts by score, best first. Ties go to the lower id. */
typedef struct qk_route_args {
  size_t struct_size;
  qk_tensor logits;         /* [tokens, E]; fp32, fp16 or bf16 */
  qk_tensor expert_ids;     /* [tokens, k]; int32 or int64 */
  qk_tensor expert_weights; /* [tokens, k]; fp32, fp16 or bf16. The chosen experts' scores */
  qk_scoring scoring;
  int32_t renormalize; /* Divides a token's weights by their sum. */
  qk_tensor bias;      /* Optional [E]: added to the scores for the choice, but not the weights */
  /* DeepSeek's routing, or 0: the experts lie in this many equal groups, and only those in a
   * token's best `top_groups` are chosen. A group counts as its best expert, or with a bias as the
   * sum of its best two. */
  int64_t groups;
  int64_t top_groups;
  float scale;      /* Multiplies the weights last; 0 is 1. */
  int32_t reserved; /* Zero */
} qk_route_args;

QK_API qk_status qk_route(const qk_route_args* args, const qk_context* context);
QK_API qk_status qk_route_plan(const qk_route_args* args, const qk_context* context, qk_plan* plan);
QK_API qk_status qk_route_instances(const qk_route_args* args, const qk_context* context,
                                    qk_candidate_visitor visit, void* user_data);

/* out[t] = sum over j, in order, of expert_weights[t, j] * down[e] * activation(gate_up[e] * x[t]),
 * with e = expert_ids[t, j]. The weights are whatever qk_gemm takes as b under x. An 8-bit x has
 * the intermediate quantised to its type, in blocks of 1 x 128. Every call needs workspace. */
typedef struct qk_moe_args {
  size_t struct_size;
  qk_operand x;             /* [tokens, H] */
  qk_operand gate_up;       /* [E, 2 I, H], or [E, I, H] without a gate */
  qk_operand down;          /* [E, H, I] */
  qk_tensor expert_ids;     /* [tokens, k]; int32 or int64, below E, or QK_NO_EXPERT */
  qk_tensor expert_weights; /* [tokens, k]; fp32, fp16 or bf16 */
  qk_tensor out;            /* [tokens, H]; fp32, fp16 or bf16 */
  qk_activation activation;
  qk_gate_layout gate;
  /* Optional [E, 2 I] and [E, H]: fp32, or x's type, or for an 8-bit x out's type */
  qk_tensor gate_up_bias;
  qk_tensor down_bias;
  int32_t fast_accumulate; /* As in qk_gemm */
  int32_t batch_invariant; /* Makes each token's bits independent of the other tokens. */
  /* For an 8-bit x: the order of down's Hadamard rotation, which the intermediate then gets; or 0
   */
  int64_t hadamard;
  qk_tensor gate_up_k_order; /* Optional [E, H] and [E, I], as qk_gemm's k_order */
  qk_tensor down_k_order;
} qk_moe_args;

QK_API qk_status qk_moe(const qk_moe_args* args, const qk_context* context);
QK_API qk_status qk_moe_plan(const qk_moe_args* args, const qk_context* context, qk_plan* plan);
QK_API qk_status qk_moe_instances(const qk_moe_args* args, const qk_context* context,
                                  qk_candidate_visitor visit, void* user_data);

#ifdef __cplusplus
}
#endif

#endif
