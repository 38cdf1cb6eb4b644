# Shelly, from the second generation on. A notification contains only changed values.
#   shellypro-1/events/rpc  {"params": {"ts": 1772352000.5, "switch:0": {"apower": 40.5}}}
mqtt: {url: "mqtt://localhost:1883"}
groups:
  relays:
    topic: "{asset}/events/rpc"
    time: params.ts
    only: [power, current]
    signals:
      power: {path: "params.switch:0.apower", unit: W}
      current: {path: "params.switch:0.current", unit: A}
