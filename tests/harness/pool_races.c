// Follows the pool's source, for ThreadSanitizer: several callers, a changing thread count, and sleeping workers.
#include <stdio.h>

enum { CALLERS = 3, TURNS = 1500, COUNT = 64 };

// Adds one to each value, by way of the workspace. Its last part fails if `packed` is set.
static int add_one(const void *packed, const void *shape, const void *input, void *output, void *workspace,
                   size_t part, size_t parts) {
  (void)shape;
  int *scratch = workspace;
  for (size_t i = part; i < COUNT; i += parts) scratch[i] = ((const int *)input)[i] + 1;
  for (size_t i = part; i < COUNT; i += parts) ((int *)output)[i] = scratch[i];
  return packed && part == parts - 1 ? 7 : 0;
}

static void *call_often(void *wrong) {
  int values[3][COUNT] = {{0}};
  for (int turn = 0; turn < TURNS; turn++) {
    const bool fails = turn % 11 == 0;
    const kgen_job job = {
        .run_layer = add_one, .packed = fails ? "" : NULL, .max_parts = 1 + turn % 5,
        .input_size = sizeof values[0], .output_size = sizeof values[0], .workspace_size = sizeof values[0] + turn,
        .input_alignment = 1, .output_alignment = 1,
    };
    const kgen_step steps[] = {{&job, .bases = {1, 1, 2}}, {&job, .bases = {2, 2, 0}}};
    char *const bases[] = {(char *)values[0], (char *)values[1], (char *)values[2]};
    *(int *)wrong += kgen_launch(&job, values[0], values[1]) != (fails ? 7 : 0);
    const int before = values[0][turn % COUNT];
    if (!fails) *(int *)wrong += kgen_launch_steps(steps, 2, bases, NULL) || values[0][turn % COUNT] != before + 3;
    if (turn % 50 == 0) kgen_set_threads(2 + turn % 3);
    if (turn % 7 == 0) nanosleep(&(struct timespec){.tv_nsec = 2 * AWAKE_NANOSECONDS}, NULL);
  }
  return NULL;
}

int main(void) {
  kgen_set_threads(4);
  pthread_t callers[CALLERS];
  int wrong[CALLERS] = {0}, total = 0;
  for (int i = 0; i < CALLERS; i++) pthread_create(&callers[i], NULL, call_often, &wrong[i]);
  for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL), total += wrong[i];
  printf("%d wrong, %zu workers\n", total, pool.workers);
}
