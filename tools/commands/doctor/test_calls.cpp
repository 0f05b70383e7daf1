#include <cerrno>
#include <filesystem>
#include <sstream>
#include <system_error>

#include "tools/cli/process.h"
#include "tools/commands/doctor/checks.h"
#include "tools/commands/installation.h"

namespace simmer::doctor {
namespace {

namespace fs = std::filesystem;
using cli::Captured;
using nlohmann::json;

/// The job gets the user's settings, but none of their files.
Captured run_job(std::vector<std::string> job, std::vector<std::string> variables = {}) {
  std::error_code ignored;
  std::string cache = fs::temp_directory_path(ignored) / "simmer-doctor-XXXXXX";
  if (::mkdtemp(cache.data()) == nullptr) {
    return {"it needs a temporary folder: " + std::generic_category().message(errno)};
  }
  job.insert(job.begin(), {cli::own_program(), "run", "--"});
  variables.insert(variables.end(), {"SIMMER_CACHE_DIR=" + cache, "SIMMER_CACHE_PATH=",
                                     "SIMMER_STATS=", "SIMMER_FORCE=", "SIMMER_LOG=warn"});
  Captured run = cli::capture(std::move(job), std::move(variables));
  fs::remove_all(cache, ignored);
  return run;
}

/// The job's last line; null if the job failed. Start-up scripts may print before it.
json findings_of(const Captured& run) {
  const std::string output = run.output.substr(0, run.output.find_last_not_of('\n') + 1);
  const json found = json::parse(output.substr(output.rfind('\n') + 1), nullptr, false);
  return run.failure.empty() && found.is_object() ? found : json();
}

/// The warning with which Simmer stood aside, if it did.
std::string warning_of(const Captured& run) {
  constexpr std::string_view kPrefix = "simmer: ";
  std::istringstream lines(run.errors);
  for (std::string line; std::getline(lines, line);) {
    for (const char* mark : {"without Simmer", "runs on stock", "keeps Python from"}) {
      if (line.starts_with(kPrefix) && line.find(mark) != std::string::npos) {
        return line.substr(kPrefix.size());
      }
    }
  }
  return "";
}

std::string remedy_for(const std::string& warning) {
  if (warning.starts_with("built for torch")) {
    return command::how_to_rebuild();
  }
  if (warning.starts_with("TORCH_DEVICE_BACKEND_AUTOLOAD")) {
    return "unset TORCH_DEVICE_BACKEND_AUTOLOAD, or add `import simmer` to the job";
  }
  if (!warning.empty()) {
    return command::kReinstall;
  }
  return "check SIMMER_MODE and SIMMER_DEVICES, and that no wrapper runs Python with -I or -E";
}

Check judge_call(const std::string& job, const json& intercepted, const Captured& run) {
  const std::string call = "a product in " + job;
  const bool on_cpu = intercepted.value("cpu", false);
  if (intercepted.value("cuda", false)) {
    return {"test call", call + " was intercepted on the GPU" + (on_cpu ? " and the CPU" : "")};
  }
  if (on_cpu && intercepted.contains("cuda")) {
    return {"test call", call + " was intercepted on the CPU, but not on the GPU", Status::kWarning,
            "unset SIMMER_DEVICES"};
  }
  if (on_cpu) {
    return {"test call", call + " was intercepted on the CPU"};
  }
  const std::string warning = warning_of(run);
  return {"test call", call + " was not intercepted" + (warning.empty() ? "" : ": " + warning),
          Status::kProblem, remedy_for(warning)};
}

/// `without_simmer` has used the same torch.
std::string remedy_after(const Captured& without_simmer) {
  return without_simmer.failure.empty()
             ? std::string(command::kReinstall) + ", since torch works without it"
             : "repair torch or its driver; without Simmer it fails too: " +
                   without_simmer.reason();
}

Check failed_job(const std::string& job, const Captured& run, const std::string& remedy) {
  return {"test call", job + " failed: " + run.reason(), Status::kProblem, remedy};
}

std::string python_on_path() {
  for (const char* name : {"python", "python3"}) {
    if (cli::capture({name, "--version"}).failure.empty()) {
      return name;
    }
  }
  return "";
}

}  // namespace

std::string remedy_for_crash(const command::Core& core) try {
  return remedy_after(cli::capture({core.program("probe")}, core.variables));
} catch (const command::Obstacle& obstacle) {
  return obstacle.remedy();
}

void check_libtorch_call(Checks& checks, const command::Core& core) try {
  const Captured run = run_job({core.program("probe")}, core.variables);
  const json found = findings_of(run);
  checks.push_back(found.is_null() ? failed_job("a LibTorch job", run, remedy_for_crash(core))
                                   : judge_call("a LibTorch job", found, run));
} catch (const command::Obstacle& obstacle) {
  checks.push_back(problem_of(obstacle));
}

void check_python_call(Checks& checks, const std::string& python) {
  const std::string remedy =
      "for Python jobs, install " + command::built_for() + ", or name their Python with --python";
  const Status without_torch = python.empty() ? Status::kWarning : Status::kProblem;
  const std::string program = python.empty() ? python_on_path() : python;
  if (program.empty() || !cli::capture({program, "--version"}).failure.empty()) {
    checks.push_back({"python", program.empty() ? "there is none on PATH" : "cannot run " + program,
                      without_torch, remedy});
    return;
  }
  const Captured run = run_job({program, command::library_folder() / "simmer" / "probe.py"});
  const json found = findings_of(run);
  if (found.is_null()) {
    const char* const plain =
        "import torch; "
        "x = torch.ones(8, 8, device='cuda' if torch.cuda.is_available() else 'cpu'); "
        "x.mm(x).cpu()";
    checks.push_back(
        failed_job("a job of " + program, run, remedy_after(cli::capture({program, "-c", plain}))));
    return;
  }
  const std::string name = found.value("python", program);
  if (!found.contains("torch")) {
    checks.push_back({"python", name + " has no torch", without_torch, remedy});
    return;
  }
  checks.push_back({"python", name + " has torch " + found.value("torch", "")});
  checks.push_back(judge_call("a Python job", found.at("intercepted"), run));
}

}  // namespace simmer::doctor
