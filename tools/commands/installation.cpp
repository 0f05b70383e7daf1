#include "tools/commands/installation.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>
#include <tuple>

#include "runtime/shim/torch_kind.h"
#include "tools/cli/process.h"

namespace simmer::command {
namespace {

namespace fs = std::filesystem;
using Culprit = Obstacle::Culprit;
using shim::TorchKind;

Obstacle own_fault(const std::string& fact) { return {Culprit::kSimmer, fact, kReinstall}; }

/// For a library that is missing or damaged, and named in `fact`.
Obstacle library_fault(const std::string& fact) {
  if (fact.find("libtbb") != std::string::npos && is_wheel()) {
    return own_fault(fact);
  }
  return {Culprit::kTorch, fact,
          "install that library again, or add its folder to LD_LIBRARY_PATH"};
}

/// What ldd would print. A library that is not found has an empty path.
std::map<std::string, fs::path> libraries_of(const fs::path& program,
                                             std::vector<std::string> variables) {
  if (!fs::exists(program)) {
    throw own_fault(program.string() + " is missing");
  }
  variables.emplace_back("LD_TRACE_LOADED_OBJECTS=1");
  const cli::Captured trace = cli::capture({program}, std::move(variables));
  std::map<std::string, fs::path> libraries;
  std::istringstream lines(trace.output);
  for (std::string line; std::getline(lines >> std::ws, line);) {
    const std::size_t arrow = line.find(" => ");
    if (arrow != std::string::npos) {
      const std::string place = line.substr(arrow + 4);
      libraries.emplace(line.substr(0, arrow),
                        place == "not found" ? "" : place.substr(0, place.rfind(" (0x")));
    }
  }
  if (libraries.empty()) {
    const std::string fact = program.string() + " does not start: " + trace.reason();
    throw fact.find("while loading shared libraries") == std::string::npos ? own_fault(fact)
                                                                           : library_fault(fact);
  }
  return libraries;
}

/// The first is that of the core in lib/.
std::vector<TorchKind> kinds_of_cores() {
  const fs::path file = library_folder() / "simmer" / "build.json";
  std::vector<TorchKind> kinds;
  try {
    const auto build = nlohmann::json::parse(std::ifstream(file));
    const auto version = build.at("torch").get<std::string>();
    kinds.push_back({std::stoi(version), std::stoi(version.substr(version.find('.') + 1)),
                     build.at("cuda").get<int>()});
  } catch (const std::exception&) {
    throw own_fault(file.string() + " is missing or damaged");
  }
  std::error_code unreadable;
  for (const auto& entry : fs::directory_iterator(library_folder().parent_path(), unreadable)) {
    if (const auto kind = TorchKind::of_folder(entry.path().filename().c_str()); kind.major != 0) {
      kinds.push_back(kind);
    }
  }
  std::ranges::sort(kinds.begin() + 1, kinds.end(), {}, [](const TorchKind& kind) {
    return std::tuple(kind.major, kind.minor, kind.cuda);
  });
  return kinds;
}

/// That of the torch with this lib folder. One without headers is taken for `assumed`'s version.
TorchKind kind_in(const fs::path& folder, TorchKind assumed) {
  for (const char* name : {"csrc/api/include/torch/version.h", "headeronly/version.h"}) {
    std::ifstream header(folder.parent_path() / "include/torch" / name);
    for (std::string word; header >> word;) {
      if (word == "#define" && header >> word && word == "TORCH_VERSION_MAJOR") {
        header >> assumed.major;
      } else if (word == "TORCH_VERSION_MINOR") {
        header >> assumed.minor;
        break;
      }
    }
  }
  assumed.cuda = shim::cuda_of(folder.c_str());
  return assumed;
}

/// libtorch_cpu.so; empty if there is no such Python, or it has no torch.
fs::path torch_of(const std::string& python) {
  const cli::Captured run =
      cli::capture({python.empty() ? "python3" : python, "-c",
                    "import importlib.util as u; print(u.find_spec('torch').origin, end='')"});
  const fs::path origin = run.output.substr(run.output.rfind('\n') + 1);
  const fs::path library = origin.parent_path() / "lib/libtorch_cpu.so";
  return run.failure.empty() && fs::exists(library) ? library : "";
}

/// For a torch that is not on the run path: its lib folder, and those of NVIDIA's wheels beside it.
std::string search_path_for(const fs::path& folder) {
  std::string path = "LD_LIBRARY_PATH=" + folder.string();
  std::error_code absent;
  for (const auto& wheel :
       fs::directory_iterator(folder.parent_path().parent_path() / "nvidia", absent)) {
    path += ":" + (wheel.path() / "lib").string();
  }
  const std::string before = cli::variable("LD_LIBRARY_PATH");
  return before.empty() ? path : path + ":" + before;
}

}  // namespace

fs::path library_folder() {
  fs::path folder = cli::own_program().parent_path().parent_path() / "lib";
  if (!fs::exists(folder / kShim)) {
    throw own_fault((folder / kShim).string() +
                    " is missing; keep Simmer's bin and lib folders side by side");
  }
  return folder;
}

bool is_wheel() { return library_folder().parent_path().filename() == "_native"; }

std::string built_for() {
  std::string text;
  for (const TorchKind& kind : kinds_of_cores()) {
    text.append(text.empty() ? "torch " : ", ").append(kind.text().data());
  }
  return text;
}

fs::path Core::program(const char* name) const {
  fs::path file = folder / "simmer" / name;
  for (const auto& [library, path] : libraries_of(file, variables)) {
    if (path.empty()) {
      throw library_fault("the loader does not find " + library);
    }
  }
  return file;
}

Core find_core(const std::string& python) {
  const std::vector<TorchKind> kinds = kinds_of_cores();
  Core core{library_folder()};
  fs::path torch = libraries_of(core.folder / "simmer/helper", {})["libtorch_cpu.so"];
  const bool is_on_run_path = !torch.empty();
  if (!is_on_run_path) {
    torch = torch_of(python);
  }
  if (torch.empty()) {
    throw Obstacle(Culprit::kTorch, "Simmer was built for " + built_for() + ", but finds no torch",
                   "install torch, name a Python that has it in SIMMER_PYTHON, or add LibTorch's "
                   "lib folder to LD_LIBRARY_PATH");
  }
  const fs::path folder = fs::weakly_canonical(torch).parent_path();
  const TorchKind found = kind_in(folder, kinds.front());
  if (std::ranges::count(kinds, found) == 0) {
    throw Obstacle(Culprit::kTorch,
                   "Simmer was built for " + built_for() + ", but " +
                       folder.parent_path().string() + " is torch " + found.text().data(),
                   found.is_too_old() ? "install " + built_for() : how_to_rebuild());
  }
  if (found != kinds.front()) {
    core.folder.replace_filename(found.folder().data());
  }
  if (!is_on_run_path) {
    core.variables.push_back(search_path_for(folder));
  }
  return core;
}

std::string how_to_rebuild() {
  return "build Simmer again for that torch (with pip: install it from source), or use " +
         built_for();
}

}  // namespace simmer::command
