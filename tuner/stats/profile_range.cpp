#include "tuner/stats/profile_range.h"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>

namespace simmer::tuner {
namespace {

/// In a domain of its own, a range cannot upset the nesting of the job's.
nvtxDomainHandle_t domain() {
  static const nvtxDomainHandle_t handle = nvtxDomainCreateA("simmer");
  return handle;
}

}  // namespace

ProfileRange::ProfileRange(const std::string& name) {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name.c_str();
  nvtxDomainRangePushEx(domain(), &attributes);
}

ProfileRange::~ProfileRange() { nvtxDomainRangePop(domain()); }

}  // namespace simmer::tuner

#else

namespace simmer::tuner {

ProfileRange::ProfileRange(const std::string& /*name*/) {}

ProfileRange::~ProfileRange() = default;

}  // namespace simmer::tuner

#endif
