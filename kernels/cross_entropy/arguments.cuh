#pragma once

// What the forward pass of a fused cross-entropy notes about a row for the backward pass.
struct alignas(16) RowRecord {
  float max;            // of the saved values; zero if they are log-probabilities
  float sum;            // of exp(value - max)
  float label_weight;   // zero if the label is ignored
  float class_weights;  // their sum, where labels are smoothed
};

// The two parts of a row's loss. Stock sums each over the rows by itself, and overflows there.
struct alignas(8) RowTerms {
  float of_label;    // -weight * log-probability
  float of_classes;  // the sum of that over all classes, where labels are smoothed
};

// The arguments of either pass, shared by host and device. Strides count elements.
struct CrossEntropyArguments {
  const void* logits;  // backward, what was saved in their place, with contiguous rows
  const long long* target;
  const void* weight;
  RowRecord* records;
  float* total_weight;  // of the labels; zero unless the loss is reduced
  long long rows;
  long long row_stride;
  long long target_stride;
  long long ignore_index;
  int columns;
  float on_label;  // 1 - smoothing
  float spread;    // smoothing / columns
  bool is_wide;    // log-probabilities overflow as fp32 does, not as the logits' dtype
};

// Where the forward pass saves contiguous rows for the backward pass. At most one is not null.
struct CrossEntropySaves {
  void* copy;  // rows whose label is ignored may stay unwritten
  void* log_probabilities;
};
