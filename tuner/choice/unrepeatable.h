#pragma once

#include <stdexcept>
#include <string>

namespace simmer::tuner {

/// A frozen job cannot make the choice that its bundle holds. This alone ends a job, since with
/// another choice its ranks would part in silence.
class Unrepeatable : public std::runtime_error {
 public:
  explicit Unrepeatable(const std::string& cause)
      : std::runtime_error("simmer: " + explanation(cause)) {}

  static std::string explanation(const std::string& cause) {
    return "a frozen job must follow its bundle, but " + cause;
  }
};

}  // namespace simmer::tuner
