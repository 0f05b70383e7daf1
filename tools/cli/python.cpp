#include "tools/cli/python.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>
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

std::vector<std::string> variables_of(const Python& python) {
  const std::string others = variable("PYTHONPATH");
  return {"PYTHONPATH=" + python.folder.string() + (others.empty() ? "" : ":" + others),
          "SIMMER_FORCE="};
}

}  // namespace

pid_t Python::spawn(SpawnOptions options) const {
  std::ranges::move(variables_of(*this), std::back_inserter(options.variables));
  return cli::spawn(command_of(*this), std::move(options));
}

int Python::become() const { return cli::become(command_of(*this), variables_of(*this)); }

}  // namespace simmer::cli
