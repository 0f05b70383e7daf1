#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <memory>
#include <set>
#include <stdexcept>
#include <utility>

#include "cache/record.h"
#include "cache/store.h"
#include "cache/text.h"
#include "tools/cli/subcommand.h"
#include "tools/commands/explain/explanation.h"
#include "tools/commands/forwarded.h"
#include "tuner/history/record_status.h"
#include "tuner/stats/log.h"

namespace simmer::explain {
namespace {

struct Question {
  std::string op;
  std::string case_part;
  bool as_json = false;
};

/// A cache may also hold ops that this build lacks.
void require_known(const std::string& op, const std::vector<cache::Record>& records) {
  std::set<std::string> names;
  for (const Op* known : Registry::built_in().ops()) {
    names.insert(known->name());
  }
  for (const cache::Record& record : records) {
    names.insert(record.op);
  }
  if (!names.contains(op)) {
    throw std::runtime_error(
        fmt::format("there is no op '{}'; expected one of {}", op, fmt::join(names, ", ")));
  }
}

void print_json(const std::vector<Explanation>& explanations) {
  std::cout << '[';
  const char* separator = "\n";
  for (const Explanation& explanation : explanations) {
    std::cout << std::exchange(separator, ",\n") << explanation.json();
  }
  std::cout << "\n]\n";
}

void print_absence(const Question& question, const cache::Locations& locations) {
  std::cout << "No record" << (question.op.empty() ? "" : " of " + question.op)
            << (question.case_part.empty() ? "" : " with '" + question.case_part + "'") << " in "
            << locations.writable << (locations.read_only.empty() ? "" : " or SIMMER_CACHE_PATH")
            << ".\nA job leaves one only in tune mode, and for a case that an implementation takes."
               "\nWith SIMMER_LOG=info it says at its exit what stayed on stock, and why.\n";
}

void print_text(const std::vector<Explanation>& explanations, bool has_untuned) {
  // After an upgrade, the stale records would otherwise hide the current ones.
  for (const bool stale : {false, true}) {
    for (const Explanation& explanation : explanations) {
      if (explanation.is_stale() == stale) {
        explanation.print(std::cout);
        std::cout << '\n';
      }
    }
  }
  std::cout << "Times are microseconds per call, and set-up per case. The greater of DEVICE and "
               "HOST decides.\n"
            << (has_untuned ? "`simmer warm` tunes the missing cases.\n" : "");
}

int answer(const Question& question) {
  const cache::Locations locations = cache::locations_from_environment();
  std::vector<cache::Record> records = cache::Store(locations, log::warn).load_with_untuned();
  if (!question.op.empty()) {
    require_known(question.op, records);
  }
  std::erase_if(records, [&](const cache::Record& record) {
    return (!question.op.empty() && record.op != question.op) ||
           record.case_text.find(question.case_part) == std::string::npos;
  });

  const std::vector<cache::Gpu> local = tuner::local_gpus();
  std::vector<Explanation> explanations;
  explanations.reserve(records.size());
  for (const cache::Record& record : records) {
    explanations.emplace_back(record, Registry::built_in(), local);
  }
  if (question.as_json) {
    print_json(explanations);
  } else if (records.empty()) {
    print_absence(question, locations);
  } else {
    print_text(explanations, !std::ranges::all_of(records, cache::is_tuned));
  }
  if (!std::cout.flush()) {
    throw std::runtime_error("cannot write to standard output");
  }
  return 0;
}

cli::Action define(CLI::App& command) {
  const auto question = std::make_shared<Question>();
  command.add_option("OP", question->op, "Only this op, such as mm");
  command.add_option("--case", question->case_part, "Only the cases that contain this text");
  command.add_flag("--json", question->as_json, "Print an array with one object per case");
  return [question](const cli::CommandLine& /*line*/) { return answer(*question); };
}

const cli::Subcommand kExplain("explain", command::kForwarded.at("explain"), define);

}  // namespace
}  // namespace simmer::explain
