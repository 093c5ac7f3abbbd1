/* The C API on the CPU: quantises three tokens to FP8, and lets them attend to each other.
 *   cc minimal.c $(pkg-config --cflags --libs quantkernels) */
#include <quantkernels/quantkernels.h>
#include <stdio.h>
#include <stdlib.h>

enum { TOKENS = 3, HEAD_SIZE = 4 };

static void check(qk_status status) {
  if (status == QK_OK) return;
  fprintf(stderr, "%s\n", qk_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  const int64_t shape[] = {1, TOKENS, 1, HEAD_SIZE}; /* batch, tokens, heads, head size */
  const float x[TOKENS][HEAD_SIZE] = {{2, 0, 0, 1}, {0, 2, 0, 1}, {0, 0, 2, 1}};
  uint8_t values[TOKENS][HEAD_SIZE];
  float scale;
  float out[TOKENS][HEAD_SIZE];

  const qk_operand x8 = {.values = qk_dense_tensor(values, QK_DTYPE_E4M3, 4, shape),
                         .scales = qk_dense_tensor(&scale, QK_DTYPE_FP32, 0, NULL)};
  const qk_quantize_args quantize = {.struct_size = sizeof(quantize),
                                     .input = qk_dense_tensor(x, QK_DTYPE_FP32, 4, shape),
                                     .output = x8};
  const qk_attention_args attention = {.struct_size = sizeof(attention),
                                       .q = x8,
                                       .k = x8,
                                       .v = x8,
                                       .out.values = qk_dense_tensor(out, QK_DTYPE_FP32, 4, shape),
                                       .causal = 1};

  /* The library allocates nothing. Plans say how much scratch memory the calls need. */
  qk_plan first = {.struct_size = sizeof(first)};
  qk_plan second = {.struct_size = sizeof(second)};
  qk_context context = {.struct_size = sizeof(context)};
  check(qk_quantize_plan(&quantize, &context, &first));
  check(qk_attention_plan(&attention, &context, &second));
  context.workspace_bytes = first.workspace_bytes > second.workspace_bytes ? first.workspace_bytes
                                                                           : second.workspace_bytes;
  check(qk_allocate(context.device, context.workspace_bytes, &context.workspace));

  check(qk_quantize(&quantize, &context));
  check(qk_attention(&attention, &context));
  check(qk_free(context.device, context.workspace));

  printf("%s\n", second.instance);
  for (int token = 0; token < TOKENS; ++token) {
    printf("%.3f %.3f %.3f %.3f\n", out[token][0], out[token][1], out[token][2], out[token][3]);
  }
  return 0;
}
