"""The messages between processes, each declared once, and their framing."""
