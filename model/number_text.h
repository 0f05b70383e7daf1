#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <stdexcept>
#include <string>
#include <string_view>

// The numbers in a prior's text.

namespace simmer::model {

/// Numbers are rounded as they are fitted, so that their text is short and exact.
inline float rounded(double value, double per_unit) {
  return static_cast<float>(std::round(value * per_unit) / per_unit);
}

template <typename T>
void write(std::string& text, T number) {
  std::array<char, 32> digits{};
  text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
  text += ' ';
}

/// Removes the number from the text.
template <typename T>
void read(std::string_view& text, T& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || !std::isfinite(number)) {
    throw std::invalid_argument("the prior lacks a number");
  }
  text.remove_prefix(std::min(text.find_first_not_of(" \n", end - text.data()), text.size()));
}

}  // namespace simmer::model
