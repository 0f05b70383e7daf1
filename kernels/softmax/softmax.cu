// Softmax, or log-softmax if kLog, and its gradient. A team of threads holds a row in registers.
// A row of one tile (kResident) is read once; a wider one twice.

#ifdef __CUDACC_RTC__

#include "kernels/cuda/rows/exponentials.cuh"

#ifdef ENTRY_softmax_forward
extern "C" __global__ void __launch_bounds__(kBlock)
    softmax_forward(const In* input, Out* output, long long rows, int columns,
                    const __grid_constant__ Ports ports) {
  const long long offset = team_index() * columns;
  const Row row(output, offset, team_index() < rows ? columns : 0);
  const int tiles = kResident ? 1 : row.tiles();

  Tile<In> values;
  Exponentials exponentials;
  for (int tile = 0; tile < tiles; ++tile) {
    row.read(tile, ports, input, offset, values, true);
    exponentials.add(row, tile, values);
  }
  exponentials.merge<kThreads>();
  struct Plain {  // shared memory takes no type with initialisers
    Sum sum;
    float max;
  };
  const Plain of_block = exchange_in_cluster(Plain{exponentials.sum, exponentials.max});
  exponentials = {of_block.max, of_block.sum};
  exponentials.merge<kCluster>();

  const float max = exponentials.max;
  const float sum = exponentials.sum;
  const float log_sum = logf(sum);
  const float inverse = 1 / sum;
  const float inverse_rest = inverse * static_cast<float>(1 - exponentials.sum * inverse);
  // From the end, which is the most likely to be still in the cache.
  for (int tile = tiles - 1; tile >= 0; --tile) {
    if (tile != tiles - 1) {
      row.read(tile, ports, input, offset, values, false);
    }
    row.fill(tile, ports, output, offset, [&](auto slot, int i, int) {
      const float shifted = values[slot][i] - max;
      if constexpr (kLog) {
        return shifted - log_sum;
      } else {
        const float power = exponential(shifted);
        return kPrecise ? fmaf(power, inverse, power * inverse_rest) : power * inverse;
      }
    });
  }
  leave_cluster();
}
#endif

#ifdef ENTRY_softmax_backward
// y * (g - sum(g * y)), or if kLog g - exp(y) * sum(g).
extern "C" __global__ void __launch_bounds__(kBlock)
    softmax_backward(const In* cotangent, const In* result, Out* gradient, long long rows,
                     int columns, const __grid_constant__ Ports ports) {
  const long long offset = team_index() * columns;
  const Row row(gradient, offset, team_index() < rows ? columns : 0);
  const int tiles = kResident ? 1 : row.tiles();
  constexpr bool kSumReadsResult = !kLog || kResident;

  Tile<In> g;
  Tile<In> y;
  Sum own = 0;
  for (int tile = 0; tile < tiles; ++tile) {
    if constexpr (kSumReadsResult) {
      row.read(tile, result + offset, y);
    }
    row.read(tile, ports, cotangent, offset, g, true);
    own += row.sum(
        tile, [&](auto slot, int i, int) { return kLog ? g[slot][i] : g[slot][i] * y[slot][i]; });
  }
  const float sum = add_up<kCluster>(exchange_in_cluster(add_up<kThreads>(own)));

  // From the end, which is the most likely to be still in the cache.
  for (int tile = tiles - 1; tile >= 0; --tile) {
    if constexpr (!kResident) {
      row.read(tile, result + offset, y);
      row.read(tile, ports, cotangent, offset, g, false);
    }
    // Multiplied out, so that an infinite cotangent gives NaN and infinity where stock has them.
    row.fill(tile, ports, gradient, offset, [&](auto slot, int i, int) {
      return kLog ? fmaf(-exponential(y[slot][i]), sum, g[slot][i])
                  : fmaf(-y[slot][i], sum, g[slot][i] * y[slot][i]);
    });
  }
  leave_cluster();
}
#endif

#else

#include "kernels/cuda/rows/row_map.h"

namespace simmer::kernels::softmax {
namespace {

class Tiled final : public RowMap {
 public:
  Tiled() : RowMap(__FILE__, {.name = "tiled", .compiles = true, .anchors = true}) {}

 private:
  /// The backward ops take the cotangent and the forward op's result.
  static bool is_backward(const Case& c) { return c.inputs.size() == 2; }

  at::ScalarType result_dtype(const Case& c) const override {
    const bool half_to_float = c.attributes[0] != 0;
    if (!half_to_float) {
      return c.inputs[0].dtype;
    }
    return is_backward(c) ? at::kHalf : at::kFloat;
  }

  KernelSource source(const Case& c, Prelude prelude) const override {
    prelude.constant("kLog", c.op->name().starts_with("log_"))
        .constant("kPrecise", result_dtype(c) == at::kFloat);
    return {is_backward(c) ? "softmax_backward" : "softmax_forward", prelude.text(),
            embedded(__FILE__)};
  }
};

const Registered<Tiled> kRegistered({"softmax", "log_softmax", "softmax_backward",
                                     "log_softmax_backward"});

}  // namespace
}  // namespace simmer::kernels::softmax

#endif
