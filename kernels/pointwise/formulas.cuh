// What each op computes for one element, with stock's operations in stock's order, so that both
// round alike. The prelude defines Common and Result.

#pragma once

// Any byte but zero is true.
struct Flag {
  unsigned char byte;
};

// An operand from the host. Unlike a tensor it is not rounded to Common.
struct Number {
  float value;
};

template <typename T, typename U>
constexpr bool kIsSame = false;

template <typename T>
constexpr bool kIsSame<T, T> = true;

inline float to_float(Flag flag) { return flag.byte != 0 ? 1.0f : 0.0f; }

inline float to_float(Number number) { return number.value; }

template <typename T>
float to_float(T value) {
  return static_cast<float>(value);
}

// Leaves a value of the same type alone, down to the payload of a NaN.
template <typename To, typename From>
To cast(From value) {
  if constexpr (kIsSame<To, From>) {
    return value;
  } else {
    return from_float<To>(to_float(value));
  }
}

namespace formulas {

template <typename T>
float wide(T operand) {
  if constexpr (kIsSame<T, Number>) {
    return operand.value;
  } else {
    return to_float(cast<Common>(operand));
  }
}

template <typename T>
Result out(T value) {
  return cast<Result>(cast<Common>(value));
}

// For the few ops in which stock rounds after each step.
float rounded(auto value) { return wide(value); }

constexpr float kRootOfHalf = 0.70710678118654752440f;
constexpr float kRootOfTwoOverPi = 0.79788456080286535588f;
constexpr float kGeluCubic = 0.044715f;

inline float logistic(float x) { return 1.0f / (1.0f + expf(-x)); }

inline float gelu_gate(float x) { return 1.0f + erff(x * kRootOfHalf); }

inline float gelu_tanh(float x) { return tanhf(kRootOfTwoOverPi * fmaf(kGeluCubic, x * x * x, x)); }

inline float curve_of_gelu(float x) { return x * 0.5f * gelu_gate(x); }

inline float curve_of_gelu_by_tanh(float x) { return 0.5f * x * (1.0f + gelu_tanh(x)); }

inline float curve_of_gelu_backward(float x) {
  const float density = expf(-0.5f * x * x) * (kRootOfTwoOverPi / 2);
  return fmaf(0.5f, gelu_gate(x), x * density);
}

inline float curve_of_gelu_backward_by_tanh(float x) {
  const float t = gelu_tanh(x);
  const float slope = kRootOfTwoOverPi * fmaf(3 * kGeluCubic, x * x, 1.0f);
  return fmaf(0.5f, 1.0f + t, 0.5f * x * fmaf(-t, t, 1.0f) * slope);
}

Result copy(auto x, auto, auto) { return cast<Result>(x); }

Result add(auto a, auto b, auto alpha) { return out(fmaf(wide(alpha), wide(b), wide(a))); }

Result sub(auto a, auto b, auto alpha) { return out(fmaf(-wide(alpha), wide(b), wide(a))); }

Result mul(auto a, auto b, auto) { return out(wide(a) * wide(b)); }

Result div(auto a, auto b, auto) { return out(wide(a) / wide(b)); }

Result where(auto condition, auto a, auto b) { return condition.byte != 0 ? out(a) : out(b); }

Result masked_fill(auto x, auto mask, auto value) { return where(mask, value, x); }

Result neg(auto x, auto, auto) { return out(-wide(x)); }

Result relu(auto x, auto, auto) { return isnan(wide(x)) ? out(x) : out(fmaxf(wide(x), 0.0f)); }

Result gelu(auto x, auto, auto) { return out(curve_of_gelu(wide(x))); }

Result gelu_by_tanh(auto x, auto, auto) { return out(curve_of_gelu_by_tanh(wide(x))); }

Result silu(auto x, auto, auto) { return out(wide(x) / (1.0f + expf(-wide(x)))); }

Result tanh(auto x, auto, auto) { return out(tanhf(wide(x))); }

Result sigmoid(auto x, auto, auto) { return out(logistic(wide(x))); }

Result threshold_backward(auto x, auto gradient, auto) {
  return wide(x) <= 0.0f ? decltype(out(x)){} : out(gradient);
}

Result gelu_backward(auto gradient, auto x, auto) {
  return out(wide(gradient) * curve_of_gelu_backward(wide(x)));
}

Result gelu_backward_by_tanh(auto gradient, auto x, auto) {
  return out(wide(gradient) * curve_of_gelu_backward_by_tanh(wide(x)));
}

Result silu_backward(auto gradient, auto x, auto) {
  const float gate = logistic(wide(x));
  return out(wide(gradient) * gate * fmaf(wide(x), 1.0f - gate, 1.0f));
}

Result tanh_backward(auto gradient, auto y, auto) {
  return out(wide(gradient) * rounded(1.0f - rounded(wide(y) * wide(y))));
}

Result sigmoid_backward(auto gradient, auto y, auto) {
  return out(rounded(wide(gradient) * rounded(1.0f - wide(y))) * wide(y));
}

}  // namespace formulas
