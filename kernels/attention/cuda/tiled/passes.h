#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "kernels/attention/cuda/tiled/variant.h"

namespace simmer::kernels::tiled {

/// The tensors that the forward pass leaves for the backward pass.
enum Saved : std::uint8_t {
  kQuery,
  kKey,
  kValue,
  kBias,       // the call's own, in place of the next two
  kMaskTiles,  // [batch, heads, tiles of queries, tiles of keys, ...], with 1 where it is broadcast
  kMaskKinds,
  kKept,    // undefined without dropout
  kResult,  // in the math backend's place, a private one in fp32
  kNormalizers,
  kSavedCount
};

/// The launches of one case. Like a Variant, it is made of 64-bit integers.
struct Passes {
  using Four = std::array<std::int64_t, 4>;

  struct Scalars {
    double scale;
    double rate;
  };

  struct Forward {
    at::Tensor result;
    std::vector<at::Tensor> saved;
  };

  static Passes of(const Attention& attention, const Variant& variant);

  /// Draws from the generator only once it has all its memory.
  Forward forward(const Call& call, Memory& memory, bool trains) const;
  /// The gradients of query, key, value and bias. The tensors may come in any layout.
  std::vector<at::Tensor> backward(std::vector<at::Tensor> saved, const at::Tensor& incoming,
                                   Scalars scalars, bool trains_bias) const;

  /// Those of the call's mask.
  c10::IntArrayRef own_mask_sizes() const {
    return c10::IntArrayRef(mask_sizes).slice(4 - mask_dims);
  }

  Variant variant;
  Four result_strides;
  std::array<Four, 3> gradient_strides;
  Four mask_sizes;
  std::int64_t mask_dims;
  Four mask_strides;  // 0 where it is broadcast
  /// As stock does here. Layers often share one bias, and its tiles would be kept for each.
  std::int64_t saves_bias;
};

}  // namespace simmer::kernels::tiled
