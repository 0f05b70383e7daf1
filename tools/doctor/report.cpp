#include <algorithm>
#include <iomanip>

#include "cache/text.h"
#include "tools/doctor/checks.h"

namespace simmer::doctor {

std::string failure_of(const command::Captured& run) {
  const std::string errors = run.errors.substr(0, run.errors.find_last_not_of(" \n") + 1);
  return errors.empty() ? run.failure : errors.substr(errors.rfind('\n') + 1);
}

void print_report(const Checks& checks, std::ostream& out) {
  constexpr int kStatusWidth = 9;
  constexpr int kTopicWidth = 11;
  for (const Check& check : checks) {
    const std::string status = check.status == Status::kProblem
                                   ? "PROBLEM"
                                   : nlohmann::json(check.status).get<std::string>();
    out << std::left << std::setw(kStatusWidth) << status << std::setw(kTopicWidth) << check.topic
        << cache::printable(check.fact) << '\n';
    if (!check.remedy.empty()) {
      out << std::string(kStatusWidth + kTopicWidth, ' ')
          << "remedy: " << cache::printable(check.remedy) << '\n';
    }
  }
  const auto problems = std::ranges::count(checks, Status::kProblem, &Check::status);
  out << '\n'
      << (problems == 0 ? "No" : std::to_string(problems))
      << (problems == 1 ? " problem" : " problems") << " found.\n";
}

}  // namespace simmer::doctor
