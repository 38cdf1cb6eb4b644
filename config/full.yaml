# An example of the settings. Only a group and its topic are required, so start from minimal.yaml
# and copy what you need. docs/configuration.md has every key with its default.
# Validate a file with: ocsvm-monitor check --config FILE

mqtt:
  url: mqtts://broker.example:8883    # mqtt, mqtts, ws or wss
  username: monitor
  password_file: mqtt-password        # in systemd's credentials directory, or beside this file
  tls:
    ca_file: ca.pem                   # for a broker whose certificate the system does not trust
    cert_file: client.pem             # for a broker that requires a client certificate
    key_file: client.key
  client_id: hall-2                   # no two clients may share one
  events_topic: "monitor/{group}/{asset}/alarm"   # publishes alarms back to the broker
  version: "3.1.1"
  qos: 1
  keepalive: 20s

http:
  listen: 127.0.0.1:10883             # 0.0.0.0:10883 allows scrapes from other hosts
  external_url: https://edge.example/monitor      # the base URL of links in alerts
  allowed_hosts: [edge]               # further names to accept in the Host header

state_dir: state                      # saved state; paths are relative to this file
control_socket: control.sock          # the Unix socket for operator commands

limits:                               # input beyond a limit is refused and counted
  assets: 5000
  signals_per_asset: 256
  modes_per_asset: 32
  payload_bytes: 262144

groups:
  pumps:
    # acme/north/P-101/data is the asset north/P-101, with the label site="north".
    topic: "acme/{site}/{asset}/data"
    format: json                      # sources/ has an example for each format
    time: ts                          # the timestamp field; by default, the arrival time
    timezone: Europe/Berlin           # for times that name no zone
    include: ["P-*"]                  # assets to monitor
    ignore: [linkquality, "debug.*"]  # signals to exclude; `only` lists those to keep

    # Signals need no entry. An entry describes one signal, and does not affect the others.
    signals:
      temperature:
        path: motor.temp              # its field in the message
        column: TT101.PV              # its column in a history file
        unit: °C
        min_change: 0.5               # deadband: smaller deviations are ignored
        low: 5                        # fixed limits
        high: 90
      recipe: {type: categorical}     # text fields are ignored unless declared
      phase: {type: angle}            # degrees, so that 359 is next to 0
      strokes: {type: counter}        # monitored as its rate per second
      vibration: {type: waveform}     # becomes vibration.rms, .peak, .crest and .kurtosis
      outside: {topic: weather/temp, role: context}   # predicts the others; never alarms

    reading: {every: 10s}             # or {trigger: cycle_count}; by default, as data arrives
    running: {signal: speed, above: 100, settle: 2m}  # or equals: RUN; or {idle_after: 5m}
    mode: {signal: recipe, learn: 2h, settle: 1m}     # one baseline for each value
    stale_after: 5m                   # time without data after which the asset is stale

    baseline:
      learn: 3d                       # running time, or a count of at least 100 readings
      min_readings: 200               # minimum number of readings before learning ends
      refit_every: 6h                 # a duration, a count, or never
      window: 30d                     # the time span that the baseline covers
      max_readings: 3200              # maximum number of readings in the baseline

    detector: {method: fences, nu: 0.1}

    alarm:
      margin: 2                       # the sensitivity: higher values give fewer alarms
      on_delay: 30s
      off_delay: 5m

    # These assets exist from the start, so one that never publishes is reported as stale.
    # Each inherits the group's settings, and may override them.
    assets:
      north/P-101: {labels: {line: "4"}, alarm: {margin: 3}}
      north/P-102:
