"""One handler for each kind of tool request. `dispatcher.TOOL_HANDLERS` lists them."""
