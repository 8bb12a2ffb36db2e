"""The one writer: sockets, timers, group commit and the carrying out of effects."""
