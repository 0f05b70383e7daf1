#include "runtime/fusion/fusion.h"

#include <atomic>
#include <cstdlib>
#include <string_view>

#include "runtime/fusion/exposure.h"
#include "runtime/fusion/recorder.h"
#include "runtime/fusion/ticker.h"
#include "runtime/gate/gate.h"
#include "runtime/serve/scope.h"
#include "tuner/stats/log.h"

namespace simmer::fusion {
namespace {

struct Parts final : chain::Host {
  explicit Parts(tuner::Tuner& tuner)
      : stock(tuner.meter().stock_switch()), recorder(*gpus, tuner, [this] { watch_held(); }) {}

  void watch_held() try { ticker.wake(); } catch (const std::system_error& error) {
    log::warn("ops go one by one, for lack of a thread: " + log::summary(error));
    recorder.stop();
  }

  bool wants(const chain::Anchor& anchor) const override {
    return fusion::wants() && recorder.wants(anchor);
  }

  Outputs serve(const std::shared_ptr<const chain::Anchor>& anchor, const Call& call,
                Memory& memory, Keep keep) override {
    return recorder.serve(anchor, call, memory, keep);
  }

  /// Chains are exact, so they follow it at once, whatever their epoch.
  const tuner::StockSwitch& stock;
  const std::unique_ptr<Device> gpus = make_gpus();
  Recorder recorder;
  Ticker ticker{[this] { return recorder.on_tick(); }};
};

/// Never destroyed: the driver and the hooks may be called during exit.
std::atomic<Parts*> parts = nullptr;

std::string& reason() {
  static auto* const text = new std::string("Simmer does not serve a GPU");
  return *text;
}

int on_driver_call() noexcept {
  Parts* const own = parts.load(std::memory_order_acquire);
  return own != nullptr ? own->recorder.on_driver_call() : 0;
}

void check_settings(const tuner::Settings& settings) {
  if (const auto forced = settings.forced.find("chain");
      forced != settings.forced.end() && forced->second == tuner::kStock) {
    throw std::runtime_error("SIMMER_FORCE sets chain to stock");
  }
  // An error would be reported at another call than the one that the user is looking for.
  const char* const blocking = std::getenv("CUDA_LAUNCH_BLOCKING");
  if (blocking != nullptr && *blocking != '\0' && std::string_view(blocking) != "0") {
    throw std::runtime_error("CUDA_LAUNCH_BLOCKING is set");
  }
}

}  // namespace

std::string try_gate(const tuner::Settings& settings) try {
  check_settings(settings);
  make_gpus();
  gate::open("libcuda.so.1", on_driver_call);
  Exposure::install();
  return "";
} catch (const std::exception& error) {
  return error.what();
}

bool start(tuner::Tuner& tuner, const tuner::Settings& settings) {
  reason() = try_gate(settings);
  if (reason().empty()) {
    parts = new Parts(tuner);
  }
  return reason().empty();
}

void stop() {
  if (Parts* const own = parts) {
    own->recorder.stop();
    own->ticker.stop();
  }
}

void abandon() { parts = nullptr; }

void renew(tuner::Tuner& tuner) {
  if (parts != nullptr) {
    delete parts.exchange(new Parts(tuner));
  }
}

std::string obstacle() { return reason(); }

std::vector<std::shared_ptr<tuner::CaseState>> states() {
  Parts* const own = parts;
  return own != nullptr ? own->recorder.states() : decltype(states())();
}

bool wants() {
  const Parts* const own = parts.load(std::memory_order_acquire);
  // A scope forces or records single ops.
  return own != nullptr && !own->stock.is_on() && !Recorder::is_serving() &&
         (!runtime::Scope::is_in_use() || runtime::Scope::applicable().empty());
}

void serve(std::span<const Callee> callees, chain::Invocation* call,
           c10::function_ref<void()> pass_on) {
  parts.load(std::memory_order_acquire)
      ->recorder.serve(callees, call, c10::DispatchKey::CUDA, pass_on);
}

chain::Host* host() { return parts.load(std::memory_order_acquire); }

}  // namespace simmer::fusion
