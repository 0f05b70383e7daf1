// A loop whose inputs can be read in the order of its results. Each thread computes kUnroll packs
// of kWidth results, and issues all its loads before it uses any.

#include "kernels/pointwise/operands.cuh"

template <int kCount>
struct Inputs {
  void read(const PointwiseArguments& arguments, Index element) {
    const Place first = locate<0>(own_part(arguments), element);
    const Place last = locate<0>(own_part(arguments), element + kCount - 1);
    a = fetch<A, kCount>(arguments, first, last);
    b = fetch<B, kCount>(arguments, first, last);
    c = fetch<C, kCount>(arguments, first, last);
    result_offset = first.offsets[Out::kIndex];
  }

  void write_results(const Part& part) const {
    store(Out::data(part) + result_offset, compute(a, b, c));
  }

  Pack<TypeA, kCount> a;
  Pack<TypeB, kCount> b;
  Pack<TypeC, kCount> c;
  Index result_offset;
};

extern "C" __global__ void __launch_bounds__(kThreads)
    packs(const __grid_constant__ PointwiseArguments arguments) {
  const Part& part = own_part(arguments);
  const Index count = part.count;
  const Index whole_packs = count / kWidth;
  const Index first = Index{block_in_part()} * (kThreads * kUnroll) + threadIdx.x;

  // Past the end, a thread reads the last pack again: a branch would keep its loads apart.
  Inputs<kWidth> inputs[kUnroll];
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    inputs[i].read(arguments, min(first + i * kThreads, whole_packs - 1) * kWidth);
  }
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    if (first + i * kThreads < whole_packs) {
      inputs[i].write_results(part);
    }
  }

  if (kTail && first < count % kWidth) {
    Inputs<1> one;
    one.read(arguments, whole_packs * kWidth + first);
    one.write_results(part);
  }
}
