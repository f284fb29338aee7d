"""Installs a model on gateways: locally, over ssh or over MQTT."""
