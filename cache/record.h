#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace simmer::cache {

/// A kind of processor. Never a UUID or an ordinal, so that records carry across a fleet.
struct Gpu {
  std::string name;    // "NVIDIA H200", or the CPU's model name
  int capability = 0;  // 90 for compute capability 9.0; 0 for a CPU
  int processors = 0;  // multiprocessors, or the threads that torch uses on a CPU

  bool operator==(const Gpu&) const = default;
};

enum class Verdict : std::uint8_t {
  kTimed,     // never validated, because it was not fast enough to matter
  kPassed,    // validated on this case
  kRejected,  // failed validation, or failed to run
};

/// What one trial found out about one candidate.
struct Finding {
  std::string implementation;  // "stock" for PyTorch's own
  std::string configuration;   // complete and self-describing; never an index into a list
  std::string fingerprint;     // of the implementation's source and the libraries that it calls
  Verdict verdict = Verdict::kTimed;
  std::string reason;         // why it was rejected
  double device_us = 0;       // per call; 0 when it was not timed
  double host_us = 0;         // per call
  double setup_us = 0;        // once per case
  double predicted_us = 0;    // the model's cost per call, before the trial; 0 without one
  double error_to_limit = 0;  // the greatest of its errors in validation, each over its limit

  bool operator==(const Finding&) const = default;
};

/// One tuned case on one kind of GPU.
struct Record {
  Gpu gpu;
  std::string torch;  // the torch version, which decides what stock does
  std::string op;
  std::string case_text;
  std::string class_text;
  std::vector<Finding> findings;  // stock among them
  std::string winner;             // candidate_name() of one of the findings
  double speedup = 1;             // of the winner over stock
  std::int64_t time = 0;          // of the trial, in milliseconds since 1970
  double calls_per_second = 0;    // in the job that made the record; 0 if unknown
  /// If that job's shapes kept changing: how often it called each case of the class. Else 0.
  double calls_per_case = 0;
  // So that a reader needs neither the op nor the GPU to judge a time. 0 if unknown.
  double flops = 0;
  double bytes = 0;
  double floor_us = 0;  // the roofline

  bool operator==(const Record&) const = default;
};

/// A record without findings and winner only names a case that a job met, so that it can be tuned
/// later. It never serves, and never outranks a tuned one.
inline bool is_tuned(const Record& record) { return !record.findings.empty(); }

/// Its winner is the model's pick, which has been validated but not timed. It serves until a trial
/// replaces it, and never outranks a record of one.
inline bool is_preview(const Record& record) {
  return is_tuned(record) && record.winner != "stock" &&
         std::ranges::all_of(record.findings, [](const Finding& finding) {
           return finding.device_us == 0 && finding.predicted_us > 0;
         });
}

/// "implementation", or "implementation:configuration".
inline std::string candidate_name(const Finding& finding) {
  return finding.configuration.empty() ? finding.implementation
                                       : finding.implementation + ":" + finding.configuration;
}

}  // namespace simmer::cache
