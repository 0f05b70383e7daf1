// A channel of batch norm, from its sums to its statistics and coefficients.

#pragma once

#include "kernels/cuda/channels/arithmetic.cuh"

inline float origin_of(const Ports& ports, const NormData& data, const NormShape& shape,
                       long long channel) {
  return kBackward ? read<float>(data.saved_mean, channel)
                   : peek<T>(ports, data.x, channel * shape.plane);
}

// Reads what it needs when it is made, so that those loads overlap the data's.
class Channel {
 public:
  Channel(const Ports& ports, const NormData& data, const NormShape& shape, unsigned index)
      : data_(data),
        shape_(shape),
        index_(index),
        origin_(origin_of(ports, data, shape, index)),
        weight_(parameter(data.weight, index, 1)),
        bias_(kBackward ? 0 : parameter(data.bias, index, 0)),
        rstd_(kBackward ? read<float>(data.saved_rstd, index) : 0) {}

  float origin() const { return origin_; }

  // One thread of the grid must be `recording` for each channel.
  Coefficients finish(Sums sums, bool recording) const {
    return kBackward ? finish_backward(sums, recording) : finish_forward(sums, recording);
  }

 private:
  Coefficients finish_forward(Sums sums, bool recording) const {
    const Moments moments(sums, origin_, shape_.inverse_count, data_.eps);
    if (recording) {
      write<float>(data_.mean, index_, moments.mean);
      write<float>(data_.rstd, index_, moments.rstd);
    }
    if (recording && data_.running_mean != nullptr) {
      const double old_mean = read<Parameter>(data_.running_mean, index_);
      const double old_variance = read<Parameter>(data_.running_variance, index_);
      const double kept = 1 - data_.momentum;
      write<Parameter>(data_.running_mean, index_, kept * old_mean + data_.momentum * moments.mean);
      write<Parameter>(data_.running_variance, index_,
                       kept * old_variance + data_.momentum * shape_.unbiased * moments.variance);
    }
    return Coefficients::forward(moments, weight_, bias_);
  }

  Coefficients finish_backward(Sums sums, bool recording) const {
    if (recording && data_.grad_weight != nullptr) {
      write<Parameter>(data_.grad_weight, index_, sums.second * rstd_);
      write<Parameter>(data_.grad_bias, index_, sums.first);
    }
    return Coefficients::backward(scaled(sums, weight_), origin_, rstd_, weight_,
                                  shape_.inverse_count);
  }

  const NormData& data_;
  const NormShape& shape_;
  unsigned index_;
  float origin_;
  float weight_;
  float bias_;
  float rstd_;
};

// Phase::kFinish. A warp takes a channel, so that a few thousand of them make one wave of blocks.
// `place_of` says where its coefficients go.
inline void finish_channels(const Ports& ports, const NormData& data, const NormShape& shape,
                            auto place_of) {
  const unsigned index = blockIdx.x * (kThreads / kWarp) + threadIdx.x / kWarp;
  if (index >= shape.channels) {
    return;
  }
  const Channel channel(ports, data, shape, index);
  const unsigned count = shape.splits * shape.parts;
  constexpr int kBatch = kBlocksPerMultiprocessor > 3 ? 2 : 9;  // as the registers allow
  Sums sums{};
  for (unsigned first = threadIdx.x % kWarp; first < count; first += kBatch * kWarp) {
    Sums batch[kBatch];
#pragma unroll
    for (int k = 0; k < kBatch; ++k) {
      const unsigned i = first + k * kWarp;
      const long long row = i / shape.parts * shape.channels + index;
      batch[k] = i < count ? data.sums[row * shape.parts + i % shape.parts] : Sums{};
    }
#pragma unroll
    for (const Sums& each : batch) {
      sums = AddSums()(sums, each);
    }
  }
  sums = reduce<kWarp>(sums, AddSums());
  if (threadIdx.x % kWarp == 0) {
    static_cast<Coefficients*>(data.coefficients)[place_of(index)] = channel.finish(sums, true);
  }
}
