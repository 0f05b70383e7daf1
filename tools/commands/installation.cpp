#include "tools/commands/installation.h"

#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>
#include <stdexcept>

#include "tools/cli/process.h"

namespace simmer::command {
namespace {

namespace fs = std::filesystem;

/// Reads what ldd would print. A library that is not found has an empty path.
std::map<std::string, fs::path> parse_libraries(const std::string& trace) {
  std::map<std::string, fs::path> libraries;
  std::istringstream lines(trace);
  for (std::string line; std::getline(lines >> std::ws, line);) {
    const std::size_t arrow = line.find(" => ");
    if (arrow != std::string::npos) {
      const std::string place = line.substr(arrow + 4);
      libraries.emplace(line.substr(0, arrow),
                        place == "not found" ? "" : place.substr(0, place.rfind(" (0x")));
    }
  }
  return libraries;
}

/// Empty if this torch has come without its headers.
std::string version_in(const fs::path& torch) {
  std::map<std::string, std::string> macros;
  for (const char* name : {"headeronly/version.h", "csrc/api/include/torch/version.h"}) {
    std::ifstream header(torch / "include/torch" / name);
    for (std::string word, macro; header >> word;) {
      if (word == "#define" && header >> macro >> word) {
        macros.emplace(macro, word);
      }
    }
  }
  return macros.contains("TORCH_VERSION_MINOR")
             ? macros["TORCH_VERSION_MAJOR"] + "." + macros["TORCH_VERSION_MINOR"]
             : "";
}

std::optional<Obstacle> obstacle_in_torch(const fs::path& library) {
  const TorchKind wanted = built_for();
  const std::string built = "Simmer was built for " + wanted.text();
  if (library.empty()) {
    return Obstacle{built + ", which is no longer where it was",
                    "install that torch again, or add its lib folder to LD_LIBRARY_PATH"};
  }
  const fs::path folder = fs::weakly_canonical(library).parent_path();
  const std::string version = version_in(folder.parent_path());
  const TorchKind found{version.empty() ? wanted.version : version,
                        fs::exists(folder / "libtorch_cuda.so")};
  if (found == wanted) {
    return std::nullopt;
  }
  return Obstacle{built + ", but " + folder.parent_path().string() + " is " + found.text(),
                  how_to_rebuild()};
}

}  // namespace

fs::path library_folder() {
  fs::path folder = cli::own_program().parent_path().parent_path() / "lib";
  if (!fs::exists(folder / kShim)) {
    throw std::runtime_error((folder / kShim).string() +
                             " is missing; keep Simmer's bin and lib folders side by side");
  }
  return folder;
}

std::string TorchKind::text() const {
  return "torch " + version + (has_cuda ? " (CUDA)" : " (CPU only)");
}

TorchKind built_for() {
  const fs::path file = library_folder() / "simmer" / "build.json";
  try {
    const auto build = nlohmann::json::parse(std::ifstream(file));
    return {build.at("torch").get<std::string>(), build.at("cuda") != 0};
  } catch (const nlohmann::json::exception&) {
    throw std::runtime_error(file.string() + " is missing or damaged; install Simmer again");
  }
}

std::optional<Obstacle> obstacle_to(const fs::path& program) {
  const cli::Captured trace = cli::capture({program}, {"LD_TRACE_LOADED_OBJECTS=1"});
  const std::map<std::string, fs::path> libraries = parse_libraries(trace.output);
  if (libraries.empty() && !trace.failure.empty()) {
    return Obstacle{program.string() + " does not start, as " + trace.failure,
                    "install Simmer again"};
  }
  if (const auto torch = libraries.find("libtorch_cpu.so"); torch != libraries.end()) {
    if (auto obstacle = obstacle_in_torch(torch->second)) {
      return obstacle;
    }
  }
  for (const auto& [name, path] : libraries) {
    if (path.empty()) {
      return Obstacle{"the loader does not find " + name,
                      "install it, or add its folder to LD_LIBRARY_PATH"};
    }
  }
  return std::nullopt;
}

std::string how_to_rebuild() {
  return "build Simmer again for that torch (with pip: install it again from source), or go back "
         "to " +
         built_for().text();
}

}  // namespace simmer::command
