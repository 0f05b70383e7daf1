#pragma once

#include <span>
#include <string>

#include "tools/commands/bench/measurement.h"
#include "tuner/device/processor.h"

namespace simmer::measure {

/// What `simmer bench` prints.
class Report {
 public:
  Report(const tuner::Processor& processor, double copy_bytes_per_us)
      : processor_(processor), copy_bytes_per_us_(copy_bytes_per_us) {}

  std::string heading() const;
  /// Rows for stock, torch.compile, and either our best candidate or all of them.
  std::string table(const Measurement& measurement, bool all_candidates) const;
  /// One row for each family.
  std::string summary(std::span<const Measurement> measurements) const;
  /// The cases and the summary as one document.
  std::string json(std::span<const Measurement> measurements) const;

 private:
  struct Family;

  bool is_compute_bound(const Work& work) const;
  double share_of_copy(const Work& work, double us) const;
  std::string row(const Measurement& measurement, double device_us, double host_us,
                  const std::string& name) const;
  std::vector<Family> families(std::span<const Measurement> measurements) const;

  const tuner::Processor& processor_;
  double copy_bytes_per_us_;
};

/// The first line of a timings file, and one of the others. docs/internals/model.md describes them.
std::string timings_heading(const tuner::Processor& processor);
std::string timings_line(const Measurement& measurement);

}  // namespace simmer::measure
