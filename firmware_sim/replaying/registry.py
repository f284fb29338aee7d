"""The replay targets and default limits. The command line reads this module at start-up."""

from ethotag.firmware_sim.cortex_m.toolchain import CORES

GATEWAY_TARGET = "gateway"
TARGETS = (GATEWAY_TARGET, *CORES)
DEFAULT_MAX_ACCURACY_DROP = 0.01
DEFAULT_MAX_GROUP_DROP = 0.25
DEFAULT_MAX_CHANGED = 0.05
