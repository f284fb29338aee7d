"""Synthetic herds: motion, labels and study files."""

from ethotag.firmware_sim.herd.study import make_herd, write_synthetic_log

__all__ = ["make_herd", "write_synthetic_log"]
