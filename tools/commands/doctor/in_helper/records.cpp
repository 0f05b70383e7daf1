#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "cache/store.h"
#include "cache/text.h"
#include "tools/commands/doctor/in_helper/checks.h"
#include "tuner/history/record_status.h"

namespace simmer::doctor {
namespace {

using tuner::RecordStatus;

/// Counts cases rather than records, so that a bundle loses nothing by also serving other GPUs.
struct UsableShare {
  struct Loss {
    std::size_t cases = 0;
    std::string example;
  };

  std::size_t cases = 0;
  std::size_t usable = 0;
  std::size_t unchecked = 0;  // not among `cases`: only a job has their op or their winner
  std::map<RecordStatus::Kind, Loss> losses;

  double percent() const {
    return cases == 0 ? 100 : 100.0 * static_cast<double>(usable) / static_cast<double>(cases);
  }

  /// Rounded down, so that a share just below a threshold does not read as reaching it.
  std::string text() const {
    std::string others = "unchecked for " + cache::count_text(unchecked, "case") +
                         " of ops or kernels that a job adds";
    if (cases == 0) {
      return others;
    }
    return fmt::format("{:g}% usable here: {} of {}{}", std::floor(percent() * 10) / 10, usable,
                       cache::count_text(cases, "case"), unchecked > 0 ? ", and " + others : "");
  }
};

auto closeness_to_serving(const RecordStatus& status) {
  return std::tuple(status.is_usable(), status.needs_additions, status.kind);
}

std::vector<cache::Gpu> served_processors(const runtime::Options& options) {
  std::vector<cache::Gpu> gpus = tuner::local_gpus();
  std::erase_if(gpus, [&](const cache::Gpu& gpu) {
    return !(gpu.capability == 0 ? options.serve_cpu : options.serve_cuda);
  });
  return gpus;
}

UsableShare share_of(const std::vector<cache::Record>& records, const runtime::Options& options) {
  const std::vector<cache::Gpu> gpus = served_processors(options);
  // Of a case's records, the one that came closest to serving speaks for it.
  std::map<std::string, RecordStatus> cases;
  for (const cache::Record& record : records) {
    const RecordStatus found = gpus.empty() ? RecordStatus{RecordStatus::Kind::kOtherGpu,
                                                           "no device here is in SIMMER_DEVICES"}
                                            : tuner::status_of(record, Registry::built_in(), gpus);
    RecordStatus& best = cases.try_emplace(record.op + " " + record.case_text, found).first->second;
    if (closeness_to_serving(found) > closeness_to_serving(best)) {
      best = found;
    }
  }
  UsableShare share;
  for (const auto& [name, status] : cases) {
    if (status.needs_additions) {
      ++share.unchecked;
      continue;
    }
    ++share.cases;
    if (status.is_usable()) {
      ++share.usable;
    } else if (UsableShare::Loss& loss = share.losses[status.kind]; loss.cases++ == 0) {
      loss.example = name + ": " + status.why;
    }
  }
  return share;
}

}  // namespace

void check_cached_records(Checks& checks, const runtime::Options& options) {
  // The command itself reports the troubles of each location.
  cache::Store store(cache::locations_from_environment(), [](const std::string& /*trouble*/) {});
  const UsableShare share = share_of(store.load(), options);
  if (share.usable + share.unchecked > 0) {
    checks.push_back({"cache", share.text()});
  } else if (share.cases > 0) {
    checks.push_back({"cache", share.text() + ", such as " + share.losses.rbegin()->second.example,
                      Status::kWarning,
                      "jobs will tune afresh; `simmer warm` does that ahead of them"});
  }
}

void check_bundle(Checks& checks, const runtime::Options& options,
                  const std::filesystem::path& bundle, double least_percent) {
  const std::string export_again = "copy it again, or make it again with `simmer cache export`";
  bool is_troubled = false;
  cache::Store store({.read_only = {bundle}}, [&](const std::string& trouble) {
    is_troubled = true;
    checks.push_back({"bundle", trouble, Status::kProblem, export_again});
  });
  const UsableShare share = share_of(store.load(), options);
  if (share.cases + share.unchecked == 0) {
    if (!is_troubled) {
      checks.push_back(
          {"bundle", bundle.string() + " holds no tuned case", Status::kProblem, export_again});
    }
    return;
  }
  Check verdict{"bundle", bundle.string() + " is " + share.text()};
  if (share.percent() < least_percent) {
    verdict.fact += fmt::format("; that is below {:g}%", least_percent);
    verdict.status = Status::kProblem;
    verdict.remedy = "tune its cases on this machine with `simmer warm`, and export it again";
  }
  for (const auto& [kind, loss] : share.losses) {
    checks.push_back(
        {"bundle", cache::count_text(loss.cases, "case") + " cannot serve, such as " + loss.example,
         Status::kWarning, "jobs run these on predictions until they are tuned"});
  }
  checks.push_back(std::move(verdict));
}

}  // namespace simmer::doctor
