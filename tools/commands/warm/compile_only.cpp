#include <tbb/parallel_for_each.h>

#include <iostream>
#include <map>
#include <mutex>

#include "cache/io/file_names.h"
#include "cache/record.h"
#include "cache/text.h"
#include "kernels/common/target.h"
#include "kernels/cuda/kernel_store.h"
#include "tools/commands/bench/case_list.h"
#include "tools/commands/helper.h"
#include "tools/commands/warm/progress_bar.h"
#include "tools/commands/warm/warm.h"
#include "tuner/device/quiet_thread.h"
#include "tuner/history/record_index.h"
#include "tuner/history/record_status.h"
#include "tuner/stats/log.h"

namespace simmer::warm {
namespace {

/// Prepares what may serve the case: its winner, and the others that passed, which predictions use.
void compile(const cache::Record& record) {
  const tuner::QuietThread quiet;
  const Case c = measure::parse_case(line_of(record), {c10::kCUDA, 0});
  const auto eligible = Registry::built_in().implementations(c);
  const auto past = tuner::RecordIndex(Registry::built_in()).add(*c.op, record, true);
  for (const auto& [candidate, finding] : past.results) {
    // The others only call libraries, and cannot even be prepared without their GPU.
    const bool is_compiled =
        finding.fingerprint.find(kernels::compiler_version()) != std::string::npos;
    if (is_compiled && finding.verdict == cache::Verdict::kPassed &&
        std::ranges::count(eligible, candidate.implementation) > 0) {
      candidate.implementation->prepare(c, candidate.configuration, Wait::kYes);
    }
  }
}

/// Returns how many failed.
int compile_all(const std::vector<cache::Record>& records) {
  std::map<std::pair<int, int>, std::vector<const cache::Record*>> by_kind;
  for (const cache::Record& record : records) {
    by_kind[{record.gpu.capability, record.gpu.processors}].push_back(&record);
  }
  ProgressBar progress(records.size(), "");
  int failed = 0;
  std::mutex mutex;
  for (const auto& [kind, some] : by_kind) {
    kernels::assumed_target() = kernels::Target::of_kind(kind.first, kind.second);
    tbb::parallel_for_each(some, [&](const cache::Record* record) {
      try {
        compile(*record);
      } catch (const std::exception& error) {
        const std::scoped_lock lock(mutex);
        ++failed;
        progress.note("cannot compile for " + line_of(*record) + ": " + log::summary(error));
      }
      const std::scoped_lock lock(mutex);
      progress.advance("");
    });
  }
  return failed;
}

}  // namespace

int compile_only(const Options& options) {
  const std::string folder = cache::kernel_folder(writable_cache());
  helper::keep_kernels();
  std::vector<cache::Record> records = read_sources(options.sources);
  std::erase_if(records, [](const cache::Record& record) {
    return record.gpu.capability == 0 || !cache::is_tuned(record);
  });
  if (records.empty()) {
    throw std::runtime_error("no case was tuned on a GPU, so there is nothing to compile");
  }
  std::string why;
  const std::size_t stale = std::erase_if(records, [&](const cache::Record& record) {
    const tuner::RecordStatus status = tuner::status_of(record, Registry::built_in());
    why = status.why;
    return !status.is_usable();
  });
  if (records.empty()) {
    throw std::runtime_error("every record is stale; the last because " + why);
  }

  const int failed = compile_all(records);
  if (kernels::KernelStore::unkept() > 0) {
    throw std::runtime_error("cannot keep kernels in " + folder +
                             "; it needs free space, and only this user may write to it");
  }
  std::cout << records.size() - failed << " ready, " << stale << " stale, " << failed
            << " failed; the kernels are in " << folder << '\n';
  return failed > 0 ? 1 : 0;
}

}  // namespace simmer::warm
