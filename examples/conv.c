// Packs, runs and checks one layer: a 3x3 box filter over a 3x3 image, with padding.
//   cc -O2 -I generated examples/conv.c generated/portable/conv/q8_3x3_s1_int32.c -o conv && ./conv
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kgen.h"

int main(void) {
  const int8_t weights[9] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
  const int8_t image[9] = {11, 11, 11, 11, 11, 11, 11, 11, 11};
  const int32_t expected[9] = {4, 6, 4, 6, 9, 6, 4, 6, 4};
  const kgen_conv_layer layer = {
      .input_channels = 1,
      .output_channels = 1,
      .groups = 1,
      .layout = KGEN_NHWC,
      .weights = weights,
      .input = {.type = KGEN_INT8, .scale = 1.0f, .zero_point = 10},
  };
  const kgen_conv_shape shape = {
      .batch = 1,
      .input_height = 3, .input_width = 3,
      .output_height = 3, .output_width = 3,
      .pad_top = 1, .pad_left = 1,
  };

  void *packed = malloc(kgen_conv_q8_3x3_s1_int32_portable_packed_size(&layer));
  if (!packed || kgen_conv_q8_3x3_s1_int32_portable_pack(&layer, packed) != KGEN_OK) return EXIT_FAILURE;

  int32_t sums[9];
  void *workspace = malloc(kgen_conv_q8_3x3_s1_int32_portable_workspace_size(packed, &shape));
  const bool right = workspace &&
                     kgen_conv_q8_3x3_s1_int32_portable_run(packed, &shape, image, sums, workspace, 0, 1) == KGEN_OK &&
                     memcmp(sums, expected, sizeof sums) == 0;
  puts(right ? "right" : "wrong");
  free(workspace);
  free(packed);
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
