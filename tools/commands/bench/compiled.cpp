#include "tools/commands/bench/compiled.h"

#include <c10/util/ScopeExit.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <stdexcept>

#include "tools/cli/process.h"

namespace simmer::measure {

void time_compiled(std::span<Measurement> measurements, c10::Device device) {
  std::vector<std::string> words{"python3", cli::own_program().parent_path() / "compiled_ops.py",
                                 c10::DeviceTypeName(device.type(), /*lower_case=*/true)};
  std::vector<Measurement*> asked;
  for (Measurement& measurement : measurements) {
    if (measurement.c) {
      words.push_back(measurement.line);
      asked.push_back(&measurement);
    }
  }
  const int output = ::memfd_create("timings", MFD_CLOEXEC);
  const auto close = c10::make_scope_exit([&] { ::close(output); });
  if (cli::wait_for(cli::spawn(words, {.handovers = {{output, STDOUT_FILENO}}})) != 0) {
    throw std::runtime_error("--compiled needs a python3 with torch on PATH, and that one failed");
  }
  std::ifstream lines("/proc/self/fd/" + std::to_string(output));
  std::size_t index = 0;
  for (double us = 0; lines >> index >> us;) {
    asked.at(index)->compiled_us = us;
  }
}

}  // namespace simmer::measure
