#pragma once

#include <c10/util/FunctionRef.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/fusion/chain_tree.h"
#include "runtime/fusion/device.h"
#include "runtime/fusion/run.h"
#include "runtime/fusion/sampler.h"
#include "tuner/tuner.h"

namespace simmer::fusion {

/// Follows the job's elementwise ops. Where they begin a chain that has a plan, it holds their
/// launches back, and makes one for all of them before anything else reaches the device. Other ops
/// launch at once, and teach it which chains the job has.
///
/// Thread-safe. Its lock is taken inside the driver's calls, and so under the allocator's lock. It
/// is therefore never held while memory is allocated or freed on the device, or the tuner is
/// called.
class Recorder {
 public:
  /// `on_hold` runs when a run's first op has been held. The caller must then see to on_tick().
  Recorder(Device& device, tuner::Tuner& tuner, std::function<void()> on_hold);

  /// Whether this thread's op calls are parts of one that the recorder is serving.
  static bool is_serving();

  /// Holds the call or passes it on. `call` is null if it cannot be described.
  void serve(std::span<const Callee> callees, chain::Invocation* call, c10::DispatchKey backend,
             c10::function_ref<void()> pass_on);

  /// Before each call of the driver. Returns the error of a held launch that failed, or 0.
  int on_driver_call() noexcept;
  /// Launches what is held if no op has come since the last tick and the device has nothing to do.
  /// False if nothing has been held since then.
  bool on_tick() noexcept;
  /// Launches what is held, and holds nothing from then on.
  void stop() noexcept;

  std::vector<std::shared_ptr<tuner::CaseState>> states();

 private:
  using Chain = ChainTree::Chain;
  class Lock;

  /// A run that has ended, for the tuner to hear of.
  struct Ending {
    Chain* chain;   // null if it was only the beginning of one
    Chain* server;  // whose plan launched its first ops, if any
    int held;
    std::int64_t elements;
  };

  /// What became of an attempt to hold an op.
  enum class Attempt : std::uint8_t { kHeld, kClashed, kRefused };

  bool may_begin_a_chain(std::span<const Callee> callees, const chain::Invocation& call) const;
  bool may_hold(const Instruction& instruction);
  bool hold(Instruction& instruction, chain::Invocation& call, chain::Stream stream);
  bool allocate(Instruction& instruction, chain::Invocation& call);
  /// Gives the call another result, and keeps the old one's memory from the allocator meanwhile.
  bool move_result(chain::Invocation& call, std::vector<at::Tensor>& clashing);
  Attempt try_to_hold(const Instruction& instruction, chain::Stream stream, bool may_clash);
  void observe(const Instruction& instruction, chain::Stream stream);
  void report_endings();
  void report(const Ending& ending);
  void update_plan(Chain& chain);

  // With the lock held.
  Run::Fit continue_or_begin(const Instruction& instruction, chain::Stream stream, bool may_clash);
  void launch_held() noexcept;
  void end_run() noexcept;

  Device& device_;
  tuner::Tuner& tuner_;
  const std::function<void()> on_hold_;

  std::mutex mutex_;
  ChainTree tree_;
  Run run_;
  // Of the run.
  c10::Device run_device_ = c10::kCPU;
  chain::Stream stream_;
  ChainTree::Branch* branch_ = nullptr;  // null once it has left a full tree
  Chain* server_ = nullptr;
  const chain::ChainPlan* plan_ = nullptr;  // while all its ops are held
  int held_ = 0;

  std::vector<Ending> endings_;
  std::uint64_t holds_ = 0;
  std::uint64_t holds_at_tick_ = 0;
  int error_ = 0;
  bool is_stopped_ = false;

  // What can be seen without the lock.
  Sampler sampler_;
  const chain::Function* const functions_ = chain::functions().data();
  /// For each function, whether a chain that begins with it has ever had a plan.
  std::vector<std::atomic<bool>> begins_a_chain_ =
      std::vector<std::atomic<bool>>(chain::functions().size());
  std::atomic<const void*> run_thread_ = nullptr;
  std::atomic<bool> has_debt_ = false;  // a launch is held, or its error has not been told
  std::atomic<bool> has_endings_ = false;

  /// One thread at a time reports, so it alone writes the chains' states and these counts.
  std::mutex report_mutex_;
  std::vector<Ending> reported_;
  const std::shared_ptr<tuner::CallCounts<tuner::Counter>> counts_;
};

}  // namespace simmer::fusion
