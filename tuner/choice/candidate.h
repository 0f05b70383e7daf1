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

/// Stock as a plan, so that it can be timed like any other.
class StockPlan final : public Plan {
 public:
  explicit StockPlan(const Op& op) : op_(op) {}
  Outputs run(const Call& call, Memory& /*memory*/) const override { return op_.stock(call); }

 private:
  const Op& op_;
};

/// A case with its class.
struct Classified {
  const Case& c;
  const std::string& class_text;
};

}  // namespace simmer::tuner
