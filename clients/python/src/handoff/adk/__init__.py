"""A drop-in for VeADK's `CreateAgentToolset` that runs teams on a handoff server. It needs the `adk` extra."""

from handoff.adk._toolset import CreateAgentToolset

__all__ = ["CreateAgentToolset"]
