/* Mistakes that would give a wrong answer if they were accepted. Prints each one's refusal. */
#include <quantkernels/quantkernels.h>
#include <stdio.h>

#define TENSOR(dtype, ...)                                                                    \
  qk_dense_tensor(NULL, QK_DTYPE_##dtype, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), \
                  (int64_t[]){__VA_ARGS__})

static void report(const char* name, qk_status status) {
  /* A type that is not built is found only after the arguments have been accepted. */
  printf("%s\t%s\n", name, status == QK_OK || status == QK_NOT_BUILT ? "" : qk_last_error());
}

static qk_plan plan = {.struct_size = sizeof(plan)};

static void scales_that_heads_share(void) {
  const qk_append_kv_args good = {.struct_size = sizeof(good),
                                  .k = TENSOR(FP32, 5, 2, 64),
                                  .slots = TENSOR(INT64, 5),
                                  .k_cache = {.values = TENSOR(E4M3, 3, 4, 2, 64),
                                              .scales = TENSOR(FP32, 3, 4, 2, 1),
                                              .block = {1, 1, 1, 0}}};
  report("cache", qk_append_kv_plan(&good, NULL, &plan));

  qk_append_kv_args args = good;
  args.k_cache = (qk_operand){
      .values = good.k_cache.values, .scales = TENSOR(FP32, 3, 4, 1, 1), .block = {1, 1, 0, 0}};
  report("shared cache scales", qk_append_kv_plan(&args, NULL, &plan));
  args.token_scales_given = 1;
  report("given cache scales", qk_append_kv_plan(&args, NULL, &plan));

  args = good;
  args.q = TENSOR(FP32, 5, 4, 64);
  args.q_out = (qk_operand){
      .values = TENSOR(E4M3, 5, 4, 64), .scales = TENSOR(FP32, 5, 1, 1), .block = {1, 0, 0}};
  report("shared query scales", qk_append_kv_plan(&args, NULL, &plan));
}

static void fields_left_out(void) {
  qk_quantize_args cast = {.struct_size = sizeof(cast),
                           .input = TENSOR(FP32, 2, 4),
                           .output.values = TENSOR(E4M3, 2, 4)};
  const qk_context context = {.struct_size = sizeof(context), .stream = &cast};
  report("no device", qk_quantize_plan(&cast, &context, &plan));
  cast.input.rank = cast.output.values.rank = 0;
  report("no rank", qk_quantize_plan(&cast, NULL, &plan));

  const qk_quantize_heads_args heads = {.struct_size = sizeof(heads),
                                        .input = TENSOR(FP32, 1, 5, 2, 64),
                                        .output.values = TENSOR(E4M3, 1, 5, 2, 64),
                                        .scales_given = 1};
  report("no scales", qk_quantize_heads_plan(&heads, NULL, &plan));
}

int main(void) {
  scales_that_heads_share();
  fields_left_out();
  return 0;
}
