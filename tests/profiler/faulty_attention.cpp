// Preloaded into qk-profile, to give it wrong results to find: causal calls lose their mask, and
// calls that ask for the LSE write nothing.
#include <dlfcn.h>

#include "quantkernels/attention.h"

qk_status qk_attention(const qk_attention_args* args, const qk_context* context) {
  if (args->lse.dtype != QK_DTYPE_NONE) return QK_OK;
  qk_attention_args unmasked = *args;
  unmasked.causal = 0;
  const auto genuine = reinterpret_cast<decltype(&qk_attention)>(dlsym(RTLD_NEXT, "qk_attention"));
  return genuine(&unmasked, context);
}
