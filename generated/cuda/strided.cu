// Copies between a strided array and a dense one, for the Python ops.
#include "common/base.cuh"

KGEN_KERNEL kgen_strided_copy(const kgen_strided_arguments a) {
  const index_t index = thread_item(0, 1);
  if (index >= a.count) return;
  index_t rest = index;
  long long strided = 0;
#pragma unroll
  for (int axis = 0; axis < 8; axis++) {
    if (axis < a.axes) strided += (long long)take(rest, a.sizes[axis]) * a.strides[axis];
  }
  const long long dense = (long long)index * a.element_size;
  const char *from = (const char *)a.input + (a.input_is_strided ? strided : dense);
  char *to = (char *)a.output + (a.input_is_strided ? dense : strided);
  for (int byte = 0; byte < a.element_size; byte++) to[byte] = from[byte];
}
