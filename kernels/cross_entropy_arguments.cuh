#pragma once

// What the forward pass of a fused cross-entropy notes about a row for the backward pass.
struct alignas(16) RowRecord {
  float max;
  float sum;            // of exp(logit - max)
  float label_weight;   // zero if the label is ignored
  float class_weights;  // their sum, where labels are smoothed
};

// The arguments of either pass, shared by host and device. Strides count elements.
struct CrossEntropyArguments {
  const void* logits;
  const long long* target;
  const void* weight;
  RowRecord* records;
  float* divisor;  // of a reduced loss: the total weight for a mean, else one
  long long rows;
  long long row_stride;
  long long target_stride;
  long long ignore_index;
  int columns;
  float on_label;  // 1 - smoothing
  float spread;    // smoothing / columns
};
