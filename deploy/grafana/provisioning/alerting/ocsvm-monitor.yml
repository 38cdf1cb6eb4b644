# These alerts mirror those of prometheus/rules.yml, so that each condition is defined once.
# Annotations use .Labels, because provisioning may expand a dollar sign as an environment variable.
apiVersion: 1
groups:
  - name: ocsvm-monitor
    folder: Machines
    interval: 30s
    rules:
      - uid: ocsvm-machine-alarm
        title: Machine alarm
        condition: firing
        for: 0s
        noDataState: OK
        execErrState: KeepLast
        annotations:
          summary: "{{ .Labels.group }}/{{ .Labels.asset }}: {{ .Labels.kind }} alarm"
          # `eq` of a value with itself is false only for NaN.
          description: |-
            {{- with .Values.actual -}}
              {{- or (index .Labels "signal") "The monitor no longer reports the signal" -}}
              {{- with index .Labels "note" }} ({{ . }}){{ end -}}
              {{- if eq .Value .Value }} is {{ printf "%.6g" .Value }}{{ with index .Labels "unit" }} {{ . }}{{ end }}{{ end -}}
            {{- end -}}
            {{- with .Values.expected -}}
              {{- if eq .Value .Value }}, {{ if eq .Labels.kind "limit" }}limit{{ else }}expected{{ end }} {{ printf "%.6g" .Value }}{{ with index .Labels "unit" }} {{ . }}{{ end }}{{ end -}}
            {{- end }}.
          link: "{{ .Labels.url }}"
        data:
          # Adding 0 drops the metric's name, so that the three queries match by their labels.
          - refId: found
            datasourceUid: ocsvm-prometheus
            relativeTimeRange: {from: 600, to: 0}
            model: {refId: found, instant: true, expr: "ocsvm:alarm:standing + 0"}
          - refId: actual
            datasourceUid: ocsvm-prometheus
            relativeTimeRange: {from: 600, to: 0}
            model: {refId: actual, instant: true, expr: "ocsvm:top_signal:actual + 0"}
          - refId: expected
            datasourceUid: ocsvm-prometheus
            relativeTimeRange: {from: 600, to: 0}
            model: {refId: expected, instant: true, expr: "ocsvm:top_signal:expected + 0"}
          - &firing
            refId: firing
            datasourceUid: __expr__
            relativeTimeRange: {from: 0, to: 0}
            model:
              refId: firing
              type: threshold
              expression: found
              conditions: [{evaluator: {type: gt, params: [0]}}]

      - uid: ocsvm-machine-alarm-escalated
        title: Machine alarm escalated
        condition: firing
        for: 0s
        noDataState: OK
        execErrState: KeepLast
        annotations:
          summary: "{{ .Labels.group }}/{{ .Labels.asset }}: {{ .Labels.kind }} alarm, escalation {{ .Labels.escalation_number }}"
          description: |-
            {{- with .Values.actual -}}
              {{- or (index .Labels "signal") "The monitor no longer reports the signal" -}}
              {{- with index .Labels "note" }} ({{ . }}){{ end -}}
              {{- if eq .Value .Value }} is {{ printf "%.6g" .Value }}{{ with index .Labels "unit" }} {{ . }}{{ end }}{{ end -}}
            {{- end -}}
            {{- with .Values.expected -}}
              {{- if eq .Value .Value }}, {{ if eq .Labels.kind "limit" }}limit{{ else }}expected{{ end }} {{ printf "%.6g" .Value }}{{ with index .Labels "unit" }} {{ . }}{{ end }}{{ end -}}
            {{- end }}.
            {{- with .Values.second }}{{ with index .Labels "signal" }} Also {{ . }}.{{ end }}{{ end -}}
            {{- with .Values.third }}{{ with index .Labels "signal" }} Also {{ . }}.{{ end }}{{ end }}
          link: "{{ .Labels.url }}"
        data:
          - refId: found
            datasourceUid: ocsvm-prometheus
            relativeTimeRange: {from: 600, to: 0}
            model: {refId: found, instant: true, expr: "ocsvm:alarm:escalated + 0"}
          # Grafana attaches a value to an alert only if it has all of the alert's labels.
          - refId: actual
            datasourceUid: ocsvm-prometheus
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: actual
              instant: true
              expr: |
                ocsvm:alarm:escalated * on (job, instance, group, asset, kind)
                group_left (signal, note, unit) ocsvm:top_signal:actual
          - refId: expected
            datasourceUid: ocsvm-prometheus
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: expected
              instant: true
              expr: |
                ocsvm:alarm:escalated * on (job, instance, group, asset, kind)
                group_left (signal, note, unit) ocsvm:top_signal:expected
          # These two always return a series: an empty query would set the rule to "no data".
          - refId: second
            datasourceUid: ocsvm-prometheus
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: second
              instant: true
              expr: |
                ocsvm:alarm:escalated * on (job, instance, group, asset, kind)
                group_left (signal, note, unit) ocsvm_alarm_cause_info{rank="2"}
                or on (job, instance, group, asset, kind) ocsvm:alarm:escalated + 0
          - refId: third
            datasourceUid: ocsvm-prometheus
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: third
              instant: true
              expr: |
                ocsvm:alarm:escalated * on (job, instance, group, asset, kind)
                group_left (signal, note, unit) ocsvm_alarm_cause_info{rank="3"}
                or on (job, instance, group, asset, kind) ocsvm:alarm:escalated + 0
          - *firing

      - uid: ocsvm-monitor-problem
        title: Monitor problem
        condition: firing
        for: 0s
        noDataState: OK
        execErrState: KeepLast
        annotations:
          summary: >-
            {{ .Labels.problem }}:
            {{ with index .Labels "group" }}{{ . }}{{ end }}{{ with index .Labels "asset" }}/{{ . }}{{ end }}
            {{ index .Labels "instance" }}
          description: "Machines may go unwatched. See {{ .Labels.problem }} in the runbook."
          link: '{{ index .Labels "url" }}'
        data:
          - refId: found
            datasourceUid: ocsvm-prometheus
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: found
              instant: true
              expr: |
                max without (alertname, alertstate) (label_replace(
                  ALERTS{alertname=~"Ocsvm.+", alertname!~"OcsvmMachineAlarm.*", alertstate="firing"},
                  "problem", "$1", "alertname", "(.+)"
                ))
          - *firing

      # The rules above do not fire when they have no data. This one does.
      - uid: ocsvm-rules-missing
        title: Prometheus or its rules are missing
        condition: firing
        for: 2m
        noDataState: OK
        execErrState: Alerting
        labels: {severity: critical}
        annotations:
          summary: Prometheus does not answer, or has not loaded the monitor's rules
          description: No machine alarm can reach Grafana.
        data:
          - refId: found
            datasourceUid: ocsvm-prometheus
            relativeTimeRange: {from: 600, to: 0}
            model: {refId: found, instant: true, expr: "absent(ocsvm:rules:loaded) or vector(0)"}
          - *firing
