#pragma once

#include <ATen/core/Generator.h>
#include <c10/util/FunctionRef.h>

#include <cstdint>
#include <memory>

#include "cache/record.h"
#include "references/core/op.h"

namespace simmer::tuner {

/// A point in a stream's work: a CUDA event, or on the CPU a moment.
class Event {
 public:
  virtual ~Event() = default;

  /// After the work enqueued so far on this thread's current stream.
  virtual void place() = 0;
  /// Makes this thread's current stream wait for it. The host does not wait.
  virtual void hold_stream() const = 0;
  virtual bool is_reached() const = 0;
  /// Both must have been reached.
  virtual double us_since(const Event& earlier) const = 0;
};

/// One GPU, or the CPU, as the tuner uses it. Thread-safe.
class Processor {
 public:
  using Body = c10::function_ref<void()>;

  virtual ~Processor() = default;

  virtual c10::Device device() const = 0;
  virtual cache::Gpu identity() const = 0;
  /// The roofline: no implementation does this work much faster.
  virtual double floor_us(const Work& work) const = 0;
  /// The share of the tuner's host time that the job is taken to lose.
  virtual double host_share() const = 0;

  virtual std::unique_ptr<Event> make_event() const = 0;
  virtual at::Generator make_generator(std::uint64_t seed) const = 0;

  // On any thread, with that thread's current stream.
  virtual bool is_capturing() const { return false; }
  /// Whether a kernel's fault has killed the device for this process. A failed assertion is none.
  virtual bool has_failed() const { return false; }
  /// Whether the job could take as much memory again as it has ever held.
  virtual bool has_room_to_double() const { return true; }
  virtual void copy(void* to, const void* from, std::int64_t bytes) const = 0;
  /// Occupies the stream, so that the host can get ahead of it.
  virtual void stall(double /*us*/) const {}
  /// Makes this the current device, and lets `body` use it without breaking a graph capture.
  virtual void with_device(Body body) const { body(); }

  // On the tuner's thread.
  /// Runs `body` on a stream and in memory that the job does not use.
  virtual void run_trial(Body body) { body(); }
  /// Whether the job is waiting for the memory that the running trial holds.
  virtual bool is_memory_wanted() const { return false; }
  /// Gives back the memory kept between trials.
  virtual void rest() {}
};

std::unique_ptr<Processor> make_cpu();
std::unique_ptr<Processor> make_gpu(c10::Device device);

inline std::unique_ptr<Processor> make_processor(c10::Device device) {
  return device.is_cuda() ? make_gpu(device) : make_cpu();
}

}  // namespace simmer::tuner
