{{- /*
A value in TOML. Helm's toToml writes 8 from a values file as 8.0, which is no integer. JSON's strings,
numbers and booleans are also TOML's.
*/}}
{{- define "railwatch.tomlValue" -}}
{{- if kindIs "map" . }}
{{- $parts := list }}
{{- range $key, $value := . }}
{{- if not (kindIs "invalid" $value) }}
{{- $parts = append $parts (printf "%s = %s" (toJson $key) (include "railwatch.tomlValue" $value)) }}
{{- end }}
{{- end }}
{{- printf "{%s}" (join ", " $parts) }}
{{- else if kindIs "slice" . }}
{{- $parts := list }}
{{- range . }}{{ $parts = append $parts (include "railwatch.tomlValue" .) }}{{ end }}
{{- printf "[%s]" (join ", " $parts) }}
{{- else }}
{{- toJson . }}
{{- end }}
{{- end }}

{{- /* A config file. It takes a list of the context, "agent" or "monitor", and the tables that the chart sets. */}}
{{- define "railwatch.config" -}}
{{- $ := index . 0 }}
{{- $all := mergeOverwrite (deepCopy $.Values.config) (deepCopy (index $.Values (index . 1)).config) }}
{{- if hasKey $all "cluster" }}{{ fail "config must not set cluster: use the value cluster" }}{{ end }}
{{- $own := index . 2 }}
{{- $_ := set $own "broker" (dict "url" (include "railwatch.brokerUrl" $)) }}
{{- range $table, $keys := $own }}
{{- $merged := get $all $table | default dict }}
{{- if not (kindIs "map" $merged) }}{{ fail (printf "in config, %s must be a table" $table) }}{{ end }}
{{- range $key, $value := $keys }}
{{- if hasKey $merged $key }}
{{- fail (printf "config must not set %s.%s: the chart sets it from its other values, such as drain and undrain" $table $key) }}
{{- end }}
{{- $_ := set $merged $key $value }}
{{- end }}
{{- $_ := set $all $table $merged }}
{{- end -}}
cluster = {{ toJson $.Values.cluster }}
{{- range $key, $value := $all }}
{{- if not (or (kindIs "map" $value) (kindIs "invalid" $value)) }}
{{ toJson $key }} = {{ include "railwatch.tomlValue" $value }}
{{- end }}
{{- end }}
{{- range $table, $keys := $all }}
{{- if kindIs "map" $keys }}

[{{ toJson $table }}]
{{- range $key, $value := $keys }}
{{- if not (kindIs "invalid" $value) }}
{{ toJson $key }} = {{ include "railwatch.tomlValue" $value }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{ end }}

{{- define "railwatch.agentConfig" -}}
{{- $identity := "/var/lib/railwatch-agent/identity" }}
{{- include "railwatch.config" (list . "agent" (dict
  "tls" (dict "ca" "/etc/railwatch/trust/ca.crt" "cert" (print $identity "/tls.crt") "key" (print $identity "/tls.key"))
  "agent" (dict "state_dir" "/var/lib/railwatch-agent" "listen" (printf "[::]:%d" (int .Values.agent.port)))
  "kubernetes" (dict "enabled" true "probe_namespace" (include "railwatch.probeNamespace" .))
)) }}
{{- end }}

{{- define "railwatch.monitorConfig" -}}
{{- if and .Values.undrain (not .Values.drain) }}{{ fail "undrain also needs drain: true" }}{{ end }}
{{- $own := "/var/lib/railwatch/monitor" }}
{{- include "railwatch.config" (list . "monitor" (dict
  "tls" (dict "ca" (print $own "/ca.crt") "cert" (print $own "/tls.crt") "key" (print $own "/tls.key"))
  "monitor" (dict "state_dir" (print $own "/state") "listen" "[::]:7444" "advertise" (include "railwatch.monitorHost" .))
  "kubernetes" (dict
    "enabled" true
    "drain" .Values.drain
    "undrain" .Values.undrain
    "most_drained_share" (float64 .Values.mostDrainedShare)
    "node_selector" .Values.agent.nodeSelector
    "probe_namespace" (include "railwatch.probeNamespace" .)
    "probe_image" (include "railwatch.image" .)
    "probe_priority_class" (include "railwatch.probePriorityClass" .))
)) }}
{{- end }}

{{- /* See Settings in monitor/railwatch_monitor/enrollment/settings.py. */}}
{{- define "railwatch.authoritySettings" -}}
{{- $broker := "localhost:8883" }}
{{- $monitor := "localhost:7444" }}
{{- with .Values.external.host }}
{{- $host := ternary (printf "[%s]" .) . (contains ":" .) }}
{{- $broker = printf "%s:%d" $host (int $.Values.external.brokerPort) }}
{{- $monitor = printf "%s:%d" $host (int $.Values.external.monitorPort) }}
{{- end }}
{{- dict
  "cluster" .Values.cluster
  "namespace" .Release.Namespace
  "trust_config_map" (print .Release.Name "-trust")
  "audience" (include "railwatch.audience" .)
  "agent_account" (print .Release.Name "-agent")
  "broker_account" (ternary (print .Release.Name "-broker") "" (empty .Values.broker.url))
  "broker_hosts" (include "railwatch.brokerHosts" . | fromJsonArray)
  "broker_url" (include "railwatch.brokerUrl" .)
  "outside_broker_url" (.Values.broker.url | default (print "mqtts://" $broker))
  "outside_monitor" $monitor
  | toPrettyJson }}
{{- end }}
