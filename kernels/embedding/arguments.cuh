#pragma once

// The arguments of the kernels of backward.cu and sort.cu, shared by host and device.
struct EmbeddingArguments {
  const void* cotangent;
  int* sorted;        // the indices, ascending
  long long* tokens;  // where each of them came from
  int* starts;        // for each row and one more, its first place in `sorted`
  float* run_sums;    // for each run that has a single index
  void* gradient;
  int places;
  int rows;
  int columns;
  int padding_row;
  int rows_per_thread;
};
