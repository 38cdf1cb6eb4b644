"""Operator commands: the control socket, the command handlers and the audit log.
It may import the packages below the daemon. `protocol` imports only `errors`, for CLI start-up."""
