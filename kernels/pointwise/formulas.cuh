// What the elementwise ops' expressions are made of, with stock's operations in stock's order, so
// that both round alike. references/chain/function.cpp has the expressions.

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

// For an op that casts its tensors to Common, computes in fp32, and rounds to Common again.
template <typename Common, typename Result_>
struct Formulas {
  using Result = Result_;

  static constexpr float kRootOfHalf = 0.70710678118654752440f;
  static constexpr float kRootOfTwoOverPi = 0.79788456080286535588f;
  static constexpr float kGeluCubic = 0.044715f;
  static constexpr float kSixth = 1.0f / 6.0f;

  template <typename T>
  static float wide(T operand) {
    if constexpr (kIsSame<T, Number>) {
      return operand.value;
    } else {
      return to_float(cast<Common>(operand));
    }
  }

  static Result out(auto value) { return cast<Result>(cast<Common>(value)); }

  // For the few ops in which stock rounds after each step.
  static float rounded(auto value) { return wide(value); }

  static Flag flag(bool value) { return {value}; }

  // Of two windows, one of which reads as zero bits.
  static Result joined(Result a, Result b) {
    if constexpr (kIsSame<Result, float>) {
      return __int_as_float(__float_as_int(a) | __float_as_int(b));
    } else {
      return {static_cast<unsigned short>(a.bits | b.bits)};
    }
  }

  static float logistic(float x) { return 1.0f / (1.0f + expf(-x)); }

  static float ramp(float x) { return isnan(x) ? x : fminf(fmaxf(x + 3.0f, 0.0f), 6.0f); }

  static float lerp(float from, float to, float weight) {
    return fabsf(weight) < 0.5f ? fmaf(weight, to - from, from)
                                : fmaf(-(to - from), 1.0f - weight, to);
  }

  static float add_product(float x, float y, float z, float scale) {
    return scale == 1.0f ? fmaf(y, z, x) : fmaf(scale, y * z, x);
  }

  static float gelu_gate(float x) { return 1.0f + erff(x * kRootOfHalf); }

  static float gelu_tanh(float x) {
    return tanhf(kRootOfTwoOverPi * fmaf(kGeluCubic, x * x * x, x));
  }

  static float curve_of_gelu(float x) { return x * 0.5f * gelu_gate(x); }

  static float curve_of_gelu_by_tanh(float x) { return 0.5f * x * (1.0f + gelu_tanh(x)); }

  static float curve_of_gelu_backward(float x) {
    const float density = expf(-0.5f * x * x) * (kRootOfTwoOverPi / 2);
    return fmaf(0.5f, gelu_gate(x), x * density);
  }

  static float curve_of_gelu_backward_by_tanh(float x) {
    const float t = gelu_tanh(x);
    const float slope = kRootOfTwoOverPi * fmaf(3 * kGeluCubic, x * x, 1.0f);
    return fmaf(0.5f, 1.0f + t, 0.5f * x * fmaf(-t, t, 1.0f) * slope);
  }
};
