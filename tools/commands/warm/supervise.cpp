// The parent of `simmer warm`. It never touches the device, so no candidate can take it down.

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <map>
#include <set>

#include "cache/control/crash_log.h"
#include "cache/host.h"
#include "cache/store.h"
#include "tools/commands/helper.h"
#include "tools/commands/warm/child.h"
#include "tools/commands/warm/progress_bar.h"
#include "tools/commands/warm/warm.h"
#include "tuner/stats/log.h"

namespace simmer::warm {
namespace {

using enum Message::Kind;

/// The crash log quarantines a candidate after three deaths, or after six if it never ran alone.
constexpr int kMostDeaths = 2 * cache::CrashLog::kQuarantineScore;
constexpr int kMostTimeouts = 3;

volatile std::sig_atomic_t stop_signal = 0;

/// The first signal lets the case at hand finish; a second one has its usual effect.
void stop_on_signals() {
  struct sigaction action{};
  action.sa_handler = [](int number) { stop_signal = number; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int number : {SIGINT, SIGTERM}) {
    ::sigaction(number, &action, nullptr);
  }
}

class Supervisor {
 public:
  Supervisor(const Options& options, Share share)
      : share_(share),
        prefix_(share.ranks > 1 ? fmt::format("rank {}: ", share.rank) : ""),
        helper_(options, false),
        python_(options, true) {}

  /// Those of this rank's cases that a trial would add to, the most called first.
  std::vector<std::string> wanted(std::vector<cache::Record> records) {
    std::ranges::stable_sort(records, std::greater{}, &cache::Record::calls_per_second);
    ProgressBar quiet(0, prefix_);
    std::set<std::pair<Message::Kind, std::string>> asked;
    std::map<std::string, Message::Kind> answers;
    std::vector<std::string> lines;
    for (const cache::Record& record : records) {
      const std::string line = line_of(record);
      if (stop_signal != 0 || !share_.holds(line)) {
        continue;
      }
      const Message request{record.gpu.name == child_for(line).device_name() ? kCheck : kAdapt,
                            line};
      if (!asked.emplace(request.kind, line).second) {
        continue;
      }
      const Message answer = ask(request, quiet);
      const bool is_case = answer.kind == kWanted || answer.kind == kKnown;
      if (!answers.emplace(is_case ? answer.text : line, answer.kind).second) {
        continue;
      }
      ++counts_[answer.kind];
      if (answer.kind == kWanted) {
        lines.push_back(answer.text);
        calls_per_case_[answer.text] = record.calls_per_case;
      } else if (!is_case) {
        quiet.note("skipped " + line + ": " + answer.text);
      }
    }
    return lines;
  }

  void tune(const std::vector<std::string>& lines) {
    ProgressBar progress(lines.size(), prefix_);
    for (const std::string& line : lines) {
      if (stop_signal != 0) {
        return;
      }
      const Message answer =
          ask({kTune, fmt::format("{}\n{}", line, calls_per_case_[line])}, progress);
      ++counts_[answer.kind];
      if (answer.kind == kTuned) {
        tuned_.insert(line);
        progress.advance(line + ": " + answer.text);
      } else {
        progress.note("cannot tune " + line + ": " + answer.text);
        progress.advance("");
      }
    }
  }

  /// A job shrugs off a cache that it cannot write to, but here the records are the whole point.
  void require_stored(const std::filesystem::path& folder) const {
    std::set<std::string> missing = tuned_;
    for (const cache::Record& record : cache::Store({.read_only = {folder}}, log::warn).load()) {
      if (record.time >= started_ms_) {
        missing.erase(line_of(record));
      }
    }
    if (!missing.empty()) {
      throw std::runtime_error(
          fmt::format("the results of {} cases did not reach {}", missing.size(), folder.string()));
    }
  }

  int conclude() {
    std::cout << fmt::format("{}{} tuned, {} already tuned, {} skipped, {} failed\n", prefix_,
                             counts_[kTuned], counts_[kKnown], counts_[kUnfit], counts_[kFailed]);
    if (stop_signal != 0) {
      std::cerr << "simmer: interrupted; the same command goes on from here\n";
      return 128 + stop_signal;
    }
    // At the first rank that fails, torchrun would stop the others.
    return counts_[kFailed] > 0 && share_.ranks == 1 ? 1 : 0;
  }

 private:
  Child& child_for(const std::string& line) {
    if (has_python_ && helper::needs_python(line.substr(0, line.find(' ')))) {
      try {
        python_.device_name();
        return python_;
      } catch (const std::runtime_error& error) {
        has_python_ = false;
        log::warn(std::string("going on without Python, which SIMMER_PYTHON names: ") +
                  error.what());
      }
    }
    return helper_;
  }

  /// Asks again after a death, which the crash log has held against the candidates that were
  /// running.
  Message ask(const Message& request, ProgressBar& progress) {
    for (int deaths = 1, timeouts = 0;; ++deaths) {
      try {
        return child_for(request.text).ask(request);
      } catch (const Child::Died& death) {
        timeouts += death.timed_out ? 1 : 0;
        if (deaths > kMostDeaths || timeouts > kMostTimeouts || stop_signal != 0) {
          return {kFailed, death.what()};
        }
        progress.note(request.text.substr(0, request.text.find('\n')) + ": " + death.what() +
                      "; trying again");
      }
    }
  }

  Share share_;
  std::string prefix_;
  Child helper_;
  Child python_;
  bool has_python_ = true;
  std::int64_t started_ms_ = cache::ms_since_1970();
  std::map<Message::Kind, int> counts_;
  std::map<std::string, double> calls_per_case_;
  std::set<std::string> tuned_;
};

}  // namespace

int supervise(const Options& options) {
  const Share share = Share::from_environment();
  const std::filesystem::path folder = writable_cache();
  std::vector<cache::Record> records = read_sources(options.sources);
  const bool on_cpu = options.device == "cpu";
  const std::size_t others = std::erase_if(
      records, [&](const cache::Record& record) { return (record.gpu.capability == 0) != on_cpu; });
  if (records.empty()) {
    throw std::runtime_error(
        others > 0
            ? std::string("all the recorded cases are for --device ") + (on_cpu ? "cuda" : "cpu")
            : "no case is recorded in " + folder.string() +
                  "; name a bundle, or first run a few steps of the job with `simmer run`");
  }
  stop_on_signals();
  Supervisor supervisor(options, share);
  supervisor.tune(supervisor.wanted(std::move(records)));
  supervisor.require_stored(folder);
  return supervisor.conclude();
}

}  // namespace simmer::warm
