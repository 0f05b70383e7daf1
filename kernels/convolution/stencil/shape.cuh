#pragma once

// The sizes for the depthwise kernels, shared by host and device. A tile is a block of outputs of
// one image, with the inputs that their strides step over.
struct StencilShape {
  unsigned channels;
  unsigned input_rows;
  unsigned input_columns;
  unsigned output_rows;
  unsigned output_columns;
  unsigned tiles_down;
  unsigned tiles_across;
  unsigned tiles;    // of all images
  unsigned workers;  // the threads that share one channel's tiles
};
