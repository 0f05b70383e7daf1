#include "kernels/matmul/cuda/repitch.h"

#include <algorithm>

#include "kernels/common/integer_math.h"
#include "kernels/cuda/prelude.h"

namespace simmer::kernels {
namespace {

constexpr std::int64_t kThreads = 256;
constexpr std::int64_t kChunksPerThread = 4;
constexpr std::int64_t kMostBlocksAlongY = 65535;

}  // namespace

KernelSource Repitch::source(at::ScalarType dtype) {
  Prelude prelude;
  prelude.type("Element", dtype).constant("kChunksPerThread", kChunksPerThread);
  return {"repitch", prelude.text(), embedded("kernels/matmul/cuda/repitch.cu")};
}

Repitch::Repitch(const Kernel& kernel, std::int64_t element_size, std::int64_t batch, Matrix from,
                 Matrix to)
    : kernel_(kernel) {
  if (!to.is_row_major()) {
    from = from.transposed();
    to = to.transposed();
  }
  // A row that starts within a chunk may reach into one more.
  const std::int64_t chunks = ceil_div(to.columns * element_size, kFullAlignment) +
                              (to.line_alignment(element_size) == kFullAlignment ? 0 : 1);
  const std::int64_t lanes = std::min(bit_ceil(ceil_div(chunks, kChunksPerThread)), kThreads);
  const std::int64_t rows_per_block = kThreads / lanes;
  const std::int64_t tiles_per_row = ceil_div(chunks, lanes * kChunksPerThread);

  shape_ = {.batch = batch,
            .from_rows = from.rows,
            .from_columns = from.columns,
            .from_batch_stride = from.batch_stride,
            .from_row_stride = from.row_stride,
            .from_column_stride = from.column_stride,
            .to_rows = to.rows,
            .to_columns = to.columns,
            .to_batch_stride = to.batch_stride,
            .to_row_stride = to.row_stride,
            .tiles_per_row = static_cast<unsigned>(tiles_per_row)};
  geometry_ = {.grid = dim3(ceil_div(to.rows, rows_per_block) * tiles_per_row,
                            std::min(batch, kMostBlocksAlongY)),
               .block = dim3(lanes, rows_per_block)};
}

}  // namespace simmer::kernels
