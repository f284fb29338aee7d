"""MQTT topics, messages and client."""
