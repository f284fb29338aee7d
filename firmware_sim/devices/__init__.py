"""Simulated sensors that play a log and implement the real protocols, on a pty, a socket or a fake BlueZ."""
