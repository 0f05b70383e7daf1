#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "cache/record.h"
#include "model/cost_model.h"
#include "tuner/candidate.h"
#include "tuner/processor.h"

namespace simmer::tuner {

/// A case with its class.
struct Classified {
  const Case& c;
  const std::string& class_text;
};

/// A finding whose implementation is still the one that it was made with.
struct Result {
  Candidate candidate;
  cache::Finding finding;
};

/// What one processor's trials say about cases that have had none: how fast each candidate will be,
/// and which are trusted. Thread-safe.
class Predictor {
 public:
  struct Pick {
    Candidate candidate;
    double saving_us = 0;
  };

  explicit Predictor(const Processor& processor) : processor_(processor) {}

  void learn(const Classified& subject, const std::vector<Result>& results);

  double stock_us(const Classified& subject) const;
  /// A low estimate of the candidate's time, as a share of stock's.
  double hope(const Classified& subject, const Candidate& candidate) const;
  /// Whether any case of the class has been timed.
  bool knows(const Classified& subject) const;
  bool trusts(const Classified& subject, const Candidate& candidate) const;
  /// The trusted candidates that are confidently faster than stock over `calls` calls, set-up
  /// included, best first.
  std::vector<Pick> picks(const Classified& subject, double calls) const;

 private:
  struct Class {
    bool is_timed = false;
    std::vector<Candidate> passed;
    std::set<const Implementation*> failed;
    std::map<const Implementation*, std::vector<double>> recent_setups_us;
  };
  class Query;

  const Class* find(const Classified& subject) const;

  const Processor& processor_;
  mutable std::mutex mutex_;
  model::CostModel model_;
  std::unordered_map<std::string, Class> classes_;
};

}  // namespace simmer::tuner
