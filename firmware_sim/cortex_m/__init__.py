"""Runs exported C on an emulated Cortex-M: `toolchain` builds it, `emulator` runs it, `tag` drives it."""
