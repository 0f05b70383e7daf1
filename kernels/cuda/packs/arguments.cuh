#pragma once

// What a PackGrid passes to its kernel, shared by host and device. Counts and strides are in packs,
// and the results are contiguous. A tensor counts as having four dimensions, the first ones of
// extent one if it has fewer.
struct PackArguments {
  const void* inputs[3];    // null if absent
  long long strides[3][3];  // of each input's leading dimensions; zero where it is broadcast
  void* results[2];
  unsigned count;       // in the grid; below 2^31
  unsigned length;      // of a row of the grid
  unsigned extents[2];  // of the second and the third dimension
};
