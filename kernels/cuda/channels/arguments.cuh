#pragma once

// What the batch and group norm kernels take, shared by host and device.

enum class Phase : int {
  kWhole,   // the three below in one launch, with the data staying on chip
  kSum,     // data -> partial sums
  kFinish,  // partial sums -> statistics and coefficients; a block or a warp to a channel
  kApply,   // data and coefficients -> output
};

// Of the deviations from an origin: forward, their sum and the sum of their squares;
// backward, the sum of the gradients and that of their products with them.
struct alignas(16) Sums {
  double first;
  double second;
};

// Whatever is absent or not asked for is null.
struct NormData {
  const void* x;
  const void* grad;
  const void* weight;
  const void* bias;
  const void* saved_mean;
  const void* saved_rstd;
  void* out;
  void* mean;
  void* rstd;
  void* running_mean;
  void* running_variance;
  void* grad_weight;
  void* grad_bias;
  Sums* sums;  // [splits, channels, parts]
  void* coefficients;
  double eps;
  double momentum;
};

struct NormShape {
  long long outer;
  long long channels;
  long long plane;
  double inverse_count;  // of the elements that share their statistics
  double unbiased;       // count / (count - 1)
  unsigned splits;
  unsigned parts;
  unsigned group_channels;
};

// Cuts a channel into `parts` tiles; for group norm, a channel is one plane. Lengths count packs.
struct PlaneTiling {
  long long gap;  // from the end of one plane to the channel's next
  unsigned channel_length;
  unsigned tile_length;
  unsigned multiplier;  // with the shift, divides by the length of a plane
  unsigned shift;
  int patience;  // how often a block looks for another's sums before it computes them itself
};

// columns.cu cuts [outer, channels × plane] into bands, and a band into tiles.
struct ColumnTiling {
  // The rows of a thread. The first pass has `splits` bands, which interleave.
  struct Pass {
    unsigned band_rows;  // from one band's first row to the next band's
    unsigned step_rows;  // from one of a thread's rows to its next
    unsigned depth;      // the most rows that it takes
  };

  unsigned tiles_per_band;
  unsigned lanes;   // the packs across a tile
  unsigned height;  // the rows that a block takes at once
  Pass sum;
  Pass apply;
};
