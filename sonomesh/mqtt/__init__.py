"""Tells a home's other programs where sound is, over MQTT. docs/mqtt.md lists the topics."""
