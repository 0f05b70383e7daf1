#include "kernels/cuda/compiler.h"

#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <stdexcept>

namespace simmer::kernels {
namespace {

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) {
    throw std::runtime_error(fmt::format("NVRTC: {}", nvrtcGetErrorString(result)));
  }
}

std::string log_of(nvrtcProgram program) {
  std::size_t size = 0;
  check(nvrtcGetProgramLogSize(program, &size));
  std::string log(size, '\0');
  check(nvrtcGetProgramLog(program, log.data()));
  return log;
}

/// The newest architecture that NVRTC knows and that is not newer than the GPU.
int nearest_architecture(int capability) {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> ascending(count);
  check(nvrtcGetSupportedArchs(ascending.data()));
  const auto newer = std::ranges::upper_bound(ascending, capability);
  if (newer == ascending.begin()) {
    throw std::runtime_error(
        fmt::format("{} cannot compile for a GPU as old as sm_{}", compiler_version(), capability));
  }
  return *std::prev(newer);
}

}  // namespace

std::string compile(const KernelSource& source, int capability) {
  const std::string text =
      fmt::format("#include \"kernels/cuda/device.cuh\"\n#define ENTRY_{}\n{}\n#line 1\n{}",
                  source.entry, source.prelude, source.file.text);
  std::vector<const char*> header_names;
  std::vector<const char*> header_texts;
  for (const SourceFile& header : headers_of(text)) {
    header_names.push_back(header.name);
    header_texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, text.c_str(), source.file.name,
                           static_cast<int>(header_names.size()), header_texts.data(),
                           header_names.data()));
  const auto destroy = c10::make_scope_exit([&] { nvrtcDestroyProgram(&program); });

  // Machine code also runs on the later GPUs of its major version. For others the driver compiles
  // PTX as it loads the kernel.
  const int nearest = nearest_architecture(capability);
  const bool is_ptx = nearest / 10 != capability / 10;
  const std::string architecture =
      fmt::format("--gpu-architecture={}_{}{}", is_ptx ? "compute" : "sm", nearest,
                  source.is_specific ? "a" : "");
  // The stack limit is the whole process's, and a child that the job starts would inherit it.
  const std::array options{architecture.c_str(), "--std=c++20", "-default-device",
                           "--modify-stack-limit=false"};
  if (nvrtcCompileProgram(program, options.size(), options.data()) != NVRTC_SUCCESS) {
    throw std::runtime_error(fmt::format("cannot compile {}: {}", source.entry, log_of(program)));
  }
  std::size_t size = 0;
  check((is_ptx ? nvrtcGetPTXSize : nvrtcGetCUBINSize)(program, &size));
  std::string code(size, '\0');
  check((is_ptx ? nvrtcGetPTX : nvrtcGetCUBIN)(program, code.data()));
  return code;
}

std::string compiler_version() {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  return fmt::format("nvrtc {}.{}", major, minor);
}

}  // namespace simmer::kernels
