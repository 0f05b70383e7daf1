#include "kernels/cuda/compiler.h"

#include <c10/util/ScopeExit.h>
#include <nvrtc.h>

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

  const std::string architecture = "--gpu-architecture=sm_" + std::to_string(capability);
  const std::array options{architecture.c_str(), "--std=c++20", "-default-device"};
  if (nvrtcCompileProgram(program, options.size(), options.data()) != NVRTC_SUCCESS) {
    throw std::runtime_error("cannot compile " + source.entry + ": " + log_of(program));
  }
  std::size_t size = 0;
  check(nvrtcGetCUBINSize(program, &size));
  std::string cubin(size, '\0');
  check(nvrtcGetCUBIN(program, cubin.data()));
  return cubin;
}

std::string compiler_version() {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  return "nvrtc " + std::to_string(major) + "." + std::to_string(minor);
}

}  // namespace simmer::kernels
