// Packs, runs and checks one layer: a 3x3 box filter over a 3x3 image, with padding. It is also valid C++.
//   cc -O2 -I generated examples/conv.c generated/portable/conv/q8_3x3_s1_int32.c -o conv && ./conv
// CMakeLists.txt builds it for other targets.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kgen.h"

#ifndef TARGET
#define TARGET portable
#endif
#define PASTE(target, function) kgen_conv_q8_3x3_s1_int32_##target##_##function
#define EXPAND(target, function) PASTE(target, function)
#define KERNEL(function) EXPAND(TARGET, function)

int main(void) {
  const int8_t weights[9] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
  const int8_t image[9] = {11, 11, 11, 11, 11, 11, 11, 11, 11};
  const int32_t expected[9] = {4, 6, 4, 6, 9, 6, 4, 6, 4};

  static kgen_conv_layer layer;  // what is not set stays zero
  layer.input_channels = layer.output_channels = layer.groups = 1;
  layer.layout = KGEN_NHWC;
  layer.weights = weights;
  layer.input.type = KGEN_INT8;
  layer.input.scale = 1.0f;
  layer.input.zero_point = 10;

  kgen_conv_shape shape;
  shape.batch = 1;
  shape.input_height = shape.input_width = shape.output_height = shape.output_width = 3;
  shape.pad_top = shape.pad_left = 1;

  void *packed = malloc(KERNEL(packed_size)(&layer));
  if (!packed || KERNEL(pack)(&layer, packed) != KGEN_OK) return EXIT_FAILURE;

  int32_t sums[9];
  void *workspace = malloc(KERNEL(workspace_size)(packed, &shape));
  const bool right = workspace && KERNEL(run)(packed, &shape, image, sums, workspace, 0, 1) == KGEN_OK &&
                     memcmp(sums, expected, sizeof sums) == 0;
  puts(right ? "right" : "wrong");
  free(workspace);
  free(packed);
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
