#pragma once

#include <string>
#include <string_view>

#include "references/core/implementation.h"

namespace simmer::tuner {

inline constexpr std::string_view kStock = "stock";

/// An implementation in one configuration. The default one is stock.
struct Candidate {
  const Implementation* implementation = nullptr;
  Configuration configuration;

  bool is_stock() const { return implementation == nullptr; }
  std::string implementation_name() const {
    return is_stock() ? std::string(kStock) : implementation->name();
  }
  std::string name() const {
    const std::string text = configuration.text();
    return implementation_name() + (text.empty() ? "" : ":" + text);
  }

  bool operator==(const Candidate&) const = default;
};

}  // namespace simmer::tuner
