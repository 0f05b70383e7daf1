// The child of `simmer warm`, in which candidates run and may crash.

#include <sys/resource.h>
#include <unistd.h>

#include "tools/commands/helper.h"
#include "tools/commands/warm/child.h"
#include "tools/commands/warm/warm.h"
#include "tuner/device/quiet_thread.h"
#include "tuner/stats/log.h"
#include "tuner/tuner.h"

namespace simmer::warm {

int work(const Options& options) {
  using enum Message::Kind;
  const rlimit no_core_files{};
  ::setrlimit(RLIMIT_CORE, &no_core_files);
  const Channel channel(Channel::kChildsDescriptor);
  const tuner::QuietThread quiet;
  try {
    helper::keep_kernels();
    const c10::Device device =
        helper::device_of(options.device, Share::from_environment().local_rank);
    tuner::Tuner tuner({}, Registry::built_in(), cache::locations_from_environment(),
                       tuner::make_processor);
    runtime::CaseTuner case_tuner(tuner, device);
    channel.send(case_tuner.answer({kReady, ""}));
    while (const std::optional<Message> request = channel.receive()) {
      // The limit is kept here, so that it also ends a child that hangs after its parent has gone.
      ::alarm(options.timeout_s);
      const Message answer = case_tuner.answer(*request);
      ::alarm(0);
      channel.send(answer);
    }
    return 0;
  } catch (const std::exception& error) {
    channel.send({kFailed, log::summary(error)});
    return 1;
  }
}

}  // namespace simmer::warm
