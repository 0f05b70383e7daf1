#pragma once

// The arguments of repitch.cu, shared by host and device. Strides count elements.
struct RepitchShape {
  long long batch;
  long long from_rows;
  long long from_columns;
  long long from_batch_stride;
  long long from_row_stride;
  long long from_column_stride;
  long long to_rows;
  long long to_columns;
  long long to_batch_stride;
  long long to_row_stride;
  unsigned tiles_per_row;
};
