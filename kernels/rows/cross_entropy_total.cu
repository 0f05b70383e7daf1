// The sum or mean of the rows' losses, by one block and in a fixed order.

#include "kernels/cross_entropy_arguments.cuh"

extern "C" __global__ void __launch_bounds__(kBlock)
    cross_entropy_total(CrossEntropyArguments arguments, const float* losses, bool is_mean,
                        Loss* loss) {
  double total = 0;
  double total_weight = 0;
#pragma unroll 8
  for (long long row = threadIdx.x; row < arguments.rows; row += kBlock) {
    total += losses[row];
    total_weight += arguments.records[row].label_weight;
  }
  const auto add = [](double a, double b) { return a + b; };
  total = reduce<kBlock>(total, add);
  const double divisor = is_mean ? reduce<kBlock>(total_weight, add) : 1;
  if (threadIdx.x == 0) {
    *arguments.divisor = divisor;
    *loss = from_float<Loss>(total / divisor);
  }
}
