#pragma once

// The arguments of product.cu, shared by host and device.

#include "kernels/matmul/cuda/tiles/shape.cuh"

// What cuTensorMapEncodeTiled writes.
struct alignas(128) TensorMap {
  unsigned long long words[16];
};

// Each map has three dimensions: along a line, across the lines, and the matrix. Where the groups
// divide the lines, the last two are instead the line within a *window*, and the line at which that
// window lies. Both have the lines' stride. The copy engine leaves out what a box has outside its
// window, so that a group can end anywhere.
struct GroupedProduct {
  TensorMap a;
  TensorMap b;
  TensorMap out;
  TiledShape shape;
};

// A warp stores boxes of this many rows and 64 columns.
constexpr int kRowsOfBox = 16;
constexpr int kBoxBytes = kRowsOfBox * 64 * 2;
constexpr int kStoringWarps = kTileHeight / kRowsOfBox;
