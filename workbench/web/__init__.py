"""The workbench's pages, forms and WebSocket consumer."""
