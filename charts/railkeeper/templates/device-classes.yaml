{{- if .Capabilities.APIVersions.Has "resource.k8s.io/v1/DeviceClass" }}
{{- range $name, $mode := dict "railkeeper.dev" "" "heavy.railkeeper.dev" "Isolated" "light.railkeeper.dev" "Shared" }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ $name }}
  labels: {{- include "railkeeper.labels" $ | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: device.driver == 'railkeeper.dev'{{ with $mode }} && device.attributes['railkeeper.dev'].mode == '{{ . }}'{{ end }}
{{- end }}
{{- end }}
