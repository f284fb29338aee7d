"""Status, rollback and result collection for gateways: locally, over ssh or over MQTT."""
