// An embedding's gradient from its sorted indices, each row written once and without atomics.
//
// The sorted places form runs of kRun. Those with a single index are added up beforehand, side by
// side, so that a frequent index does not hold up the kernel that writes the rows.

#include "kernels/cuda/words.cuh"
#include "kernels/embedding/arguments.cuh"

using Sums = Pack<float, kWidth>;

inline int own_column() { return (blockIdx.y * blockDim.x + threadIdx.x) * kWidth; }

// Adds the elements at address_of(first) to address_of(end - 1).
template <typename Term, typename Totals, typename AddressOf>
void add_terms(Totals& sums, int first, int end, AddressOf address_of) {
  constexpr int kInFlight = 4;
  for (int place = first; place < end; place += kInFlight) {
    Words<Term, kWidth> terms[kInFlight] = {};
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      if (place + k < end) {
        terms[k].read(address_of(place + k));
      }
    }
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      sums[i] += (terms[0][i] + terms[1][i]) + (terms[2][i] + terms[3][i]);
    }
  }
}

inline void add_tokens(Sums& sums, const EmbeddingArguments& arguments, int first, int end) {
  const T* const top = static_cast<const T*>(arguments.cotangent) + own_column();
  add_terms<T>(sums, first, end,
               [&](int place) { return top + arguments.tokens[place] * arguments.columns; });
}

// An index out of range falls outside every row's places, and so is never used as an address.
extern "C" __global__ void embedding_find_starts(EmbeddingArguments arguments) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  int low = 0;
  for (int high = arguments.places; low < high;) {
    const int middle = low + (high - low) / 2;
    if (arguments.sorted[middle] < row) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  if (row <= arguments.rows) {
    arguments.starts[row] = low;
  }
}

extern "C" __global__ void embedding_add_runs(EmbeddingArguments arguments) {
  const int first = blockIdx.x * kRun;
  if (first + kRun > arguments.starts[arguments.rows]) {
    return;  // indices out of range have left these places empty
  }
  const int index = arguments.sorted[first];
  if (own_column() >= arguments.columns || index != arguments.sorted[first + kRun - 1] ||
      index == arguments.padding_row) {
    return;
  }
  Sums sums{};
  add_tokens(sums, arguments, first, first + kRun);
  store(arguments.run_sums + static_cast<long long>(blockIdx.x) * arguments.columns + own_column(),
        sums);
}

extern "C" __global__ void embedding_write_rows(EmbeddingArguments arguments) {
  if (own_column() >= arguments.columns) {
    return;
  }
  const long long columns = arguments.columns;
  const int first_row = blockIdx.x * arguments.rows_per_block;
  for (int row = first_row; row < min(first_row + arguments.rows_per_block, arguments.rows);
       ++row) {
    const int first = arguments.starts[row];
    const int end = row == arguments.padding_row ? first : arguments.starts[row + 1];
    const int first_run = (first + kRun - 1) / kRun;
    const int end_run = max(first_run, end / kRun);
    Sums sums{};
    add_tokens(sums, arguments, first, min(end, first_run * kRun));
    add_tokens(sums, arguments, end_run * kRun, end);
    if (first_run < end_run) {
      double of_runs[kWidth] = {};  // the one sum whose length has no bound
      add_terms<float>(of_runs, first_run, end_run,
                       [&](int run) { return arguments.run_sums + run * columns + own_column(); });
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        sums[i] = static_cast<float>(sums[i] + of_runs[i]);
      }
    }
    write<kWidth>(static_cast<T*>(arguments.gradient) + row * columns + own_column(),
                  [&](int i) { return sums[i]; });
  }
}
