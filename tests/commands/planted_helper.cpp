// Linked into a copy of the helper program: a faulty candidate, and a way to make up records.

#include <ATen/ops/mm.h>
#include <torch/version.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <utility>

#include "cache/store.h"
#include "kernels/common/target.h"
#include "references/core/registry.h"
#include "references/support/product.h"
#include "tests/support/planted.h"
#include "tools/cli/subcommand.h"
#include "tools/commands/bench/case_list.h"
#include "tuner/stats/log.h"
#include "tuner/trial/trial_entry.h"

namespace simmer::test {
namespace {

std::string fault() {
  const char* const name = std::getenv("PLANTED_FAULT");
  return name == nullptr ? "" : name;
}

Outputs faulty_product(const Call& call, Memory& /*memory*/) {
  if (fault() == "crash") {
    std::raise(SIGSEGV);
  } else if (fault() == "hang") {
    // Skips to the end of the test's time limit, if that is running, so the limit can be generous.
    if (const unsigned left = ::alarm(0); left > 0 && left <= 250) {
      ::kill(::getpid(), SIGALRM);
    }
    ::pause();
  } else if (static bool sent = false; fault() == "interrupt" && !std::exchange(sent, true)) {
    // As a launcher does, to the whole group.
    ::kill(::getppid(), SIGTERM);
    std::raise(SIGTERM);
  }
  // It leaves out all but one term of each sum, so nothing that is right can match its speed.
  return {at::mm(call.inputs[0]->slice(1, 0, 1), call.inputs[1]->slice(0, 0, 1))};
}

[[maybe_unused]] const bool kIsPlanted = [] {
  if (!fault().empty()) {
    Registry::built_in().add_own(
        "mm",
        std::make_shared<Planted>(Implementation::Traits{"planted", c10::kCPU}, faulty_product));
  }
  return true;
}();

/// As if the default of each implementation had passed, and the last had won.
void add_findings(const std::string& line, cache::Record& record) {
  kernels::assumed_target() =
      kernels::Target::of_kind(record.gpu.capability, record.gpu.processors);
  const Case c = measure::parse_case(line, {c10::kCUDA, 0});
  record.findings.push_back(tuner::TrialEntry{.verdict = cache::Verdict::kPassed}.finding());
  for (const Implementation* implementation : Registry::built_in().implementations(c)) {
    // Only cuBLASLt on a GPU can list those of a product.
    const Configuration first = c.op->family() == "matmul"
                                    ? Configuration{{"extend", 1}}
                                    : implementation->configurations(c).at(0);
    record.findings.push_back(
        tuner::TrialEntry{.candidate = {implementation, first}, .verdict = cache::Verdict::kPassed}
            .finding());
  }
  record.winner = cache::candidate_name(record.findings.back());
}

/// record -- CAPABILITY TORCH CASE...: with capability 0, cases that another CPU met but did not
/// tune; else cases that such a GPU has tuned. The torch "this" is the one at hand.
int record(const cli::CommandLine& line) {
  cache::Store store(cache::locations_from_environment(), log::warn);
  for (const std::string& text : std::span(line.job).subspan(2)) {
    cache::Record made{.gpu = {"made up", std::stoi(line.job[0]), 132},
                       .torch = line.job[1] == "this" ? TORCH_VERSION : line.job[1],
                       .op = text.substr(0, text.find(' ')),
                       .case_text = text.substr(text.find(' ') + 1),
                       .time = 1};
    if (made.gpu.capability > 0) {
      add_findings(text, made);
    }
    store.append(made);
  }
  return 0;
}

const cli::Subcommand kRecord("record", "Make up records",
                              [](CLI::App& /*command*/) { return cli::Action(record); },
                              {.takes_job = true});

}  // namespace
}  // namespace simmer::test
