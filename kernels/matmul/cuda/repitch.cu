// Copies a batch of matrices to another row pitch and alignment, and zero-fills what the target has
// beyond the source.
//
// Rows of an odd length start at every possible offset, which forces a plain copy to move one
// element at a time. Here each thread owns aligned 16-byte chunks of the target, loads the two
// aligned source chunks that cover one, and shifts them into place. The second load hits L1.
//
// The prelude defines Element and kChunksPerThread.

#include "kernels/cuda/ports.cuh"
#include "kernels/matmul/cuda/repitch_shape.cuh"

using Address = unsigned long long;

constexpr int kChunkBytes = 16;
constexpr int kWidth = kChunkBytes / sizeof(Element);

union Chunk {
  uint4 vector;
  Element elements[kWidth];
};

// Bytes [offset, offset + 16) of two chunks. Selects, because indexing would spill to memory.
uint4 shifted(uint4 low, uint4 high, unsigned offset) {
  unsigned w[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) {
    w[i] = (offset & 8) ? w[i + 2] : w[i];
  }
#pragma unroll
  for (int i = 0; i < 5; ++i) {
    w[i] = (offset & 4) ? w[i + 1] : w[i];
  }
  const unsigned bits = (offset & 3) * 8;
  return {__funnelshift_r(w[0], w[1], bits), __funnelshift_r(w[1], w[2], bits),
          __funnelshift_r(w[2], w[3], bits), __funnelshift_r(w[3], w[4], bits)};
}

// For chunks at either end of a row, and for sources whose rows are not dense.
Chunk gather(const Ports& ports, const Element* from, long long row, long long column,
             long long columns, long long stride) {
  Chunk chunk{};
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    if (const long long at = column + i; at >= 0 && at < columns) {
      Incoming<Element, 1> incoming;
      incoming.read(ports, from, row + at * stride);
      chunk.elements[i] = incoming.finish(ports, true).pack()[0];
    }
  }
  return chunk;
}

uint4 finished(const Ports& ports, Incoming<Element, kWidth>& incoming) {
  const Words<Element, kWidth> words = incoming.finish(ports, true);
  uint4 vector;
  memcpy(&vector, &words, sizeof(vector));
  return vector;
}

void store_within(Element* row, long long column, long long columns, const Chunk& chunk) {
  if (column >= 0 && column + kWidth <= columns) {
    *reinterpret_cast<uint4*>(row + column) = chunk.vector;
    return;
  }
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    if (column + i >= 0 && column + i < columns) {
      row[column + i] = chunk.elements[i];
    }
  }
}

// The source's row starts `row` elements after `from`.
void copy_tile(const Ports& ports, const Element* from, long long row, long long from_columns,
               long long from_stride, Element* to, long long to_columns, long long first_chunk) {
  const int lead = reinterpret_cast<Address>(to) % kChunkBytes / sizeof(Element);
  const unsigned offset = reinterpret_cast<Address>(from + row - lead) % kChunkBytes;
  const int before = offset / sizeof(Element);
  const auto column_of = [&](int i) { return (first_chunk + i * blockDim.x) * kWidth - lead; };
  const auto is_inside = [&](long long column) {
    const long long end = column - before + (offset == 0 ? kWidth : 2 * kWidth);
    return from_stride == 1 && column >= before && end <= from_columns;
  };

  // All loads are issued before the first use, to keep the memory system full.
  Incoming<Element, kWidth> low[kChunksPerThread] = {};
  Incoming<Element, kWidth> high[kChunksPerThread] = {};
#pragma unroll
  for (int i = 0; i < kChunksPerThread; ++i) {
    if (is_inside(column_of(i))) {
      low[i].read(ports, from, row + column_of(i) - before);
      if (offset != 0) {
        high[i].read(ports, from, row + column_of(i) - before + kWidth);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kChunksPerThread; ++i) {
    const long long column = column_of(i);
    if (column < to_columns) {
      store_within(
          to, column, to_columns,
          is_inside(column)
              ? Chunk{shifted(finished(ports, low[i]),
                              !kHasOpsBefore || offset != 0 ? finished(ports, high[i]) : uint4{},
                              offset)}
              : gather(ports, from, row, column, from_columns, from_stride));
    }
  }
}

// blockDim.x threads share a row, and a block takes one tile of blockDim.y rows.
extern "C" __global__ void __launch_bounds__(256)
    repitch(const Element* __restrict__ from, Element* __restrict__ to, RepitchShape shape,
            const __grid_constant__ Ports ports) {
  const long long row = 1LL * (blockIdx.x / shape.tiles_per_row) * blockDim.y + threadIdx.y;
  const long long first_chunk =
      1LL * (blockIdx.x % shape.tiles_per_row) * blockDim.x * kChunksPerThread + threadIdx.x;
  if (row >= shape.to_rows) {
    return;
  }
  for (long long matrix = blockIdx.y; matrix < shape.batch; matrix += gridDim.y) {
    copy_tile(ports, from, matrix * shape.from_batch_stride + row * shape.from_row_stride,
              row < shape.from_rows ? shape.from_columns : 0, shape.from_column_stride,
              to + matrix * shape.to_batch_stride + row * shape.to_row_stride, shape.to_columns,
              first_chunk);
  }
}
