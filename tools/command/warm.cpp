#include "tools/command/launch.h"

namespace simmer::command {
namespace {

const cli::Subcommand kWarm("warm", "Tune recorded cases at full speed, without their job",
                            in_helper);

}  // namespace
}  // namespace simmer::command
