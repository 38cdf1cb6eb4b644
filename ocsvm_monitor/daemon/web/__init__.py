"""The read-only HTTP server: metrics, health checks, the JSON API and the status page.
It may import the layers below the daemon, and no other module of the daemon."""
