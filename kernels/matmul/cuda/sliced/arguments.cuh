#pragma once

// The arguments of slices.cu and product.cu, shared by host and device.

// The slices of 64 rows × 64 terms of an operand.
constexpr int kUnitBytes = 3 * 64 * 64 * 2;

// Strides count elements.
struct StridedMatrix {
  float* data;
  long long batch_stride;
  long long row_stride;
  long long column_stride;
};

// A, or B's transpose, so that each row holds the terms of one sum.
struct SlicedOperand {
  StridedMatrix matrix;
  char* units;     // [batch, bands, steps]
  int* is_beyond;  // likewise: whether a unit has an element that is too large for its slices
  int rows;
  int bands;  // of 64 rows, in whole tiles
  int batch;  // 1 if the whole batch shares it
};

struct SlicedProduct {
  SlicedOperand a;
  SlicedOperand b;
  StridedMatrix addend;  // null if there is none
  StridedMatrix out;
  float alpha;
  float beta;
  int terms;
  int steps;  // of 64 terms
  int batch;
  unsigned zero;  // which the compiler cannot know
};
