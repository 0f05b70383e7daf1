#pragma once

#include <ATen/SDPBackend.h>

#include <array>
#include <cstdint>

#include "references/core/case.h"

namespace simmer {

/// A case of scaled_dot_product_attention, with operands of [batch, heads, tokens, width].
struct Attention {
  using Backend = at::SDPBackend;
  enum Input : std::uint8_t { kQuery, kKey, kValue, kMask };
  enum Dim : std::uint8_t { kBatch, kHeads, kTokens, kWidth };
  enum Scalar : std::uint8_t {
    kScale,
    kRate,     // of dropout
    kIncoming  // only in generated operands: the layout of the incoming gradient
  };
  enum Attribute : std::uint8_t {
    kCausal,
    kDropout,    // the rate is not 0
    kGradients,  // how many of the inputs, from the first, get one: 0, 3 or 4
    kStock,      // the Backend that stock picks
    kDisabled,   // a bit for each Backend that the user has switched off
    kMathMode    // the precision settings, which only the math backend reads
  };
  using Attributes = std::array<std::int64_t, kMathMode + 1>;

  /// The fused backends read rows in chunks of this many elements.
  static constexpr std::int64_t kChunk = 8;

  /// The bits of kMathMode.
  static constexpr std::int64_t kTf32Mode = 1;
  static constexpr std::int64_t kReducedMode = 2;
  static constexpr std::int64_t kUnknownMode = 4;

  static std::int64_t whole_chunks(std::int64_t width) {
    return (width + kChunk - 1) / kChunk * kChunk;
  }
  /// Dense, with the tokens outside the heads.
  static c10::DimVector tokens_first_strides(c10::IntArrayRef sizes);

  static std::int64_t disabled_backends();
  static std::int64_t math_mode();
  /// Whether the user has replaced a backend's kernels, as with FlashAttention 3 or 4.
  static bool has_overridden_backend();
  /// What that release of torch 2 adds to a score that a boolean mask hides, on its way to
  /// `backend`. It decides what a hidden row gives.
  static double hidden_score(Backend backend, int torch_minor);
  /// Whether a fused backend can read the tensor where it is.
  static bool has_aligned_rows(const TensorSpec& spec);

  explicit Attention(const Case& c);

  bool allows(Backend backend) const { return (disabled >> static_cast<int>(backend) & 1) == 0; }
  bool is_masked() const { return inputs[kMask].defined(); }
  bool is_grouped() const { return heads != key_heads; }
  /// Whether the mask is of a kind that usually hides whole blocks, unlike a bias of positions.
  bool may_have_empty_blocks() const {
    return mask_size(kTokens) > 1 && gradients <= kMask &&
           (inputs[kMask].dtype == at::kBool || mask_size(kHeads) == 1);
  }
  /// The mask's size along a dimension of [batch, heads, queries, keys].
  std::int64_t mask_size(int dim) const;
  /// That of stock's backend in this torch.
  double hidden_score() const;
  /// Whether cuDNN's backward pass, in some release, gives NaN here once a row's scores are all
  /// below -88: it leaves the padding of its last tile of keys, or of one query, unmasked.
  bool has_unmasked_padding_in_cudnn() const {
    return gradients > 0 && (keys % 128 == 64 || queries == 1);
  }

  /// The strides that stock's result has.
  c10::DimVector result_strides() const;
  /// Those of the gradient of query, key or value, if stock were to pick `backend`.
  c10::DimVector gradient_strides(Backend backend, int input) const;

  std::array<TensorSpec, 4> inputs;
  at::ScalarType dtype;
  std::int64_t batch;
  std::int64_t heads;
  std::int64_t key_heads;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t width;
  std::int64_t value_width;
  bool causal;
  bool dropout;
  /// Whether the math backend would multiply in full fp32.
  bool is_precise;
  int gradients;
  Backend stock;
  std::int64_t disabled;
};

}  // namespace simmer
