/* The time from a fresh process to its first result. It is C, so that the C++ and OpenMP runtimes
 * are loaded with the library and counted. */
#define _DEFAULT_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "quantkernels/quantkernels.h"

enum { processes = 21, tensor_bytes = 4096 };
enum { load, driver, first_call, without_driver, stages };

#define FROM(library, function) ((__typeof__(&(function)))dlsym(library, #function))

/* Milliseconds since the previous lap. */
static double lap(void) {
  static struct timespec last;
  const struct timespec before = last;
  clock_gettime(CLOCK_MONOTONIC, &last);
  return 1e3 * (double)(last.tv_sec - before.tv_sec) +
         1e-6 * (double)(last.tv_nsec - before.tv_nsec);
}

static void fail(const char* message) {
  fprintf(stderr, "%s\n", message);
  _exit(1);
}

static void check(void* library, qk_status status) {
  if (status != QK_OK) fail(FROM(library, qk_last_error)());
}

static void time_one_process(double (*times)[processes], int process) {
  lap();
  void* library = dlopen("libquantkernels.so.0", RTLD_NOW);
  if (library == NULL) fail(dlerror());
  times[load][process] = lap();

  /* On a GPU these start the driver and make its context. */
  const qk_context context = {.struct_size = sizeof(context),
                              .device = FROM(library, qk_best_device)()};
  static const char zeros[tensor_bytes];
  void* memory = NULL;
  check(library, FROM(library, qk_allocate)(context.device, 2 * (size_t)tensor_bytes, &memory));
  check(library, FROM(library, qk_copy)(memory, zeros, tensor_bytes, &context));
  times[driver][process] = lap();

  const int64_t shape[] = {1, 4, 1, 128};
  qk_attention_args args = {.struct_size = sizeof(args)};
  args.q.values = args.k.values = args.v.values = qk_dense_tensor(memory, QK_DTYPE_E4M3, 4, shape);
  args.out.values = qk_dense_tensor((char*)memory + tensor_bytes, QK_DTYPE_FP32, 4, shape);
  qk_plan plan = {.struct_size = sizeof(plan)};
  qk_context call = context;
  check(library, FROM(library, qk_attention_plan)(&args, &call, &plan));
  check(library, FROM(library, qk_allocate)(call.device, plan.workspace_bytes, &call.workspace));
  call.workspace_bytes = plan.workspace_bytes;
  check(library, FROM(library, qk_attention)(&args, &call));
  check(library, FROM(library, qk_synchronize)(&call));
  times[first_call][process] = lap();
  times[without_driver][process] = times[load][process] + times[first_call][process];
  if (process == 0) dprintf(STDOUT_FILENO, "%s, in %d processes\n", plan.instance, processes);
}

static int ascending(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

int main(void) {
  double (*times)[processes] = mmap(NULL, sizeof(double[stages][processes]), PROT_READ | PROT_WRITE,
                                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (times == MAP_FAILED) fail("there is no memory for the times");
  for (int process = 0; process < processes; ++process) {
    if (fork() == 0) {
      time_one_process(times, process);
      _exit(0);
    }
    int status = 0;
    if (wait(&status) < 0 || status != 0) return 1;
  }

  const char* const names[stages] = {"Loading the library", "Starting the device",
                                     "The first call, to its end", "Loading and the first call"};
  printf("%-28s %8s %8s\n", "ms", "median", "longest");
  for (int stage = 0; stage < stages; ++stage) {
    qsort(times[stage], processes, sizeof(double), ascending);
    printf("%-28s %8.2f %8.2f\n", names[stage], times[stage][processes / 2],
           times[stage][processes - 1]);
  }
}
