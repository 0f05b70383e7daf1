// SwiGLU, GeGLU and bias + GELU, forward and backward, in one pass over the data.
// The inputs are x, the other matrix or the bias, and the incoming gradient.

#ifdef __CUDACC_RTC__

#include "kernels/cuda/packs/arguments.cuh"

enum { kSilu, kGelu, kTanhGelu };

// The hardware's approximations err by far less than rounding to 16 bits does.
constexpr bool kPrecise = sizeof(T) == 4;

inline float exponential(float x) { return kPrecise ? expf(x) : __expf(x); }

struct Point {
  float value;
  float slope;
};

// x · sigmoid(z), given z and its derivative. Neither tail overflows or cancels.
inline Point times_sigmoid(float x, float z, float z_slope) {
  const float small = exponential(-fabsf(z));
  const float upper = kPrecise ? 1 / (1 + small) : __fdividef(1, 1 + small);
  const float lower = small * upper;
  const float sigmoid = z >= 0 ? upper : lower;
  return {x * sigmoid, sigmoid + x * (lower * upper) * z_slope};
}

// The normal distribution's mass beyond ±x on one side, over exp(-x² / 2). A minimax fit of the
// relative error, which is below 5e-6 wherever fp32 holds that mass.
inline float scaled_tail(float x) {
  constexpr float kTerms[]{-0.07642331f, 0.20022087f, -0.00234891f,
                           0.13968165f,  0.11688550f, 0.12198629f};
  const float t = __fdividef(1, 1 + 0.305f * fabsf(x));
  float sum = kTerms[0];
#pragma unroll
  for (int i = 1; i < 6; ++i) {
    sum = sum * t + kTerms[i];
  }
  return sum * t;
}

inline Point curve_at(float x) {
  if constexpr (kCurve == kSilu) {
    return times_sigmoid(x, x, 1);
  } else if constexpr (kCurve == kTanhGelu) {
    // (1 + tanh u) / 2 is sigmoid(2u), and u is √(2/π) · (x + 0.044715 x³).
    constexpr double kLinear = 1.5957691216057308;
    constexpr double kCubic = kLinear * 0.044715;
    return times_sigmoid(x, x * (float{kLinear} + float{kCubic} * (x * x)),
                         float{kLinear} + float{3 * kCubic} * (x * x));
  } else {
    constexpr float kRootOfHalf = 0.70710678118654752f;
    constexpr float kPeakDensity = 0.39894228040143268f;
    const float bell = exponential(-0.5f * x * x);
    const float tail = bell * scaled_tail(x);
    const float below = kPrecise ? 0.5f + 0.5f * erff(x * kRootOfHalf) : x < 0 ? tail : 1 - tail;
    return {x * below, below + x * kPeakDensity * bell};
  }
}

template <typename Element>
Pack<Element, kWidth> load_input(const PackArguments& arguments, int input, unsigned index) {
  return static_cast<const Pack<Element, kWidth>*>(
      arguments.inputs[input])[index / arguments.length * arguments.strides[input][2] +
                               index % arguments.length];
}

extern "C" __global__ void __launch_bounds__(kThreads) activation(PackArguments arguments) {
  const unsigned first = blockIdx.x * (kThreads * kPacks) + threadIdx.x;
  Pack<T, kWidth> xs[kPacks];
  Pack<Other, kWidth> others[kPacks] = {};
  Pack<T, kWidth> grads[kPacks] = {};
#pragma unroll
  for (int k = 0; k < kPacks; ++k) {
    // Threads past the end repeat the last pack, so that no branch separates the loads.
    const unsigned index = min(first + k * kThreads, arguments.count - 1);
    xs[k] = load_input<T>(arguments, 0, index);
    if constexpr (kHasOther) {
      others[k] = load_input<Other>(arguments, 1, index);
    }
    if constexpr (kBackward) {
      grads[k] = load_input<T>(arguments, 2, index);
    }
  }

#pragma unroll
  for (int k = 0; k < kPacks; ++k) {
    Pack<float, kWidth> results[2];
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      const float x = to_float(xs[k][j]);
      const float other = to_float(others[k][j]);
      const float grad = to_float(grads[k][j]);
      const Point point = curve_at(kHasOther && !kGated ? x + other : x);
      const float factor = kGated ? other : 1;
      results[0][j] = kBackward ? grad * factor * point.slope : point.value * factor;
      results[1][j] = grad * point.value;
    }
    const unsigned index = first + k * kThreads;
#pragma unroll
    for (int i = 0; i < (kBackward && kGated ? 2 : 1); ++i) {
      if (index < arguments.count) {
        static_cast<Pack<T, kWidth>*>(arguments.results[i])[index] = from_float<T>(results[i]);
      }
    }
  }
}

#else

#include "kernels/cuda/packs/grid.h"
#include "references/ops/activation.h"

namespace simmer::kernels::activation {
namespace {

/// `packs`: how many a thread loads before it computes.
class Fused final : public JitImplementation {
 public:
  Fused() : JitImplementation(__FILE__, {.name = "fused", .compiles = true}) {}

  bool supports(const Case& c) const override { return PackGrid(c, Activation(c).columns).fits(); }

  std::vector<Configuration> configurations(const Case& /*c*/) const override {
    return {{{"packs", 2}}, {{"packs", 1}}, {{"packs", 4}}};
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    const std::int64_t packs = configuration.get("packs");
    if (packs != 1 && packs != 2 && packs != 4) {
      return {};
    }
    const Activation problem(c);
    const PackGrid grid(c, problem.columns);
    const TensorSpec& other = c.inputs[Activation::kOther];
    const int gelu = problem.tanh ? 2 : 1;  // as the kernel numbers its curves
    Prelude prelude = grid.prelude();
    prelude.type("Other", other.defined() ? other.dtype : problem.result.dtype)
        .constant("kCurve", problem.kind == Activation::Kind::kSwiglu ? 0 : gelu)
        .constant("kGated", problem.is_gated())
        .constant("kHasOther", other.defined())
        .constant("kBackward", problem.backward)
        .constant("kPacks", packs);
    return grid.program({"activation", prelude.text(), embedded(__FILE__)}, problem.results(),
                        packs);
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {log2_parameter(configuration, "packs") - 1};
  }
};

const Registered<Fused> kRegistered({"activation"});

}  // namespace
}  // namespace simmer::kernels::activation

#endif
