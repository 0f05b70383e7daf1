// Stands in for libcuda.so.1, with the few functions that the gate needs and some to watch.

#include <cstdint>
#include <cstring>
#include <initializer_list>

namespace {

constexpr int kNotInitialised = 3;

int hidden_synchronize(void* /*stream*/) { return 0; }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the driver's names
extern "C" {

int cuDriverGetVersion(int* version) {
  *version = 13000;
  return 0;
}

int cuDeviceGetCount([[maybe_unused]] int* count) {
#ifdef HAS_CONTEXT
  *count = 2;
  return 0;
#else
  return kNotInitialised;
#endif
}

int cuDevicePrimaryCtxGetState(int device, unsigned* /*flags*/, int* is_active) {
  *is_active = device;
  return 0;
}

int cuCtxGetCurrent(void** /*context*/) { return kNotInitialised; }

int cuCtxSynchronize() { return 0; }

int cuStreamSynchronize(void* /*stream*/) { return 0; }

/// Takes arguments in every kind of place, and returns the number that their digits make.
int cuFunctionOfALaterDriver(int a, int b, int c, int d, int e, int f, int g, float h, float i) {
  int number = 0;
  for (const int digit : {a, b, c, d, e, f, g, static_cast<int>(h), static_cast<int>(i)}) {
    number = (number * 10) + digit;
  }
  return number;
}

int cuGetProcAddress_v2(const char* name, void** function, int /*version*/, std::uint64_t flags,
                        void* /*status*/) {
  const auto synchronize = flags == 2 ? hidden_synchronize : cuStreamSynchronize;
  *function = std::strcmp(name, "cuStreamSynchronize") == 0 ? reinterpret_cast<void*>(synchronize)
                                                            : nullptr;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)

#ifdef __x86_64__
// Returns 1 if a variable holds a certain value, as the functions of some drivers test first.
asm(R"(.pushsection .data
state: .long 0x321cba00
.popsection
.pushsection .text
.globl cuMemFree
.type cuMemFree, @function
cuMemFree:
  cmpl $0x321cba00, state(%rip)
  je 1f
  xor %eax, %eax
  ret
1:
  mov $1, %eax
  ret
.popsection)");

#ifdef HAS_ODD_CODE
asm(R"(.pushsection .text
.globl cuLaunchKernel
.type cuLaunchKernel, @function
cuLaunchKernel:
  jmp cuCtxSynchronize@PLT
.popsection)");
#endif
#endif
