// The baseline of the int8 kernels: one thread for each pixel and four channels, tap by tap.
struct plain_arguments {
  const char4 *input;  // NHWC
  char4 *output;
  const char4 *weights;  // [row][column][channel]
  const int4 *bias;
  const float4 *scales;
  int batch, side, quads, filter;
};

static __device__ signed char requantize(int sum, float scale) {
  return (signed char)(min(max(__float2int_rn(sum * scale), 0), 255) - 128);
}

extern "C" __global__ void plain_depthwise(const plain_arguments a) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= a.batch * a.side * a.side * a.quads) return;
  const int quad = index % a.quads, x = index / a.quads % a.side, y = index / a.quads / a.side % a.side;
  int4 sum = a.bias[quad];
  for (int row = 0; row < a.filter; row++) {
    for (int column = 0; column < a.filter; column++) {
      const int down = row - a.filter / 2, right = column - a.filter / 2;
      if (y + down < 0 || y + down >= a.side || x + right < 0 || x + right >= a.side) continue;
      const char4 v = a.input[index + (down * a.side + right) * a.quads];
      const char4 w = a.weights[(row * a.filter + column) * a.quads + quad];
      sum.x += v.x * w.x, sum.y += v.y * w.y, sum.z += v.z * w.z, sum.w += v.w * w.w;
    }
  }
  const float4 scale = a.scales[quad];
  a.output[index] = {requantize(sum.x, scale.x), requantize(sum.y, scale.y), requantize(sum.z, scale.z), requantize(sum.w, scale.w)};
}
