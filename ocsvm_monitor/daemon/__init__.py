"""The daemon: the broker session, the main loop, the fit process, persistence, HTTP and systemd.
It may import every package except cli and demo."""
