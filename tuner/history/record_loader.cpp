#include "tuner/history/record_loader.h"

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "cache/record.h"
#include "cache/text.h"
#include "tuner/device/fork_gate.h"
#include "tuner/history/record_status.h"
#include "tuner/stats/log.h"

namespace simmer::tuner {
namespace {

namespace fs = std::filesystem;

// The predictor is trained on a sample, so that its share of a load does not grow with the cache.
// The sample holds every rejection.
constexpr std::size_t kMostTimedCases = 1024;
constexpr std::size_t kMostTrainingCases = 4096;
constexpr std::size_t kMostAdvisedClasses = 256;

// A look asks the file system about each rank's file, so a larger fleet looks more seldom.
constexpr double kLeastTimeBetweenLooksUs = kSecond;
constexpr double kTimeBetweenLooksPerFileUs = 50 * kMillisecond;
constexpr double kMostShareOfTimeLooking = 0.05;

/// The verdicts alone.
std::vector<Result> untimed(std::vector<Result> results) {
  for (Result& result : results) {
    result.finding.device_us = 0;
  }
  return results;
}

}  // namespace

bool RecordLoader::is_from_here(const cache::Record& record) const {
  return record.gpu == identity_ && record.torch == torch_version();
}

void RecordLoader::read(Storage& storage, const std::atomic<bool>& stopping) {
  identity_ = processor_.identity();
  std::map<fs::path, Fit> fits;
  storage.read_all(bookmarks_, [&](const fs::path& location, cache::Record record) {
    if (stopping || !cache::is_tuned(record)) {
      return;
    }
    if (location.native() != storage.store().locations().writable.native()) {
      note(fits[location], record);
    }
    if (is_from_here(record)) {
      index_.add_stored(std::move(record));
    } else if (record.gpu.capability == identity_.capability) {
      keep_as_advice(std::move(record));
    }
  });
  if (!stopping) {
    complain_if_stale(fits, storage.store());
  }
  plan_next_look(clock_.now_us());
}

// The job may still register an op or an implementation that is unknown now.
bool RecordLoader::may_serve(const cache::Record& record) const try {
  const ForkGate::Inside inside;
  const Op* const op = registry_.find_op(record.op);
  if (op == nullptr) {
    return true;
  }
  const auto known = registry_.implementations(*op);
  return std::ranges::all_of(record.findings, [&](const cache::Finding& finding) {
    const bool matters = record.winner == kStock || record.winner == cache::candidate_name(finding);
    return !matters || index_.is_current(*op, finding) ||
           std::ranges::count(known, finding.implementation, &Implementation::name) == 0;
  });
} catch (const std::exception&) {
  return false;  // a library is missing
}

void RecordLoader::note(Fit& fit, const cache::Record& record) const {
  if (fit.serves) {
    return;
  }
  fit.serves = is_from_here(record) && may_serve(record);
  const auto nearness = [&](const cache::Record& each) {
    return std::pair(each.gpu == identity_, is_from_here(each));
  };
  if (!fit.nearest_miss || nearness(record) > nearness(*fit.nearest_miss)) {
    fit.nearest_miss = record;
  }
}

void RecordLoader::complain_if_stale(const std::map<fs::path, Fit>& fits,
                                     cache::Store& store) const {
  const bool one_serves = std::ranges::any_of(fits, [](auto& fit) { return fit.second.serves; });
  for (const auto& [location, fit] : fits) {
    // A fleet may list one bundle for each of its GPUs.
    if (fit.serves || !fit.nearest_miss || (one_serves && fit.nearest_miss->gpu != identity_)) {
      continue;
    }
    const std::string why = status_of(*fit.nearest_miss, registry_, {&identity_, 1}).why;
    store.report_stale("no record in " + location.string() + " can serve here (the nearest: " +
                       cache::printable(why) + "); `simmer warm` tunes their cases again");
  }
}

void RecordLoader::keep_as_advice(cache::Record record) {
  auto [entry, is_new] = advice_.try_emplace({record.op, record.class_text});
  if (is_new || cache::is_newer(record, entry->second)) {
    entry->second = std::move(record);
  }
  if (advice_.size() > kMostAdvisedClasses) {
    advice_.erase(std::prev(advice_.end()));  // the same ones stay in any order
  }
}

void RecordLoader::with_case(const Op& op, const std::string& case_text,
                             c10::function_ref<void(const Classified&)> body) const {
  ForkGate::give_way();
  try {
    const Case c = Case::parse(op, processor_.device(), case_text);
    if (!registry_.implementations(c).empty()) {
      body({c, op.class_of(c)});
    }
  } catch (const std::exception& error) {
    log::warn("ignoring a cache record for " + op.name() + ": " + log::summary(error));
  }
}

void RecordLoader::train(std::uint64_t revision, const std::atomic<bool>& stopping) {
  const auto changed_op = [&](const std::string& name) {
    const Op* const op = registry_.find_op(name);
    return op != nullptr && registry_.revision(*op) > revision ? op : nullptr;
  };
  // Backwards, because the model keeps best what it has heard last.
  const std::vector<RecordIndex::Name> names = index_.sample(kMostTrainingCases);
  for (std::size_t rank = names.size(); rank-- > 0 && !stopping;) {
    const RecordIndex::Name& name = names[rank];
    if (const Op* const op = changed_op(name.op)) {
      with_case(*op, name.case_text, [&](const Classified& subject) {
        const auto past = index_.find(*op, name.case_text).value_or(ResolvedRecord{});
        predictor_.learn(subject, rank < kMostTimedCases ? past.results : untimed(past.results),
                         past.calls_per_case);
      });
    }
  }
  for (auto next = advice_.begin(); next != advice_.end() && !stopping; ++next) {
    if (const Op* const op = changed_op(next->second.op)) {
      advise(*op, next->second);
    }
  }
}

void RecordLoader::advise(const Op& op, const cache::Record& record) {
  with_case(op, record.case_text, [&](const Classified& subject) {
    if (predictor_.knows(subject)) {
      return;
    }
    // Whatever their fingerprints: these are timings, and no more.
    const auto eligible = registry_.implementations(subject.c);
    std::vector<Result> results;
    for (const cache::Finding& finding : record.findings) {
      const auto found = std::ranges::find(eligible, finding.implementation, &Implementation::name);
      if (finding.implementation == kStock) {
        results.push_back({{}, finding});
      } else if (found != eligible.end()) {
        results.push_back({{*found, Configuration::parse(finding.configuration)}, finding});
      }
    }
    predictor_.advise(subject, results);
  });
}

bool RecordLoader::poll(cache::Store& store, const std::atomic<bool>& stopping) {
  const double started_us = clock_.now_us();
  if (started_us < next_look_us_) {
    return false;
  }
  const ForkGate::Outside outside;
  store.read_news(bookmarks_, [&](const fs::path& /*location*/, const cache::Record& record) {
    if (stopping || !cache::is_tuned(record) || !is_from_here(record)) {
      return;
    }
    const ForkGate::Inside inside;
    const Op* const op = registry_.find_op(record.op);
    const bool is_taken = op != nullptr && index_.add_shared(*op, record);
    if (is_taken || (op != nullptr && cache::has_rejection(record))) {
      has_had_news_ = true;
      with_case(*op, record.case_text, [&](const Classified& subject) {
        auto results = index_.resolve(*op, record).results;
        if (!is_taken) {  // it may have been heard before
          std::erase_if(results, [](const Result& result) {
            return result.finding.verdict != cache::Verdict::kRejected;
          });
        }
        predictor_.learn(subject, results);
      });
    }
  });
  plan_next_look(started_us);
  return has_had_news_;
}

void RecordLoader::plan_next_look(double started_us) {
  const double now = clock_.now_us();
  next_look_us_ =
      now + std::max({kLeastTimeBetweenLooksUs,
                      kTimeBetweenLooksPerFileUs * static_cast<double>(bookmarks_.size()),
                      (now - started_us) / kMostShareOfTimeLooking});
}

}  // namespace simmer::tuner
