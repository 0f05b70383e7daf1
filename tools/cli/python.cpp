#include "tools/cli/python.h"

#include <cstdlib>
#include <utility>

#include "cache/environment.h"

namespace simmer::cli {
namespace {

std::vector<std::string> command_of(const Python& python) {
  const std::string program = cache::typed_path(std::getenv("SIMMER_PYTHON"));
  std::vector<std::string> words{program.empty() ? "python3" : program, "-m", python.module};
  words.insert(words.end(), python.arguments.begin(), python.arguments.end());
  return words;
}

std::string search_path_of(const Python& python) {
  const std::string others = variable("PYTHONPATH");
  return python.folder.string() + (others.empty() ? "" : ":" + others);
}

}  // namespace

pid_t Python::spawn(SpawnOptions options) const {
  options.variables.push_back("PYTHONPATH=" + search_path_of(*this));
  options.variables.emplace_back("SIMMER_FORCE=");
  return cli::spawn(command_of(*this), std::move(options));
}

int Python::become() const {
  setenv("PYTHONPATH", search_path_of(*this).c_str(), 1);
  unsetenv("SIMMER_FORCE");
  return cli::become(command_of(*this));
}

}  // namespace simmer::cli
