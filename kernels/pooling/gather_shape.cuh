#pragma once

// The sizes for gather.cu, shared by host and device. Tensors are [images, rows, columns,
// channels]; in NCHW each channel counts as an image.
struct GatherShape {
  unsigned patches;
  unsigned channels;
  unsigned rows;
  unsigned columns;
  unsigned window_rows;
  unsigned window_columns;
};
