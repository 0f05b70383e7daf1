// The sum or mean of the rows' losses, by one block and in a fixed order.

#include "kernels/cross_entropy/arguments.cuh"

// Infinite where stock's sum, which is in fp32, overflows.
inline double in_range(double sum) {
  const float rounded = sum;
  return isinf(rounded) ? rounded : sum;
}

extern "C" __global__ void __launch_bounds__(kBlock)
    cross_entropy_total(CrossEntropyArguments arguments, const RowTerms* terms, bool is_mean,
                        Loss* loss) {
  double of_labels = 0;
  double of_classes = 0;
  double total_weight = 0;
#pragma unroll 8
  for (long long row = threadIdx.x; row < arguments.rows; row += kBlock) {
    const RowTerms of_row = terms[row];
    of_labels += of_row.of_label;
    of_classes += of_row.of_classes;
    total_weight += arguments.records[row].label_weight;
  }
  const auto add = [](double a, double b) { return a + b; };
  const double total = arguments.on_label * in_range(reduce<kBlock>(of_labels, add)) +
                       arguments.spread * in_range(reduce<kBlock>(of_classes, add));
  total_weight = reduce<kBlock>(total_weight, add);
  if (threadIdx.x == 0) {
    *arguments.total_weight = total_weight;
    *loss = from_float<Loss>(is_mean ? total / total_weight : total);
  }
}
