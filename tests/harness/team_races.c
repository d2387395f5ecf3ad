// Follows the team's source, for ThreadSanitizer: several callers, a changing thread count, and sleeping workers.
#include <stdio.h>

enum { CALLERS = 3, TURNS = 1500, COUNT = 64 };

// Adds one to each value, by way of the workspace. Its last part fails if it has parameters.
static kgen_status add_one(const void *parameters, void *const *buffers, void *workspace, size_t part, size_t parts) {
  int *scratch = workspace;
  for (size_t i = part; i < COUNT; i += parts) scratch[i] = ((const int *)buffers[0])[i] + 1;
  for (size_t i = part; i < COUNT; i += parts) ((int *)buffers[1])[i] = scratch[i];
  return parameters && part == parts - 1 ? KGEN_BAD_PART : KGEN_OK;
}

static void *call_often(void *wrong) {
  int values[3][COUNT] = {{0}};
  kgen_job *job = malloc(sizeof *job);
  for (int turn = 0; turn < TURNS; turn++) {
    const bool fails = turn % 11 == 0;
    *job = (kgen_job){
        .call = add_one, .parameters = fails ? "" : NULL, .workspace_size = sizeof values[0] + turn,
        .cold_parts = 1 + turn % 5, .warm_parts = 1 + turn % 5, .input_count = 1, .buffer_count = 2,
    };
    job->buffers[0] = job->buffers[1] = (kgen_extent){sizeof(int), COUNT};
    const kgen_job jobs[] = {*job, *job};
    const kgen_place places[] = {{1, 0}, {2, 0}, {2, 0}, {0, 0}};
    char *const bases[] = {(char *)values[0], (char *)values[1], (char *)values[2]};
    *(int *)wrong += kgen_launch(job, (void *[]){values[0], values[1]}) != (fails ? KGEN_BAD_PART : 0);
    const int before = values[0][turn % COUNT];
    if (!fails) {
      size_t failed;
      *(int *)wrong += kgen_launch_steps(jobs, 2, places, bases, NULL, &failed);
      *(int *)wrong += values[0][turn % COUNT] != before + 3;
    }
    if (turn % 50 == 0) kgen_set_threads(2 + turn % 3);
    if (turn % 7 == 0) nanosleep(&(struct timespec){.tv_nsec = 2 * AWAKE_NANOSECONDS}, NULL);
  }
  free(job);
  return NULL;
}

int main(void) {
  kgen_set_threads(4);
  pthread_t callers[CALLERS];
  int wrong[CALLERS] = {0}, total = 0;
  for (int i = 0; i < CALLERS; i++) pthread_create(&callers[i], NULL, call_often, &wrong[i]);
  for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL), total += wrong[i];
  printf("%d wrong, %zu workers\n", total, team.workers);
}
