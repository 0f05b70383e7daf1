#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "tuner/history/cost_query.h"

namespace simmer::tuner {

/// What one processor's trials say about cases that have had none: how fast each candidate will be,
/// and which are trusted. Thread-safe.
class Predictor {
 public:
  struct Pick {
    Candidate candidate;
    double saving_us = 0;        // the likeliest, of the device's time per call
    double setup_saving_us = 0;  // once per case
  };

  /// A configuration that has not been timed on a case, and the pace of the default there.
  struct Alternative {
    Candidate candidate;
    Pace usual;
  };

  /// Starts from the shipped prior, which knows the architectures that it was measured on.
  explicit Predictor(const Processor& processor);
  /// A prior gives speeds, never trust.
  Predictor(const Card& card, std::shared_ptr<const model::Prior> prior);

  /// `calls_per_case` is as in a record.
  void learn(const Classified& subject, const std::vector<Result>& results,
             double calls_per_case = 0);
  /// Takes in timings from another GPU or version: only how the candidates compare with stock.
  /// Gives no trust.
  void advise(const Classified& subject, const std::vector<Result>& results);

  double stock_us(const Classified& subject) const;
  /// The likeliest cost of a call; 0 while the model knows nothing of the class.
  double expected_us(const Classified& subject, const Candidate& candidate) const;
  /// The candidate's time as a share of stock's, if it is this many `deviations` faster than
  /// expected.
  double optimistic_ratio(const Classified& subject, const Candidate& candidate,
                          double deviations) const;
  /// Whether any case of the class has been timed.
  bool knows(const Classified& subject) const;
  /// How often a job with changing shapes called each case of the class; infinite if none has.
  double calls_per_case(const Classified& subject) const;
  bool has_failed(const Classified& subject, const Implementation& implementation) const;
  bool trusts(const Classified& subject, const Candidate& candidate) const;
  /// The trusted candidates that are confidently faster than stock over `calls` calls, set-up
  /// included, best first.
  std::vector<Pick> picks(const Classified& subject, double calls) const;
  /// Whichever of the class's trusted candidates and of `others` is plainly fastest, if any plainly
  /// beats stock. None of an implementation that has failed in the class.
  std::optional<Pick> favourite(const Classified& subject, std::vector<Candidate> others) const;
  /// The indices of those of `untimed` that may well beat the best so far, most promising first.
  /// The less sure the model is, the more they are.
  std::vector<std::size_t> worth_timing(const Classified& subject,
                                        std::span<const Alternative> untimed, double best_us) const;

 private:
  struct Trusted {
    Candidate candidate;
    int passes = 0;
  };
  struct Class {
    bool is_timed = false;
    double calls_per_case = kInfinity;
    std::vector<Trusted> trusted;
    std::set<const Implementation*> failed;
    std::map<const Implementation*, std::vector<double>> recent_setups_us;

    void note_pass(const Candidate& candidate);
  };

  const Class* find(const Classified& subject) const;

  Card card_;
  mutable std::mutex mutex_;
  model::CostModel model_;
  std::unordered_map<std::string, Class> classes_;
};

}  // namespace simmer::tuner
