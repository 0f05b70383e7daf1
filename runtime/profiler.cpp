// Torch's profiler tells its plug-ins when a profile begins, before it records anything. This one
// records nothing.

#include <kineto/libkineto.h>

#include <utility>

#include "runtime/instance.h"

namespace simmer::runtime {
namespace {

using Activities = std::set<libkineto::ActivityType>;
using Session = std::unique_ptr<libkineto::IActivityProfilerSession>;

class Pause final : public libkineto::IActivityProfilerSession {
 public:
  explicit Pause(tuner::Tuner& tuner) : paused_(&tuner) {
    ++torch_profiles().begun;
    ++torch_profiles().open;
    tuner.pause();
  }
  ~Pause() override { end(); }
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;

  void start() override {}
  void stop() override { end(); }

  std::vector<std::string> errors() override { return {}; }
  using IActivityProfilerSession::processTrace;
  void processTrace(libkineto::ActivityLogger& /*logger*/) override {}
  std::unique_ptr<libkineto::DeviceInfo> getDeviceInfo() override { return nullptr; }
  std::vector<libkineto::ResourceInfo> getResourceInfos() override { return {}; }
  std::unique_ptr<libkineto::CpuTraceBuffer> getTraceBuffer() override { return nullptr; }

 private:
  void end() {
    if (tuner::Tuner* const tuner = std::exchange(paused_, nullptr); tuner && !is_forked_child()) {
      --torch_profiles().open;
      tuner->resume();
    }
  }

  tuner::Tuner* paused_;
};

class PlugIn final : public libkineto::IActivityProfiler {
 public:
  explicit PlugIn(tuner::Tuner& tuner) : tuner_(tuner) {}

  const std::string& name() const override { return name_; }
  const Activities& availableActivities() const override { return none_; }

  Session configure(const Activities& /*activities*/,
                    const libkineto::Config& /*config*/) override {
    return is_forked_child() ? nullptr : std::make_unique<Pause>(tuner_);
  }
  Session configure(std::int64_t /*start_ms*/, std::int64_t /*duration_ms*/,
                    const Activities& activities, const libkineto::Config& config) override {
    return configure(activities, config);
  }

 private:
  tuner::Tuner& tuner_;
  std::string name_ = "simmer";
  Activities none_;
};

}  // namespace

TorchProfiles& torch_profiles() {
  static TorchProfiles counts;
  return counts;
}

void pause_while_profiling(tuner::Tuner& tuner) {
  libkineto::api().registerProfilerFactory([&tuner] { return std::make_unique<PlugIn>(tuner); });
}

}  // namespace simmer::runtime
