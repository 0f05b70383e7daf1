#pragma once

// Shared by host and device. Counts and strides are in packs, and the results are contiguous.
struct ActivationArguments {
  const void* inputs[3];  // x, the other matrix or the bias, and the incoming gradient
  long long row_strides[3];
  void* results[2];
  unsigned count;   // in a matrix; below 2^31
  unsigned length;  // of a row
};
