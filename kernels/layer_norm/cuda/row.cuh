// How the layer and RMS norm kernels hold a row in registers.
//
// Variants: T, kCentred, kWidth, kThreads, and kRowThreads threads to a row with kPacks packs each.

#pragma once

using Elements = Pack<T, kWidth>;
using Floats = Pack<float, kWidth>;

constexpr int kRowsPerBlock = kThreads / kRowThreads;

struct AddPairs {
  float2 operator()(float2 a, float2 b) const { return {a.x + b.x, a.y + b.y}; }
};

// Where in its row this thread's k-th pack lies.
inline int position(int k) { return threadIdx.x % kRowThreads + k * kRowThreads; }

// Only the last can lie past the end.
inline bool is_in_row(int k, int length) { return k < kPacks - 1 || position(k) < length; }

inline Floats filled(float value) {
  Floats result;
#pragma unroll
  for (int j = 0; j < kWidth; ++j) {
    result[j] = value;
  }
  return result;
}

// Zeros past the end of the row.
template <typename Packed>
Floats load_pack(const Packed* row, int k, int length) {
  Packed pack{};
  if (is_in_row(k, length)) {
    pack = row[position(k)];
  }
  return to_float(pack);
}

template <typename Packed>
Floats load_parameter(const Packed* vector, int k, int length, float absent) {
  return vector != nullptr ? load_pack(vector, k, length) : filled(absent);
}
