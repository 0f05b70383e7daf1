#pragma once

// Shared by host and device. Counts and strides are in packs, and the result is contiguous.
struct RopeArguments {
  const void* inputs[3];    // x, cos and sin
  long long strides[3][3];  // of each input's leading dimensions; zero where it is broadcast
  void* result;
  unsigned count;       // in the first halves of all rows; below 2^31
  unsigned length;      // of half a row
  unsigned extents[2];  // of the second and the third dimension
};
