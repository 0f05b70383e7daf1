#include "kernels/cuda/compiler.h"

#include <c10/util/ScopeExit.h>
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <stdexcept>

namespace simmer::kernels {
namespace {

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) {
    throw std::runtime_error(std::string("NVRTC: ") + nvrtcGetErrorString(result));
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
    throw std::runtime_error(compiler_version() + " cannot compile for a GPU as old as sm_" +
                             std::to_string(capability));
  }
  return *std::prev(newer);
}

}  // namespace

std::string compile(const KernelSource& source, int capability) {
  std::vector<const char*> header_names{"device.cuh"};
  std::vector<const char*> header_texts{
#include "kernels/cuda/device.cuh.inc"
  };
  for (const SourceFile& header : source.headers) {
    header_names.push_back(header.name);
    header_texts.push_back(header.text);
  }
  const std::string text =
      "#include \"device.cuh\"\n" + source.prelude + "\n#line 1\n" + source.file.text;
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
      std::string("--gpu-architecture=") + (is_ptx ? "compute_" : "sm_") + std::to_string(nearest);
  // The stack limit is the whole process's, and a child that the job starts would inherit it.
  const std::array options{architecture.c_str(), "--std=c++20", "-default-device",
                           "--modify-stack-limit=false"};
  if (nvrtcCompileProgram(program, options.size(), options.data()) != NVRTC_SUCCESS) {
    throw std::runtime_error("cannot compile " + source.entry + ": " + log_of(program));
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
  return "nvrtc " + std::to_string(major) + "." + std::to_string(minor);
}

}  // namespace simmer::kernels
