// How the layer and RMS norm kernels hold a row in registers.
//
// Variants: T, kCentred, kWidth, kThreads, and kRowThreads threads to a row with kPacks packs each.

#pragma once

#include "kernels/cuda/ports.cuh"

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

// This thread's packs of a row, on their way in.
class IncomingRow {
 public:
  IncomingRow(const Ports& ports, const Elements* tensor, long long row, int length)
      : ports_(ports), length_(length) {
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      if (is_in_row(k, length)) {
        packs_[k].read(ports, tensor->elements, (row * length + position(k)) * kWidth);
      }
    }
  }

  // Zeros past the end of the row.
  void finish(Floats (&values)[kPacks], bool owns) {
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      values[k] =
          is_in_row(k, length_) ? to_float(packs_[k].finish(ports_, owns).pack()) : filled(0);
    }
  }

 private:
  const Ports& ports_;
  int length_;
  Incoming<T, kWidth> packs_[kPacks];
};

// Stores pack_at(k) as each of this thread's packs of a row.
void write_row(const Ports& ports, Elements* tensor, long long row, int length, auto pack_at) {
  const auto element = [&](int k) { return (row * length + position(k)) * kWidth; };
  Outgoing<T, kWidth> packs[kPacks];
#pragma unroll
  for (int k = 0; k < kPacks; ++k) {
    if (is_in_row(k, length)) {
      packs[k].read(ports, element(k));
    }
  }
#pragma unroll
  for (int k = 0; k < kPacks; ++k) {
    if (is_in_row(k, length)) {
      const Floats result = pack_at(k);
      packs[k].finish(ports, tensor->elements, element(k), [&](int j) { return result[j]; });
    }
  }
}

// Has the cache fetch what the ops on one side of the anchor will read for a row.
template <typename Port>
void prefetch_row(const Ports& ports, long long row, int length) {
#pragma unroll
  for (int k = 0; k < kPacks; ++k) {
    if (is_in_row(k, length)) {
      Port::prefetch(ports, (row * length + position(k)) * kWidth);
    }
  }
}
