from commands.conftest import contained, gate

__all__ = ["contained", "gate"]
