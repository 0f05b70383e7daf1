#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "references/core/implementation.h"

namespace simmer::test {

using Body = std::function<Outputs(const Call&, Memory&)>;

class PlantedPlan final : public Plan {
 public:
  explicit PlantedPlan(Body body) : body_(std::move(body)) {}
  Outputs run(const Call& call, Memory& memory) const override { return body_(call, memory); }

 private:
  Body body_;
};

/// An implementation that claims every case and does whatever the test says.
class Planted : public Implementation {
 public:
  Planted(Traits traits, Body body, std::string fingerprint = "1")
      : Implementation(std::move(traits)),
        body_(std::move(body)),
        fingerprint_(std::move(fingerprint)) {}

  std::string fingerprint() const override { return fingerprint_; }
  bool supports(const Case& /*c*/) const override { return true; }
  std::unique_ptr<Plan> prepare(const Case& /*c*/, const Configuration& /*configuration*/,
                                Wait /*wait*/) const override {
    return std::make_unique<PlantedPlan>(body_);
  }

 private:
  Body body_;
  std::string fingerprint_;
};

}  // namespace simmer::test
