"""Broker and ssh URLs, credentials and the MQTT client."""
