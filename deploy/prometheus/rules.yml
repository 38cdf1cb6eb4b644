# Alerts for machines, and for every failure that stops the monitor from detecting faults.
# They expect the scrape job to be called ocsvm-monitor. docs/runbook.md has an entry for each.
groups:
  - name: ocsvm-machines
    rules:
      # One series per alarm that is not shelved, with the asset's labels for routing.
      # The counter detects an alarm that was raised and cleared between two scrapes.
      # The last line retains it while the monitor is down: a restart must not send "resolved".
      - record: ocsvm:alarm:standing
        expr: |
          (
               label_replace(ocsvm_asset_info, "kind", "anomaly", "", "")
            or label_replace(ocsvm_asset_info, "kind", "drift", "", "")
            or label_replace(ocsvm_asset_info, "kind", "sensor", "", "")
            or label_replace(ocsvm_asset_info, "kind", "limit", "", "")
          )
          and on (job, instance, group, asset, kind)
            (ocsvm_alarm_active == 1 or ocsvm_alarms_total > ocsvm_alarms_total offset 1m)
          unless on (job, instance, group, asset) ocsvm_alarm_shelved == 1
          or (ocsvm:alarm:standing and on (job, instance) up == 0)

      # The top signal of each of those alarms; NaN where it has no such number. The signal
      # is not an alert label, since a new top signal would resolve the alert and fire another.
      - record: ocsvm:top_signal:actual
        expr: |
          ocsvm:alarm:standing
          * on (job, instance, group, asset, kind) group_left (signal, note, unit) (
              ocsvm_alarm_cause_info{rank="1"}
              * on (job, instance, group, asset, kind, signal) group_left (unit) ocsvm_signal_actual
            or on (job, instance, group, asset, kind) ocsvm_alarm_cause_info{rank="1"} * NaN
            or on (job, instance, group, asset, kind) ocsvm:alarm:standing * NaN
          )

      - record: ocsvm:top_signal:expected
        expr: |
          ocsvm:alarm:standing
          * on (job, instance, group, asset, kind) group_left (signal, note, unit) (
              ocsvm_alarm_cause_info{rank="1"}
              * on (job, instance, group, asset, kind, signal) group_left (unit) ocsvm_signal_expected
            or on (job, instance, group, asset, kind) ocsvm:alarm:standing * NaN
          )

      # The escalation counter when each of those alarms was first notified, kept until it ends.
      # Unlike increase(), a comparison with it is not affected by restarts or missed scrapes.
      - record: ocsvm:alarm:initial_escalations
        expr: |
          (
            (ocsvm:alarm:initial_escalations
              unless ocsvm:alarm:initial_escalations > ocsvm_alarm_escalations_total)
            or ocsvm_alarm_escalations_total
          )
          and on (job, instance, group, asset, kind) ocsvm:alarm:standing

      # One series per escalation since then: a new label set triggers a new notification.
      # The last line retains earlier ones, so that none is "resolved" while the alarm is active.
      - record: ocsvm:alarm:escalated
        expr: |
          ocsvm:alarm:standing
          * on (job, instance, group, asset, kind) group_left (escalation_number)
            count_values by (job, instance, group, asset, kind)
              ("escalation_number", ocsvm_alarm_escalations_total - ocsvm:alarm:initial_escalations > 0)
          or (ocsvm:alarm:escalated and ignoring (escalation_number) ocsvm:alarm:standing)

      # No `for`: the monitor has already debounced the alarm.
      - alert: OcsvmMachineAlarm
        expr: ocsvm:alarm:standing
        labels: &alarm_labels
          severity: '{{ if eq $labels.kind "anomaly" "limit" }}critical{{ else }}warning{{ end }}'
        annotations:
          summary: "{{ $labels.group }}/{{ $labels.asset }}: {{ $labels.kind }} alarm"
          # `eq` of a value with itself is false only for NaN.
          description: &alarm_description |-
            {{- $alarm := printf "{instance=%q,group=%q,asset=%q,kind=%q}" $labels.instance $labels.group $labels.asset $labels.kind -}}
            {{- range query (print "ocsvm:top_signal:actual" $alarm) -}}
              {{- or .Labels.signal "The monitor no longer reports the signal" -}}
              {{- with .Labels.note }} ({{ . }}){{ end -}}
              {{- if eq .Value .Value }} is {{ printf "%.6g" .Value }}{{ with .Labels.unit }} {{ . }}{{ end }}{{ end -}}
            {{- end -}}
            {{- range query (print "ocsvm:top_signal:expected" $alarm) -}}
              {{- if eq .Value .Value }}, {{ if eq $labels.kind "limit" }}limit{{ else }}expected{{ end }} {{ printf "%.6g" .Value }}{{ with .Labels.unit }} {{ . }}{{ end }}{{ end -}}
            {{- end }}.
            {{- if $labels.escalation_number -}}
              {{- range query (print "ocsvm_alarm_cause_info" $alarm) | sortByLabel "rank" -}}
                {{- if ne .Labels.rank "1" }} Also {{ .Labels.signal }}{{ with .Labels.note }} ({{ . }}){{ end }}.{{ end -}}
              {{- end -}}
            {{- end -}}
            {{- range query (print "ocsvm_fault_info" $alarm) -}}
              {{- if ne .Labels.fault "unknown" }} {{ if eq .Labels.source "operator" }}Named{{ else }}Looks like{{ end }} {{ .Labels.fault }}.{{ end -}}
            {{- end }}
          link: "{{ $labels.url }}"

      - alert: OcsvmMachineAlarmEscalated
        expr: ocsvm:alarm:escalated
        labels: *alarm_labels
        annotations:
          summary: "{{ $labels.group }}/{{ $labels.asset }}: {{ $labels.kind }} alarm, escalation {{ $labels.escalation_number }}"
          description: *alarm_description
          link: "{{ $labels.url }}"

  - name: ocsvm-blindness
    rules:
      # Grafana alerts when this is missing, since its other alerts depend on these rules.
      - record: ocsvm:rules:loaded
        expr: vector(1)

      - alert: OcsvmMonitorDown
        expr: up{job="ocsvm-monitor"} == 0 or absent(up{job="ocsvm-monitor"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ or $labels.instance "The monitor" }} is not being scraped'
          description: None of its machines is watched. Check the service and the scrape job.

      - alert: OcsvmBrokerDisconnected
        expr: ocsvm_mqtt_connected * ocsvm_mqtt_subscribed == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not connected and subscribed to its broker"
          description: Readings do not arrive. The status page and the log name the cause.
          link: &status_page >-
            {{ range query (printf "ocsvm_build_info{instance=%q}" $labels.instance) }}{{ .Labels.url }}{{ end }}

      # A flapping connection is up at too many scrapes to fire the alert above.
      - alert: OcsvmBrokerUnstable
        expr: |
          sum by (job, instance) (increase(ocsvm_mqtt_connection_failures_total[15m])) > 5
          and on (job, instance) changes(ocsvm_mqtt_connected[15m]) > 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing its broker"
          description: Look for a second client with the same id, or a bad network.
          link: *status_page

      - alert: OcsvmSubscriptionSilent
        expr: ocsvm_subscription_silent == 1 and on (job, instance) ocsvm_mqtt_connected == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A topic of {{ $labels.group }} has delivered nothing since the start"
          description: The topic is misspelt, the broker denies it, or nobody publishes there.
          link: *status_page

      - alert: OcsvmGroupEmpty
        expr: |
          rate(ocsvm_messages_received_total{group!=""}[15m]) > 0
          unless on (job, instance, group) ocsvm_asset_info
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Messages arrive for {{ $labels.group }}, but none is usable"
          description: The group has no assets. The status page shows what is dropped, and why.
          link: *status_page

      - alert: OcsvmLimitReached
        expr: increase(ocsvm_messages_dropped_total{reason=~"too_many_(assets|signals)"}[1h]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} has reached a limit: {{ $labels.reason }}"
          description: What lies beyond the limit is not watched.
          link: *status_page

      - alert: OcsvmSparkplugBirthMissing
        expr: increase(ocsvm_messages_dropped_total{reason="no_birth"}[5m]) > 0
        for: 6m
        labels: {severity: warning}
        annotations:
          summary: "Sparkplug data of {{ $labels.group }} cannot be decoded"
          description: A birth message was missed. Set sparkplug.rebirth, or restart the edge node.
          link: *status_page

      # While the broker is unreachable, one alert fires instead of one per asset.
      - alert: OcsvmAssetStale
        expr: |
          ocsvm_asset_info
          and on (job, instance, group, asset) ocsvm_asset_state{state="stale"} == 1
          and on (job, instance) ocsvm_mqtt_connected == 1
          unless on (job, instance, group, asset) ocsvm_alarm_shelved == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}/{{ $labels.asset }} has gone silent"
          description: It sends no readings, so it is not watched.
          link: "{{ $labels.url }}"

      - alert: OcsvmAssetFailed
        expr: |
          ocsvm_asset_info
          and on (job, instance, group, asset) ocsvm_asset_state{state="failed"} == 1
          unless on (job, instance, group, asset) ocsvm_alarm_shelved == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}/{{ $labels.asset }} has no usable model"
          description: It is not watched. Its page gives the reason.
          link: "{{ $labels.url }}"

      # Four days exceed a long weekend, in which a stopped machine makes no learning progress.
      - alert: OcsvmLearningStuck
        expr: |
          ocsvm_asset_info
          and on (job, instance, group, asset)
            ocsvm_baseline_progress_ratio == ocsvm_baseline_progress_ratio offset 4d
          and on (job, instance, group, asset)
            (ocsvm_baseline_progress_ratio < 1 or ocsvm_asset_state{state="learning"} == 1)
          unless on (job, instance, group, asset) ocsvm_asset_state{state=~"stale|failed"} == 1
          unless on (job, instance, group, asset) ocsvm_alarm_shelved == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}/{{ $labels.asset }} has learned nothing for four days"
          description: It is not watched until it has a baseline. Does it count as running?
          link: "{{ $labels.url }}"

      - alert: OcsvmFitsFailing
        expr: |
          sum without (result) (increase(ocsvm_fits_total{result="failed"}[12h]))
          > 0.2 * sum without (result) (increase(ocsvm_fits_total[12h]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "More than one fit in five fails in {{ $labels.group }}"
          description: Old models keep scoring, but no longer follow their machines.
          link: *status_page

      - alert: OcsvmOverloaded
        expr: sum by (job, instance) (rate(ocsvm_messages_dropped_total{reason="overload"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sheds messages"
          description: More arrive than it can score. Slow the sender, or split the fleet.
          link: *status_page

      - alert: OcsvmStateNotSaved
        expr: ocsvm_state_last_save_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot save its state"
          description: It keeps scoring, but a restart would lose what it has learned since.
          link: *status_page

      - alert: OcsvmStateDamaged
        expr: ocsvm_state_damaged_files > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} found damaged state files"
          description: It fell back to older ones where it could. Check the disk.
          link: *status_page

      - alert: OcsvmReloadFailed
        expr: ocsvm_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its new config"
          description: The old one still runs, but the next restart may fail.
          link: *status_page
