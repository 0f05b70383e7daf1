#pragma once

#include <cstdint>
#include <initializer_list>
#include <tuple>
#include <vector>

#include "references/core/op.h"

/// What the definitions of batch, group, layer and RMS norm share.
namespace simmer::normalization {

/// The bits of an output mask.
enum Gradient : std::uint8_t { kOfInput = 1, kOfWeight = 2, kOfBias = 4 };

bool is_dense(const TensorSpec& spec, at::ScalarType dtype, c10::IntArrayRef sizes);
bool is_absent_or_dense(const TensorSpec& spec, at::ScalarType dtype, c10::IntArrayRef sizes);
/// The most elements that one aligned access can move, in runs of `run` elements of these tensors.
int pack_width(std::int64_t run, std::initializer_list<const TensorSpec*> tensors);

/// `mask` is 0 for a forward pass.
Work work_of(const TensorSpec& x, std::int64_t mask);
/// An extent as a feature, which is 0 at 2^`typical`.
float scaled_log(std::int64_t extent, float typical);

/// Below this, a call takes as long as its launch.
inline constexpr std::int64_t kFewestElements = 1 << 12;

std::vector<Probe> probes();
/// `dims` are those over which the statistics are taken.
void fill_input(const at::Tensor& x, c10::IntArrayRef dims, int probe, at::Generator& random);
/// The mean may be absent.
void fill_backward(const at::Tensor& grad, const at::Tensor& x, const at::Tensor& mean,
                   const at::Tensor& rstd, c10::IntArrayRef dims, int probe, at::Generator& random);
/// Passes over an absent one.
void fill_parameter(const at::Tensor& parameter, at::Generator& random);

/// The statistics keep the input's rank.
struct Normalized {
  Truth output;
  Truth mean;
  Truth variance;
  Truth rstd;
};

struct Gradients {
  Truth input;
  Truth weight;
  Truth bias;
};

/// Weight and bias are absent or broadcast to `x`. RMS norm is not `centred`.
Normalized forward(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                   c10::IntArrayRef dims, double eps, bool centred);
/// The parameters' gradients are sums over `parameter_dims`. RMS norm has no mean.
Gradients backward(const at::Tensor& grad, const at::Tensor& x, const at::Tensor& mean,
                   const at::Tensor& rstd, const at::Tensor& weight, c10::IntArrayRef dims,
                   c10::IntArrayRef parameter_dims);
Truth reshaped(const Truth& truth, c10::IntArrayRef sizes);

}  // namespace simmer::normalization
