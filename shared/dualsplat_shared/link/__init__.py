"""Talking to `dualsplat serve` over ZeroMQ. docs/protocol.md describes it."""
