// An embedding's gradient from its sorted indices, each row written once and without atomics.
//
// The sorted places form runs of kRun. Those with a single index are added up beforehand, side by
// side, so that a frequent index does not hold up the kernel that writes the rows.
// Variant: T, kWidth, kRun, and kAccumulates if the sums are added to what the gradient holds.

#include "kernels/cuda/words.cuh"
#include "kernels/embedding/arguments.cuh"

using Sums = Pack<float, kWidth>;

inline int own_column() { return (blockIdx.y * blockDim.x + threadIdx.x) * kWidth; }
inline int own_team() { return blockIdx.x * blockDim.y + threadIdx.y; }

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
  const int first = own_team() * kRun;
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
  store(arguments.run_sums + static_cast<long long>(own_team()) * arguments.columns + own_column(),
        sums);
}

extern "C" __global__ void embedding_write_rows(EmbeddingArguments arguments) {
  if (own_column() >= arguments.columns) {
    return;
  }
  const long long columns = arguments.columns;
  const int first_row = own_team() * arguments.rows_per_thread;
  for (int row = first_row; row < min(first_row + arguments.rows_per_thread, arguments.rows);
       ++row) {
    const int first = arguments.starts[row];
    const int end = row == arguments.padding_row ? first : arguments.starts[row + 1];
    T* const result = static_cast<T*>(arguments.gradient) + row * columns + own_column();
    if (kAccumulates && first == end) {
      continue;
    }
    Words<T, kWidth> before;
    before.read_or_zeros(result, kAccumulates);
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
    write<kWidth>(result, [&](int i) { return kAccumulates ? before[i] + sums[i] : sums[i]; });
  }
}
