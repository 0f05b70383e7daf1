// Sums along the rows. The output is [slab_parts, column_parts, rows].

#include "kernels/cuda/rows/row.cuh"
#include "kernels/sum/shapes.cuh"

extern "C" __global__ void __launch_bounds__(kBlock)
    sum_rows(const In* input, RowSumShape shape, SumOutput output) {
  const long long team = team_index();
  const int parts = shape.slab_parts * shape.column_parts;
  const bool has_work = team < shape.rows * parts;
  const int part = parts == 1 ? 0 : team / shape.rows;
  const long long index = team - part * shape.rows;

  float sum = 0;
  for (long long slab = part / shape.column_parts; has_work && slab < shape.slabs;
       slab += shape.slab_parts) {
    const long long offset = slab * shape.slab_stride + index * shape.row_stride;
    const Row row(input, offset, shape.columns);
    for (int tile = part % shape.column_parts; tile < row.tiles(); tile += shape.column_parts) {
      Tile<In> values;
      row.read(tile, input + offset, values);
      sum += row.sum(tile, [&](auto slot, int i, int) { return values[slot][i]; });
    }
  }
  sum = add_up<kThreads>(sum);
  if (has_work && team_lane() == 0) {
    output.put(team, sum);
  }
}
