// Building blocks of the device code. NVRTC has no headers of its own, so this includes none.

#pragma once

struct Half {
  unsigned short bits;
};

struct BFloat16 {
  unsigned short bits;
};

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;

inline float infinity() { return __int_as_float(0x7f800000); }

inline float to_float(float value) { return value; }

inline float to_float(BFloat16 value) { return __uint_as_float(unsigned{value.bits} << 16); }

inline float to_float(Half value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}

// Rounds to nearest even, as ATen does.
template <typename T>
T from_float(float value) {
  return value;
}

template <>
inline BFloat16 from_float<BFloat16>(float value) {
  BFloat16 result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
}

template <>
inline Half from_float<Half>(float value) {
  Half result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
}

// kWidth elements that move in accesses of up to 16 bytes, from an address aligned to that.
template <typename T, int kWidth>
struct alignas(sizeof(T) * kWidth < 16 ? sizeof(T) * kWidth : 16) Pack {
  T& operator[](int i) { return elements[i]; }
  const T& operator[](int i) const { return elements[i]; }

  T elements[kWidth];
};

template <int kWidth, typename T>
Pack<T, kWidth> load(const T* address) {
  return *reinterpret_cast<const Pack<T, kWidth>*>(address);
}

template <typename T, int kWidth>
void store(T* address, const Pack<T, kWidth>& pack) {
  *reinterpret_cast<Pack<T, kWidth>*>(address) = pack;
}

template <typename T, int kWidth>
Pack<float, kWidth> to_float(const Pack<T, kWidth>& pack) {
  Pack<float, kWidth> result;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    result[i] = to_float(pack[i]);
  }
  return result;
}

template <typename T, int kWidth>
Pack<T, kWidth> from_float(const Pack<float, kWidth>& pack) {
  Pack<T, kWidth> result;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    result[i] = from_float<T>(pack[i]);
  }
  return result;
}

struct Add {
  float operator()(float a, float b) const { return a + b; }
};

// Passes over NaN.
struct Max {
  float operator()(float a, float b) const { return fmaxf(a, b); }
};

// For any struct of 32-bit fields.
template <typename T>
T shuffle_xor(T value, int lane_mask) {
  unsigned words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (unsigned& word : words) {
    word = __shfl_xor_sync(kAllLanes, word, lane_mask);
  }
  memcpy(&value, words, sizeof(T));
  return value;
}

// Combines the values of each kThreads consecutive threads, a power of two, in a fixed order, and
// gives the result to all of them. Every thread of a one-dimensional block of whole warps must
// call.
template <int kThreads, typename T, typename Combine>
T reduce(T value, Combine combine) {
#pragma unroll
  for (int mask = (kThreads < kWarp ? kThreads : kWarp) / 2; mask > 0; mask /= 2) {
    value = combine(value, shuffle_xor(value, mask));
  }
  if constexpr (kThreads > kWarp) {
    constexpr int kWarps = kThreads / kWarp;
    __shared__ T of_warp[kWarp];
    __syncthreads();  // an earlier call may still be reading
    if (threadIdx.x % kWarp == 0) {
      of_warp[threadIdx.x / kWarp] = value;
    }
    __syncthreads();
    value =
        reduce<kWarps>(of_warp[threadIdx.x / kThreads * kWarps + threadIdx.x % kWarps], combine);
  }
  return value;
}
