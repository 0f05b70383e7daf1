#pragma once

// The arguments of the sum kernels, shared by host and device. Strides count elements.

// columns.cu adds up the rows of each of some matrices, in `parts` interleaved parts.
struct ColumnSumShape {
  long long matrix_stride;
  long long rows;
  long long row_stride;
  long long columns;
  long long tail;  // the elements of one more, incomplete row
  unsigned parts;
  unsigned strips;  // blocks side by side
  unsigned lanes;   // threads side by side in a block, a power of two
};

// rows.cu adds up each row, together with the same row of every other slab.
struct RowSumShape {
  long long slabs;
  long long slab_stride;
  long long rows;
  long long row_stride;
  int columns;
  int slab_parts;
  int column_parts;
};

// Where the sums go: as they are to `partial` if there is one, else divided to `result`.
struct SumOutput {
  static constexpr int kMostDims = 4;

  struct Dimension {
    unsigned size;
    unsigned stride;
  };

  float* partial;
  void* result;
  float divisor;
  // The sums are counted in the order of the input's memory. Where the result has another, these
  // are its dimensions in the input's, the innermost first.
  int rank;
  Dimension dims[kMostDims];

#ifdef __CUDACC_RTC__
  unsigned place(unsigned index) const {
    unsigned offset = 0;
#pragma unroll
    for (int dim = 0; dim < kMostDims; ++dim) {
      if (dim < rank) {
        offset += index % dims[dim].size * dims[dim].stride;
        index /= dims[dim].size;
      }
    }
    return offset;
  }

  void put(long long index, float sum) const {
    if (partial != nullptr) {
      partial[index] = sum;
    } else {
      static_cast<Out*>(result)[rank == 0 ? index : place(index)] = from_float<Out>(sum / divisor);
    }
  }
#endif
};
