// Adds the parts of a product whose terms were divided among blocks, in a fixed order.

#include "kernels/matmul/cuda/sliced/arguments.cuh"

extern "C" __global__ void add_parts(const float* parts, TiledShape shape, SlicedResult result) {
  const int results = shape.rows * shape.columns;
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < results) {
    double sum = 0;
#pragma unroll 4
    for (int part = 0; part < shape.groups; ++part) {
      sum += parts[part * results + index];
    }
    const int row = index / shape.columns;
    const int column = index % shape.columns;
    const auto& [out, addend, alpha, beta] = result;
    *out.at(0, row, column) =
        alpha * sum + (addend.data == nullptr ? 0 : beta * *addend.at(0, row, column));
  }
}
