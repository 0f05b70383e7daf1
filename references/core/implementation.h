#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "references/core/configuration.h"
#include "references/core/memory.h"
#include "references/core/op.h"

namespace simmer {

/// One implementation in one configuration, ready for one case. Immutable and thread-safe.
class Plan {
 public:
  virtual ~Plan() = default;

  /// Enqueues the op on the current stream of the case's device, which is the current one. Takes
  /// all its memory before it writes a destination, so that stock can serve if it throws.
  virtual Outputs run(const Call& call, Memory& memory) const = 0;
  /// Whether its next run may compile, which the job should not wait for.
  virtual bool is_cold() const { return false; }
};

/// Whether the caller can wait for a compiler. The job's own threads normally cannot.
enum class Wait : std::uint8_t {
  kNo,
  kYes,
  kOnlyToCompile  // nothing is loaded on the device, and the plan must not run
};

/// One way to compute an op. Immutable and thread-safe; lives as long as the process.
class Implementation {
 public:
  struct Traits {
    std::string name;
    c10::DeviceType device = c10::kCUDA;
    bool exact = false;         // equals stock bit for bit, and is rejected if it does not
    bool deterministic = true;  // gives the same bits on every run
    bool compiles = false;      // has kernels that are worth compiling ahead of a trial
    bool anchors = false;       // has kernels that chains can form around
    bool skips_work = false;    // its time depends on the data, as on a mask's empty blocks
  };

  explicit Implementation(Traits traits) : traits_(std::move(traits)) {}
  virtual ~Implementation() = default;
  Implementation(const Implementation&) = delete;
  Implementation& operator=(const Implementation&) = delete;

  const Traits& traits() const { return traits_; }
  const std::string& name() const { return traits_.name; }

  /// Changes with the implementation's source and with the libraries that it calls.
  virtual std::string fingerprint() const = 0;
  /// Must be quick: it runs on the job's thread.
  virtual bool supports(const Case& c) const = 0;
  /// The search space for a supported case. The first should be a sound choice for any case of the
  /// class, because it is the one that a forced implementation runs and that is trusted first.
  virtual std::vector<Configuration> configurations(const Case& /*c*/) const { return {{}}; }
  /// Null if the configuration, which may come from another case or from a damaged file, does not
  /// suit this case, or if it needs a compiler that the caller cannot wait for.
  virtual std::unique_ptr<Plan> prepare(const Case& c, const Configuration& configuration,
                                        Wait wait) const = 0;
  /// Whether passing on one case of a class speaks for the others.
  virtual bool transfers(const Configuration& /*configuration*/) const { return true; }
  /// Whether the case gives the same bits on every run, or else would not on stock either.
  virtual bool is_as_repeatable_as_stock(const Case& /*c*/) const { return traits_.deterministic; }
  virtual Features features(const Case& /*c*/, const Configuration& /*configuration*/) const {
    return {};
  }

 private:
  Traits traits_;
};

}  // namespace simmer
