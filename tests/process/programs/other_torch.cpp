// All that the version guard sees of a torch release. Old ones do not report their version.

#ifdef SIMMER_REPORTED_MINOR

#include <cstdint>

extern "C" [[gnu::visibility("default")]] std::uint64_t aoti_torch_abi_version() {
  return (std::uint64_t{2} << 56) | (std::uint64_t{SIMMER_REPORTED_MINOR} << 48);
}

#endif
