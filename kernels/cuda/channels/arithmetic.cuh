// The arithmetic of batch and group norm, whatever the layout.
//
// Variants: T, Parameter, Real, kBackward, kWidth, kThreads, kLanes. Real is what single elements
// are computed in: fp32 for 16-bit data and fp64 for fp32 data.
//
// Squares are never taken about zero, which would cancel for data far from it. A thread takes them
// about the first element that it sees, and then moves them, in fp64, to an origin: the first
// element of the channel or group. That lies at most √count deviations from the mean, which costs
// fp64 nothing that matters.

#pragma once

#include "kernels/cuda/channels/arguments.cuh"
#include "kernels/cuda/ports.cuh"

using Elements = Pack<T, kWidth>;

struct AddSums {
  Sums operator()(Sums a, Sums b) const { return {a.first + b.first, a.second + b.second}; }
};

// One thread's share of the sums.
struct Accumulator {
  Real centre;
  Real first = 0;
  Real second = 0;

  void add(T x, T grad) {
    const Real deviation = Real(to_float(x)) - centre;
    const Real factor = kBackward ? Real(to_float(grad)) : deviation;
    first += factor;
    second += factor * deviation;
  }

  // Backward, the centre is the origin already.
  Sums about(float origin, unsigned count) const {
    if constexpr (kBackward) {
      return {first, second};
    }
    const double shift = double(centre) - origin;
    const double moved = first + count * shift;
    return {moved, second + shift * (first + moved)};
  }
};

// Forward: what the sums about `origin` come to.
struct Moments {
  Moments(Sums sums, float origin, double inverse_count, double eps) {
    const double shift = sums.first * inverse_count;
    const double rounded = sums.second * inverse_count - shift * shift;
    mean = origin + shift;
    variance = rounded < 0 ? 0 : rounded;  // fmax would hide a NaN
    rstd = rsqrt(variance + eps);
  }

  double mean;
  double variance;
  double rstd;
};

// Turn a channel's elements into results.
struct alignas(16) Coefficients {
  static Coefficients forward(const Moments& moments, float weight, float bias) {
    return {Real(moments.mean), Real(moments.rstd * weight), bias, 0};
  }

  // `weighted` are the sums of the gradients times their weights.
  static Coefficients backward(Sums weighted, float mean, double rstd, float weight,
                               double inverse_count) {
    const double share = -rstd * inverse_count;
    return {mean, Real(weighted.second * share * rstd * rstd), Real(weighted.first * share),
            Real(rstd * weight)};
  }

  float apply(T x, T grad) const {
    const Real result = (Real(to_float(x)) - mean) * of_deviation + offset;
    return kBackward ? Real(to_float(grad)) * of_grad + result : result;
  }

  Real mean;
  Real of_deviation;
  Real offset;
  Real of_grad;
};

// The input that comes through the port.
inline const T* incoming_of(const NormData& data) {
  return static_cast<const T*>(kBackward ? data.grad : data.x);
}

inline Sums scaled(Sums sums, double factor) { return {sums.first * factor, sums.second * factor}; }

template <typename Stored>
float read(const void* vector, long long index) {
  return to_float(static_cast<const Stored*>(vector)[index]);
}

template <typename Stored>
void write(void* vector, long long index, double value) {
  static_cast<Stored*>(vector)[index] = from_float<Stored>(value);
}

inline float parameter(const void* vector, long long index, float absent) {
  return vector != nullptr ? read<Parameter>(vector, index) : absent;
}
