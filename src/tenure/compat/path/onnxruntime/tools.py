"""An offline tool."""

from tenure.compat import refuse_tool

refuse_tool(__name__)
