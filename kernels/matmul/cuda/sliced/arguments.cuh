#pragma once

// The arguments of product.cu and parts.cu, shared by host and device.

#include "kernels/matmul/cuda/tiles/shape.cuh"

// Strides count elements.
struct StridedMatrix {
  float* at(int matrix, int row, int column) const {
    return data + (matrix * batch_stride) + (row * row_stride) + (column * column_stride);
  }

  float* data;
  long long batch_stride;
  long long row_stride;
  long long column_stride;
};

// out = alpha · sum + beta · addend. The rows of both are dense.
struct SlicedResult {
  StridedMatrix out;
  StridedMatrix addend;  // null if there is none
  float alpha;
  float beta;
};

struct SlicedProduct {
  TiledShape shape;
  StridedMatrix a;
  StridedMatrix b;
  SlicedResult result;
};

// A stays in fp32 in shared memory, in lines that are padded against bank conflicts.
constexpr int kStagesOfA = 2;
constexpr int kStageBytesOfA = kTileHeight * (kTileDepth + 8) * 4;
constexpr int kStagesOfB = 3;
constexpr int kSlices = 3;
