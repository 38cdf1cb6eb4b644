# /etc/ocsvm-monitor/south.yaml, for ocsvm-monitor@south: the machines of one hall.
# Each instance needs distinct topics and a port. State, client id and socket differ by default.
mqtt:
  url: mqtt://localhost:1883
http:
  listen: 127.0.0.1:10884
groups:
  south:
    topic: "plant/south/{asset}/telemetry"
