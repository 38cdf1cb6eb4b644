mqtt:
  url: mqtt://mosquitto:1883
http:
  listen: 0.0.0.0:10883                 # inside the container
  external_url: http://localhost:10883  # the URL for browsers
  allowed_hosts: [monitor]              # the name that Prometheus scrapes
groups:
  machines:
    topic: "plant/{asset}/telemetry"
